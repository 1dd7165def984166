"""Hessians for the host, where sizes may change from one solve to the next."""

from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from jaxreg._arrays import Array, ratio
from jaxreg.data.columns import Columns
from jaxreg.solvers.quadratic import rounding_of

PANEL, MOST_STEPS = 96, 200
NEARLY_DEPENDENT = 1e-9


class Factored:
    """A Gram matrix that keeps the factor of its last solve, since the next differs only a little.

    For the features in `base`, the inverse Hessian is W·Wᵀ with W triangular. New features add
    columns to W. Features that left stay in it, and a projection holds them at zero.
    """

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix = self.room = matrix
        self.base = np.zeros(0, int)
        self.buffer = np.zeros((0, 0))
        self.ridge = np.zeros(0)
        """What was added to the diagonal of each feature in `base`."""
        self.n_dependent = 0
        """Of the features in `base`, on those before them."""

    def diagonal(self) -> Array:
        return np.maximum(self.matrix.diagonal(), 0)

    def times(self, vectors: Array) -> Array:
        return vectors @ self.matrix

    def row(self, feature: int) -> Array:
        return self.matrix[feature]

    def steps_a_solve(self) -> int:
        return 8

    def place(self, slots: np.ndarray, rows: np.ndarray) -> None:
        """Give these slots, which may lie past the end, to features with these covariances."""
        if np.isin(slots, self.base).any():
            self._forget()
        size = rows.shape[1]
        self.room = _with_room(self.room, size)
        self.matrix = self.room[:size, :size]
        self.matrix[slots], self.matrix[:, slots] = rows, rows.T

    def solve(self, free: Array, ridge: Array, target: Array) -> Array:
        left, wanted = np.count_nonzero(~free[self.base]), ridge[self.base]
        is_stale = np.any((wanted > 2 * self.ridge) | (self.ridge > 2 * wanted))
        # A singular factor still shows a direction that costs nothing, for as long as there is one.
        if is_stale or left > len(self.base) // 6 or left >= self.n_dependent > 0:
            self._forget()
        is_new = free.copy()
        is_new[self.base] = False
        new = np.flatnonzero(is_new)
        for start in range(0, len(new), PANEL):
            self._append(new[start : start + PANEL], ridge)

        W = self.buffer[: len(self.base), : len(self.base)]
        held = W[~free[self.base]]
        held_back = np.linalg.inv(held @ held.T) @ held if len(held) else held

        def rotate(vector: Array) -> Array:
            rotated = vector @ W
            return rotated - held.dot(rotated).dot(held_back)

        rotated = rotate((free * target)[self.base])
        if (change := free[self.base] * (ridge[self.base] - self.ridge)).any():
            # Along an elastic-net path the ridge shrinks. Rotated, that is nearly the identity.
            rotated = _conjugate_gradients(lambda v: v + rotate(change * (W @ v)), rotated, 1e-9)
        result = np.zeros_like(target)
        result[self.base] = W @ rotated
        return free * result

    def _forget(self) -> None:
        self.base, self.ridge, self.n_dependent = self.base[:0], self.ridge[:0], 0

    def _append(self, new: np.ndarray, ridge: np.ndarray) -> None:
        size, end = len(self.base), len(self.base) + len(new)
        self.buffer = _with_room(self.buffer, end)
        W, rows = self.buffer[:size, :size], self.matrix[new]
        known = rows.take(self.base, axis=1) @ W
        rest = rows.take(new, axis=1) - known @ known.T + np.diag(ridge[new])
        damping = rounding_of(self.diagonal())[new]
        while (lower := _cholesky(rest + np.diag(damping))) is None:
            damping *= 100
        pivots = lower.diagonal() ** 2
        self.n_dependent += int(np.sum(pivots <= NEARLY_DEPENDENT * self.matrix[new, new]))
        corner = np.triu(np.linalg.inv(lower.T))
        self.buffer[:size, size:end] = W @ (known.T @ -corner)
        self.buffer[size:end, size:end] = corner
        self.base, self.ridge = np.append(self.base, new), np.append(self.ridge, ridge[new])


class Implicit:
    """The Hessian of columns, applied through them and never formed."""

    def __init__(self, columns: Columns) -> None:
        self.columns, self.variance = columns, columns.variance

    def diagonal(self) -> Array:
        return self.variance

    def times(self, vectors: Array) -> Array:
        A = self.columns
        of_means = np.multiply.outer(vectors @ A.offset, A.offset)
        return (A.transposed @ (A.matrix @ vectors.T)).T - of_means

    def row(self, feature: int) -> Array:
        """For dense columns only."""
        A = self.columns
        return A.matrix[:, feature].dot(A.matrix) - A.offset[feature] * A.offset

    def steps_a_solve(self) -> int:
        return 16

    def solve(self, free: Array, ridge: Array, target: Array) -> Array:
        unit = free * ratio(1, np.sqrt(self.variance + ridge))
        ridge = ridge + 1e-10 * self.variance  # Dependent columns would leave no solution.

        def times(scaled: Array) -> Array:
            return unit * (self.times(vector := unit * scaled) + ridge * vector)

        return unit * _conjugate_gradients(times, unit * target, 1e-6)


@np.errstate(all="ignore")
def _conjugate_gradients(times: Callable[[Array], Array], target: Array, rtol: float) -> Array:
    system = LinearOperator((len(target),) * 2, times, dtype=float)
    return cg(system, target, rtol=rtol, maxiter=MOST_STEPS)[0]


def _with_room(matrix: np.ndarray, size: int) -> np.ndarray:
    if size <= len(matrix):
        return matrix
    larger = np.zeros((3 * size // 2 + 1,) * 2)
    larger[: len(matrix), : len(matrix)] = matrix
    return larger


def _cholesky(matrix: np.ndarray) -> np.ndarray | None:
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return None
