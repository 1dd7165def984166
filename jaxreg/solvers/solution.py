"""What a solver returns. Failure is data here, because a solver may be traced."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg._arrays import Array, namespace
from jaxreg.data.moments import Moments
from jaxreg.data.polynomial import Expansion
from jaxreg.model import Params


class Status(enum.IntEnum):
    """Why a solver stopped. A traced or batched result holds the integers."""

    CONVERGED = 0
    """The gap is at most `tol`."""
    COMPLETED = 1
    """There was no `tol`, and all `max_iter` passes ran."""
    MAX_ITER = 2
    """`max_iter` was reached with the gap above `tol`."""
    STALLED = 3
    """No further step helps, as when rounding keeps the gap above `tol`."""
    DIVERGED = 4
    """The objective blew up. The parameters are the last finite ones."""
    INVALID = 5
    """A traced input, which could not be refused, was NaN or out of range. The fit is NaN."""

    def __str__(self) -> str:
        return self.name.lower()


RUNNING = -1


class History(NamedTuple):
    """The state after each pass. Under a transform, the last entry repeats up to `max_iter`."""

    objective: Array
    params: Params | None = None


class CentredPolynomial(NamedTuple):
    """A fit in centred powers, which can be evaluated where plain powers would cancel."""

    expansion: Expansion
    params: Params


class Design(NamedTuple):
    """What a direct solver learns of the centred, weighted X."""

    rank: Array
    root: Array | None
    """With no penalty, a matrix with the same singular values over the root of the total weight."""
    condition: Array = np.inf
    """Of the Gram matrix, where a Cholesky factor has measured it."""
    source: tuple[Expansion, Moments] | None = None
    """The basis that a tall problem was solved in, and the moments there."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Solution:
    """A fit. With several targets, each field has one entry a target along its first axis."""

    params: Params
    status: Any
    n_iter: Array
    gap: Array | None
    """The distance from the optimal objective, over the objective of the best constant."""
    solver: str = field(metadata={"static": True})
    history: Any = None
    """A descent's `History`; the exact solvers have none."""
    design: Design | None = None
    centred: CentredPolynomial | None = None

    @property
    def converged(self) -> Array:
        return self.status == int(Status.CONVERGED)

    def only_target(self) -> "Solution":
        """This solution without its axis of targets, which has length 1."""
        params = Params(self.params.coef[0], self.params.intercept[0])
        status, n_iter, gap = (
            self.status[0],
            self.n_iter[0],
            None if self.gap is None else self.gap[0],
        )
        if isinstance(status, np.generic):
            status, n_iter = Status(int(status)), int(n_iter)
        history = None if self.history is None else self.history[0]
        return Solution(params, status, n_iter, gap, self.solver, history)


def stack(solutions: Sequence[Solution]) -> Solution:
    """One solution whose new first axis runs over `solutions`. Histories become a tuple."""
    xp, histories = namespace(), tuple(each.history for each in solutions)
    bare = [(*each.params, each.status, each.n_iter, each.gap) for each in solutions]
    coef, intercept, *rest = (
        None if values[0] is None else xp.array(values) for values in zip(*bare, strict=True)
    )
    status, n_iter, gap = rest
    history = None if histories[0] is None else histories
    return Solution(Params(coef, intercept), status, n_iter, gap, solutions[-1].solver, history)


def judge(gap: Array, tol: Array, otherwise: Array) -> Array:
    return namespace(gap).where(gap <= tol, int(Status.CONVERGED), otherwise)
