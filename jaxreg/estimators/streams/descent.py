"""A stochastic stream's state: a descent for each target, and the scales of the rows so far."""

from dataclasses import dataclass, replace
from typing import NamedTuple, TypeGuard

import numpy as np

from jaxreg._arrays import Array
from jaxreg.data.dataset import Dataset
from jaxreg.data.moments import Moments
from jaxreg.estimators.failure import report
from jaxreg.model import Params
from jaxreg.selection.recipe import Recipe
from jaxreg.solvers.descent.base import Descent
from jaxreg.solvers.descent.online import Walk, walk_on
from jaxreg.solvers.descent.setup import is_quicker_on_host, on_host_if
from jaxreg.solvers.problem import Solver
from jaxreg.solvers.solution import Solution, Status


def steps_on_chunks(solver: Solver) -> TypeGuard[Descent]:
    """Whether it is SGD or MBGD, whose steps need no sum over all rows."""
    return isinstance(solver, Descent) and solver.rows_a_step(1) is not None and solver.slopes.noisy


class Progress(NamedTuple):
    solver: str
    seed: int | None
    seen: Moments | None
    n_chunks: int
    walks: tuple[Walk | Params | None, ...]
    """Before the first chunk, where each target starts."""

    @classmethod
    def empty(cls, solver: Descent, n_targets: int, init: Params | None) -> "Progress":
        seed = solver.order_seed()
        starts = (None,) * n_targets if init is None else tuple(map(Params, *init))
        return cls(
            type(solver).__name__.lower(), seed if seed is None else int(seed), None, 0, starts
        )

    def plus(
        self, data: Dataset, first_row: int, solver: Descent, recipe: Recipe, alpha: Array
    ) -> "Progress":
        own = data.marginals()
        own = own._replace(xx=own.variance)
        seen = own if self.seen is None else self.seen.merge(own)
        if not np.isfinite(seen.xx.sum() + seen.yy.sum()):
            data.refuse_values()
        order = np.arange(data.n_rows)
        if self.seed is not None:
            np.random.default_rng([self.seed, self.n_chunks]).shuffle(order)
        so_far = _WithEarlierRows(data.X, data.Y, data.weights, data.expansion, seen=seen)
        problem = replace(recipe.on(so_far), data=data)
        mean_weight = seen.weight / (first_row + data.n_rows)
        walks, rows = [], solver.rows_a_step(data.n_rows) or 1
        on_host = is_quicker_on_host(data, rows * data.n_features)
        for index, before in enumerate(self.walks):
            target = problem.target(index).scaled(alpha[index] if np.ndim(alpha) else alpha)
            with on_host_if(on_host):
                walks.append(walk_on(solver, target, before, seen, order, mean_weight))
            if walks[-1].diverged:
                report(solver, target, _solution(walks[-1:], Status.DIVERGED, self.solver))
        return self._replace(seen=seen, n_chunks=self.n_chunks + 1, walks=tuple(walks))

    def solution(self) -> Solution:
        return _solution(
            [w for w in self.walks if isinstance(w, Walk)], Status.COMPLETED, self.solver
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class _WithEarlierRows(Dataset):
    """A chunk as a `Recipe` should see it: with the scales and the weight of the whole stream."""

    seen: Moments

    @property
    def total_weight(self) -> Array:
        return self.seen.weight

    def marginals(self) -> Moments:
        return self.seen

    def moments(self) -> Moments:
        return self.seen


def _solution(walks: list[Walk], status: Status, name: str) -> Solution:
    params = Params(*map(np.array, zip(*(walk.answer for walk in walks), strict=True)))
    return Solution(params, np.full(len(walks), int(status)), np.ones(len(walks), int), None, name)
