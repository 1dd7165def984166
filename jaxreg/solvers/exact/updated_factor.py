"""A Cholesky factor that follows a changing set of features without being made again."""

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs, dtrtrs

from jaxreg._arrays import Array
from jaxreg.solvers.quadratic import rounding_of

NEARLY_DEPENDENT = 1e-9
MOST_HELD = 1 / 6
"""Of the features in the factor."""


class UpdatedFactor:
    """UᵀU is the Hessian on `base`. New features add columns to U.

    Features that leave stay in it, and a projection holds them at zero.
    """

    def __init__(self) -> None:
        self.base, self.ridge = np.zeros(0, int), np.zeros(0)
        self.room = np.zeros((0, 0))
        """Uᵀ is its top left corner."""
        self.left, self.axes = self.base, self.room
        """The places in `base` of features that have ever left, and their rows of U⁻¹."""
        self.held, self.held_factor = self.room, self.room
        self.n_dependent = 0
        """Of the features in `base`, on those before them."""

    def suits(self, free: np.ndarray, ridge: np.ndarray, drift: float) -> bool:
        n_held, wanted = np.count_nonzero(~free[self.base]), ridge[self.base]
        if np.any((wanted > drift * self.ridge) | (self.ridge > drift * wanted)):
            return False
        return bool(n_held <= MOST_HELD * len(self.base))

    def adapt(self, gram: np.ndarray, free: np.ndarray, ridge: np.ndarray) -> bool:
        """From now on, solve for the `free` features. `False` if that takes a new factor."""
        is_new = free.copy()
        is_new[self.base] = False
        if len(new := is_new.nonzero()[0]):
            self._append(gram, new, ridge[new])
        is_held = ~free[self.base]
        is_leaving = is_held.copy()
        is_leaving[self.left] = False
        if len(leaving := is_leaving.nonzero()[0]):
            units = 1.0 * (leaving[:, None] == np.arange(len(self.base)))
            self.axes = np.concatenate([self.axes, self._divide(units)])
            self.left = np.append(self.left, leaving)
        self.held = self.axes[is_held[self.left]]
        if len(self.held) == 0:
            return True
        products = self.held @ self.held.T
        self.held_factor = _cholesky(products, rounding_of(products.diagonal(), 1))
        if not len(self.held) >= self.n_dependent > 0:
            return True
        # A singular factor serves for as long as there is a direction that costs nothing. Only
        # holding a feature that depends on others can take one away.
        variance = gram.diagonal()[self.base[self.left[is_held[self.left]]]]
        return bool((products.diagonal() * variance).max() * NEARLY_DEPENDENT < 1)

    def rotate(self, vectors: Array) -> Array:
        """v·U⁻¹, less the part that would move a held feature."""
        rotated = self._divide(vectors)
        if len(self.held):
            rotated -= dpotrs(self.held_factor, self.held.dot(rotated.T), 1)[0].T.dot(self.held)
        return rotated

    def unrotate(self, vectors: Array) -> Array:
        """v·U⁻ᵀ."""
        return self._divide(vectors, transposed=True)

    def _divide(self, vectors: Array, *, transposed: bool = False) -> Array:
        upper = self.room[: len(self.base)].T  # LAPACK skips the spare rows, with no copy.
        return dtrtrs(upper, vectors.T, trans=not transposed)[0].T

    def _append(self, gram: np.ndarray, new: np.ndarray, ridge: np.ndarray) -> None:
        size, end, rows = len(self.base), len(self.base) + len(new), gram[new]
        rest, variance = rows.take(new, axis=1), np.maximum(gram[new, new], 0)
        self.room = with_room(self.room, end)
        if size:
            self.room[size:end, :size] = known = self._divide(rows.take(self.base, axis=1))
            rest -= known @ known.T
        corner = _cholesky(rest, rounding_of(variance, 4 * (end / len(new)) ** 0.5), ridge)
        self.room[size:end, size:end] = corner
        self.n_dependent += int(np.sum(corner.diagonal() ** 2 <= NEARLY_DEPENDENT * variance))
        further = np.zeros((0, len(new)))
        if len(self.left):
            further = dtrtrs(corner, -known @ self.axes.T, lower=True)[0].T
        self.axes = np.hstack([self.axes, further])
        self.base, self.ridge = np.append(self.base, new), np.append(self.ridge, ridge)


def with_room(matrix: np.ndarray, size: int) -> np.ndarray:
    if size <= len(matrix):
        return matrix
    larger = np.zeros((5 * size // 4 + 8,) * 2)
    larger[: len(matrix), : len(matrix)] = matrix
    return larger


def _cholesky(matrix: np.ndarray, damping: np.ndarray, ridge: Array = 0.0) -> np.ndarray:
    """The lower factor, with as much damping on the diagonal as it takes."""
    diagonal = matrix.diagonal() + ridge
    while True:
        np.fill_diagonal(matrix, diagonal + damping)
        lower, failed = dpotrf(matrix.T, lower=True)
        if not failed or not np.isfinite(damping).all():  # An overflow shows in the answer.
            return lower
        damping = 100 * damping + 1e-300
