"""Wide data in coordinates of the rows' span, where a step costs a number for each row.

From zero, a plain step adds rows to the coefficients and an L2 term shrinks them, so they never
leave that span. Any matrix whose rows have the same products as X then gives the same descent.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from jaxreg._arrays import epsilon, tracing
from jaxreg.data.blocks import padded_size
from jaxreg.data.dataset import Dataset
from jaxreg.model import Params
from jaxreg.penalties import Penalty
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.solution import History, Solution

MOST_ROWS = 1024
"""The products of this many cost about five passes."""
LARGEST_COPY = 2**23
"""In numbers, of an X that BLAS cannot read where it lies."""


class Span(NamedTuple):
    problem: Problem
    """With `factor` in place of X."""
    X: np.ndarray
    factor: np.ndarray
    """The lower Cholesky factor of the rows' products."""

    @classmethod
    def of(cls, problem: Problem) -> "Span | None":
        """`None` if the problem depends on its coordinates, or would gain nothing."""
        if not (_is_short_and_wide(problem.data) and _treats_directions_alike(problem)):
            return None
        X, Y, weights = problem.data.block()
        X = X if X.itemsize in X.strides else X.copy()
        with np.errstate(all="ignore"):
            products = X @ X.T
            # A change of the size of their rounding, which lets dependent rows have a factor.
            squares = np.einsum("ii->i", products)
            squares += len(X) * epsilon(X) * squares + np.finfo(float).tiny
        factor, failed = lapack.dpotrf(products.T, lower=True, overwrite_a=True)
        if failed or not np.isfinite(factor.diagonal()).all():
            return None
        rows = np.zeros((len(X), padded_size(len(X))))  # So that row counts share compiled code.
        rows[:, : len(X)] = factor
        return cls(replace(problem, data=Dataset(rows, Y, weights)), X, factor)

    def in_features(self, solution: Solution) -> Solution:
        """One target's solution, from that of `problem`."""
        objective, recorded = solution.history
        history = History(objective, recorded and self._expanded(recorded))
        return replace(solution, params=self._expanded(solution.params), history=history)

    def _expanded(self, params: Params) -> Params:
        coordinates = params.coef[..., : len(self.X)].T
        of_rows = lapack.dtrtrs(self.factor, coordinates, lower=True, trans=True)[0]
        return params._replace(coef=of_rows.T @ self.X)


def _is_short_and_wide(data: Dataset) -> bool:
    if tracing() or not isinstance(data.X, np.ndarray):
        return False
    is_wide = data.n_rows <= MOST_ROWS and 2 * padded_size(data.n_rows) <= data.n_features
    return is_wide and (data.is_flat or data.size <= LARGEST_COPY)


def _treats_directions_alike(problem: Problem) -> bool:
    penalty = problem.penalty
    is_ridge = (
        type(penalty) is Penalty and penalty.l1 is None and getattr(penalty.l2, "ndim", 0) == 0
    )
    return is_ridge and problem.bounds is None
