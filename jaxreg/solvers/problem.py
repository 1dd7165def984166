"""A checked problem, and the contract that every solver keeps."""

import abc
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import jax
import numpy as np

from jaxreg._arrays import Array, epsilon, namespace, tracing
from jaxreg._progress import progress
from jaxreg.data.by_feature import gather
from jaxreg.data.columns import Columns
from jaxreg.data.dataset import Block, Dataset
from jaxreg.data.moments import Moments
from jaxreg.losses import Loss, half_squared_error
from jaxreg.model import Params
from jaxreg.penalties import Penalty
from jaxreg.solvers.quadratic import Gram, Quadratic, Root, Terms
from jaxreg.solvers.solution import Solution, stack

DEFAULT_TOL = 1e-8
FLOAT32_TOL = 1e-5


@dataclass(frozen=True)
class Problem:
    """Minimise the objective on `data`, for each target on its own."""

    data: Dataset
    penalty: Penalty
    bounds: tuple[Array, Array] | None = None
    fit_intercept: bool = True
    loss: Loss = half_squared_error

    def moments(self) -> Moments:
        moments = self.data.moments()
        return moments if self.fit_intercept else moments.about_zero()

    def marginals(self) -> Moments:
        moments = self.data.marginals()
        return moments if self.fit_intercept else moments._replace(xx=moments.variance).about_zero()

    def centred(self, block: Block) -> tuple[Array, Array]:
        """Rows of X and Y whose products add up to `moments`."""
        return self.marginals().centred(block)

    def quadratic(self) -> Quadratic:
        """The squared loss of the first target, with the intercept at its best."""
        if self.data.is_tall or self.data.has_moments:
            moments = self.moments()
            return Quadratic(Gram(moments.xx), moments.xy[:, 0], moments.yy[0])
        moments = self.marginals()
        return Quadratic(Root(self.centred(self.data.block())[0]), moments.xy[:, 0], moments.yy[0])

    def columns(self) -> tuple[Columns, Columns]:
        """All features, and the targets."""
        if self.fit_intercept not in self.data.copies:
            data = self.data.as_rows()
            with np.errstate(all="ignore"):
                A = gather(data, None, centre=self.fit_intercept)
                B = data.target_columns(centre=self.fit_intercept)
                if not np.isfinite(A.variance.sum() + B.variance.sum()):
                    self.data.refuse_values()
            self.data.copies[self.fit_intercept] = A, B
        return self.data.copies[self.fit_intercept]

    def target_moments(self) -> tuple[Array, Array]:
        """Each target's mean and mean square as the model sees them, with no read of X."""
        if self.data.known or tracing():
            moments = self.marginals()
            return moments.y_mean, moments.yy
        with np.errstate(all="ignore"):
            targets = self.data.target_columns(centre=self.fit_intercept)
            return targets.mean, targets.variance

    def terms(self) -> Terms:
        l1, l2 = self.penalty.weights(self.data.n_features)
        unlimited = namespace().zeros(len(l1)) + np.inf
        return Terms(l1, l2, *(self.bounds or (-unlimited, unlimited)))

    def intercept(self, coef: Array) -> Array:
        """The squared loss's best intercepts, for coefficients shaped (..., targets, features)."""
        means = self.marginals()
        from_features = coef @ means.x_mean
        return means.y_mean.reshape((1,) * (coef.ndim - 2) + (-1,)) - from_features

    def target(self, index: int) -> "Problem":
        if self.data.n_targets == 1:
            return self
        return replace(self, data=self.data.targets(slice(index, index + 1)))

    def scaled(self, alpha: Array) -> "Problem":
        penalty = self.penalty.scaled(alpha)
        return Problem(self.data, penalty, self.bounds, self.fit_intercept, self.loss)


class Solver(abc.ABC):
    """A frozen dataclass of options. It is a pytree whose `traced` numbers are leaves."""

    traced: ClassVar[tuple[str, ...]] = ("tol",)
    tol: Any

    @abc.abstractmethod
    def solve(self, problem: Problem, init: Params | None = None) -> Solution:
        """Solve for every target. `init` and the result have a first axis of targets."""

    def solve_path(self, problem: Problem, alphas: Array) -> Solution:
        """Solve with the penalty scaled by each alpha in turn. Axes: alphas, then targets."""
        solutions: list[Solution] = []
        with progress("alphas", len(alphas)) as advance:
            for alpha in alphas:
                init = solutions[-1].params if solutions else None
                solutions.append(replace(self.solve(problem.scaled(alpha), init), history=None))
                advance(1)
        return stack(solutions)

    def tol_for(self, data: Dataset) -> Array | None:
        """`tol`, except that the default is relaxed to what float32 arithmetic can reach."""
        if self.tol is None or epsilon(data.Y) < DEFAULT_TOL:
            return self.tol
        return namespace().where(self.tol == DEFAULT_TOL, FLOAT32_TOL, self.tol)

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, _flatten, cls._unflatten)

    @classmethod
    def _unflatten(cls, static: tuple[tuple[str, Any], ...], leaves: Any) -> Self:
        # JAX rebuilds pytrees around placeholders, which must not meet the checks in __init__.
        solver = object.__new__(cls)
        vars(solver).update(dict(static), **leaves[0])
        return solver


def _flatten(solver: Any) -> tuple[list[dict[str, Any]], tuple[tuple[str, Any], ...]]:
    options = {option.name: getattr(solver, option.name) for option in fields(solver)}
    numbers = {
        name: options.pop(name)
        for name in solver.traced
        if not (isinstance(options[name], str) or callable(options[name]))
    }
    return [numbers], tuple(options.items())
