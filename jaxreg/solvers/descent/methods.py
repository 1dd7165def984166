"""BGD, SGD and MBGD: their options, and how those become a compiled plan."""

import functools
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg._arrays import Array, namespace, ratio, tracing
from jaxreg._checks import check_choice, check_count, check_flag, check_range, is_traced
from jaxreg._progress import progress
from jaxreg.data.rows import Rows
from jaxreg.losses import as_pytree, constant_curvature
from jaxreg.model import Params
from jaxreg.solvers.descent import passes
from jaxreg.solvers.descent.certificate import Baseline, BoundedGap, EstimatedGap
from jaxreg.solvers.descent.rules import AnnealedRate, GivenRate, Optimizer, Rule, SpectralRate
from jaxreg.solvers.descent.task import Task
from jaxreg.solvers.loop import run
from jaxreg.solvers.problem import DEFAULT_TOL, Problem, Solver
from jaxreg.solvers.solution import History, Solution, stack

FEATURES_A_READ = 40
"""The moments take about two reads of X, and one more for each this many features."""


@dataclass(frozen=True)
class Descent(Solver):
    """The options that the three descents share.

    Attributes:
        learning_rate: A number or an Optax schedule gives the textbook update on the data as
            given. "auto" centres and scales the columns, and chooses its own rates.
        max_iter: The most passes over the data.
        tol: Stop once the gap is at most this. `None` runs exactly `max_iter` passes.
        optimizer: An Optax optimiser, which brings its own learning rate.
        gradient: "autodiff", "analytic", or a function `f(params, X, y)` that returns the
            gradient of the batch's mean loss as `Params`. It is also passed `sample_weight=`
            if there are weights. The solver adds the penalty.
        l1: "proximal" gives exact zeros. "subgradient" steps along alpha·sign(w).
        record_params: Keep the parameters after each pass in `history.params`.
    """

    traced: ClassVar[tuple[str, ...]] = ("learning_rate", "tol")

    learning_rate: float | Callable[[Array], Array] | Literal["auto"] = "auto"
    max_iter: int = 100_000
    tol: float | None = DEFAULT_TOL
    optimizer: Any = None
    gradient: Literal["autodiff", "analytic"] | Callable[..., Params] = "autodiff"
    _: KW_ONLY
    l1: Literal["proximal", "subgradient"] = "proximal"
    record_params: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.learning_rate, str):
            check_choice("learning_rate, if it is text,", self.learning_rate, ["auto"])
        elif self.optimizer is not None:
            raise ValueError("optimizer has its own learning rate: leave learning_rate out")
        elif not callable(self.learning_rate):
            check_range("learning_rate", self.learning_rate, positive=True)
        if self.optimizer is not None and not hasattr(self.optimizer, "update"):
            raise ValueError(f"optimizer must be like optax.adam(0.1), got {self.optimizer!r}")
        check_count("max_iter", self.max_iter)
        if self.tol is not None:
            check_range("tol", self.tol)
        if not callable(self.gradient):
            check_choice("gradient, if not a function,", self.gradient, ["autodiff", "analytic"])
        check_choice("l1", self.l1, ["proximal", "subgradient"])
        check_flag("record_params", self.record_params)

    @property
    def is_adaptive(self) -> bool:
        return isinstance(self.learning_rate, str) and self.optimizer is None

    def rows_a_step(self, n_rows: int) -> int | None:
        """`None` is all rows at once, in one step that needs no order."""
        return None

    def order_seed(self) -> Array | None:
        return None

    def uses_moments(self, problem: Problem) -> bool:
        """Whether sums over all rows come from the moments."""
        data = problem.data
        if not constant_curvature(problem.loss) or callable(self.gradient) or not data.is_tall:
            return False
        return self.tol is not None or self.max_iter > 2 + data.n_features / FEATURES_A_READ

    def solve(self, problem: Problem, init: Params | None = None) -> Solution:
        data = problem.data
        on_moments = self.uses_moments(problem)
        if on_moments or (self.tol is not None and data.is_tall):
            data.moments()
        elif self.is_adaptive or self.tol is not None:
            data.marginals()
        data.check_values()
        solutions = []
        with progress("targets", data.n_targets) as advance:
            for index in range(data.n_targets):
                start = None if init is None else Params(init.coef[index], init.intercept[index])
                solutions.append(self._solve_target(problem.target(index), start, on_moments))
                advance(1)
        return stack(solutions)

    def _solve_target(self, problem: Problem, init: Params | None, on_moments: bool) -> Solution:
        data = problem.data
        batch_size = self.rows_a_step(data.n_rows)
        # Only what is needed is computed, since each of these may cost a pass.
        baseline = Baseline.of(problem) if self.is_adaptive or self.tol is not None else None
        centre = problem.marginals().x_mean if self.is_adaptive else None
        task = Task(
            None if on_moments and batch_size is None else Rows.of(data, centre),
            problem.moments()._replace(x_mean=_mean_left(problem, centre)) if on_moments else None,
            as_pytree(problem.loss),
            problem.penalty,
            problem.terms(),
            bounded=problem.bounds is not None,
            fit_intercept=problem.fit_intercept,
            gradient=self.gradient,
            proximal=self.l1 == "proximal",
        )
        plan = self._plan(problem, baseline, centre)
        start = _start(problem, init, centre, baseline.intercept if baseline else 0.0)
        task, plan, start = _in_precision((task, plan, start), data.Y.dtype)

        work = data.n_features * (data.n_features if task.rows is None else data.n_rows)
        advance = functools.partial(passes.advance, task, plan)
        state = passes.begin(task, plan, start)
        state, history = run(advance, state, self.max_iter, work, self.tol is not None)
        state = state if tracing() else jax.device_get(state)
        history = History(history.objective, history.params and _uncentred(history.params, centre))
        name = type(self).__name__.lower()
        params = _uncentred(state.answer, centre)
        return Solution(params, state.status, state.n_iter, state.gap, name, history)

    def _plan(
        self, problem: Problem, baseline: Baseline | None, centre: Array | None
    ) -> passes.Plan:
        y, weights = problem.data.target_rows()
        xp = namespace()
        at_zero = xp.average(xp.asarray(problem.loss(xp.zeros_like(y), y)), weights=weights)
        certificate: BoundedGap | EstimatedGap | None = None
        unit = 0.0
        if self.tol is not None and baseline is not None:
            # A constant y leaves no unit, yet a descent from zero still has to reach it.
            unit = xp.where(baseline.loss > 0, baseline.loss, xp.where(at_zero > 0, at_zero, 1))
            x_mean = _mean_left(problem, centre)
            if constant_curvature(problem.loss):
                certificate = BoundedGap.of(problem, x_mean)
            else:
                certificate = EstimatedGap.of(problem, x_mean, baseline.curvature)
        return passes.Plan(
            self._rule(problem, baseline),
            certificate,
            unit,
            at_zero,
            self.tol_for(problem.data),
            self.max_iter,
            self.order_seed(),
            self.rows_a_step(problem.data.n_rows),
            self.record_params,
        )

    def _rule(self, problem: Problem, baseline: Baseline | None) -> Rule:
        if self.optimizer is not None:
            return Optimizer(self.optimizer)
        if callable(self.learning_rate):
            return GivenRate(None, self.learning_rate)
        if not self.is_adaptive or baseline is None:
            return GivenRate(1.0 * namespace().asarray(self.learning_rate), None)
        curvature = baseline.curvature * problem.marginals().variance + problem.terms().l2
        metric = Params(ratio(1, curvature), 1 / baseline.curvature)
        batch_size = self.rows_a_step(problem.data.n_rows)
        if batch_size is None:
            return SpectralRate(metric)
        return AnnealedRate(metric, baseline.curvature, batch_size)


@dataclass(frozen=True)
class BGD(Descent):
    """Batch gradient descent: each step uses all rows. See `Descent` for the shared options.

    For a squared loss on tall data it steps on the moments, with the same iterates, where that
    is cheaper. `moments=False` keeps every step on the rows, and `True` insists on the moments.
    """

    moments: bool | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("moments", self.moments, ["auto", True, False])

    def uses_moments(self, problem: Problem) -> bool:
        if self.moments == "auto":
            return super().uses_moments(problem)
        if self.moments and (not constant_curvature(problem.loss) or callable(self.gradient)):
            raise ValueError("moments=True needs a squared loss and a built-in gradient")
        return bool(self.moments)


@dataclass(frozen=True)
class _Stochastic(Descent):
    traced: ClassVar[tuple[str, ...]] = (*Descent.traced, "seed")

    max_iter: int = 10_000
    tol: float | None = 1e-4
    _: KW_ONLY
    seed: int = 0
    shuffle: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not is_traced(self.seed):
            check_count("seed", np.asarray(self.seed)[()], least=0)
        check_flag("shuffle", self.shuffle)

    def order_seed(self) -> Array | None:
        if not self.shuffle:
            return None
        return self.seed if is_traced(self.seed) else np.uint32(int(self.seed) % (2**32 - 5))


@dataclass(frozen=True)
class SGD(_Stochastic):
    """Stochastic gradient descent: one row a step. See `Descent` for the shared options.

    Each pass visits every row once, in a new order drawn from `seed` unless `shuffle` is off.
    """

    def rows_a_step(self, n_rows: int) -> int:
        return 1


@dataclass(frozen=True, kw_only=True)
class MBGD(_Stochastic):
    """Mini-batch gradient descent: as `SGD`, with `batch_size` rows a step and a short last one."""

    batch_size: int = 256

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("batch_size", self.batch_size)

    def rows_a_step(self, n_rows: int) -> int:
        return min(int(self.batch_size), n_rows)


def _mean_left(problem: Problem, centre: Array | None) -> Array:
    """The mean of the columns that the descent sees."""
    return problem.marginals().x_mean * (centre is None)


def _start(problem: Problem, init: Params | None, centre: Array | None, best: Array) -> Params:
    xp, terms = namespace(), problem.terms()
    coef = xp.clip(0 * terms.l1 if init is None else init.coef, terms.lower, terms.upper)
    if centre is not None:  # A constant column gets no steps, so it must start at rest.
        resting = xp.clip(0, terms.lower, terms.upper)
        coef = xp.where(problem.marginals().variance > 0, coef, resting)
    if not problem.fit_intercept:
        return Params(coef, 0.0)
    if centre is None:
        return Params(coef, 0.0 if init is None else init.intercept)
    return Params(coef, best if init is None else init.intercept + centre @ init.coef)


def _uncentred(params: Params, centre: Array | None) -> Params:
    return (
        params if centre is None else Params(params.coef, params.intercept - params.coef @ centre)
    )


def _in_precision(tree: Any, dtype: Any) -> Any:
    """On the device, with numbers of one strong type, so that none changes the compiled code."""

    def convert(leaf: Any) -> Array:
        if isinstance(leaf, jax.Array) and not tracing():
            return leaf
        leaf = namespace().asarray(leaf)
        return leaf.astype(dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    return jax.device_put(jax.tree.map(convert, tree))
