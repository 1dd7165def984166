"""Hessians for the host, where sizes may change from one solve to the next."""

import abc
from collections.abc import Callable

import numpy as np
from scipy.linalg.blas import dsymv
from scipy.sparse.linalg import LinearOperator, cg

from jaxreg._arrays import Array, ratio
from jaxreg.data.by_feature import residual_products
from jaxreg.data.columns import Columns
from jaxreg.data.dataset import Dataset
from jaxreg.data.threads import blas_for, dot
from jaxreg.solvers.exact.updated_factor import UpdatedFactor, with_room

MOST_STEPS = 200
QUICK_TO_READ = 256
"""Up to this many features, reading only part of a Gram matrix saves nothing."""


class Factored:
    """A Gram matrix that keeps the factor of its last solve, since the next differs little."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix = self.room = np.ascontiguousarray(matrix)
        self.factor: UpdatedFactor | None = None

    @property
    def base(self) -> np.ndarray:
        """The features in the factor."""
        return np.zeros(0, int) if self.factor is None else self.factor.base

    def diagonal(self) -> Array:
        return np.maximum(self.matrix.diagonal(), 0)

    def times(self, vectors: Array) -> Array:
        matrix, size = self.matrix, len(self.matrix)
        if size > QUICK_TO_READ:
            rows = vectors.reshape(-1, size)
            used, is_single = np.flatnonzero(rows.any(axis=0)), len(rows) == 1
            if (5 if is_single else 2) * len(used) < size:
                return vectors[..., used].dot(matrix[used])
            if is_single and matrix.flags.c_contiguous:  # Symmetry halves the reading.
                return dsymv(1.0, matrix.T, rows[0]).reshape(vectors.shape)
        return dot(vectors, matrix)

    def block(self, features: np.ndarray) -> Array:
        return self.room.take(features, 0).take(features, 1, mode="clip")

    def row(self, feature: int) -> Array:
        return self.matrix[feature]

    def steps_a_solve(self) -> int:
        return 8

    def place(self, slots: np.ndarray, rows: np.ndarray) -> None:
        """Give these slots, which may lie past the end, to features with these covariances."""
        if self.factor is not None and np.isin(slots, self.base).any():
            self.factor = None
        size = rows.shape[1]
        self.room = with_room(self.room, size)
        self.matrix = self.room[:size, :size]
        self.matrix[slots], self.matrix[:, slots] = rows, rows.T

    def solve(self, free: Array, ridge: Array, target: Array, drift: float = 2) -> Array:
        """A factor serves while the ridge is within `drift` times its own."""
        if not free.any():
            return np.zeros_like(target)
        with blas_for(len(free) ** 2 // 4):
            factor = self.factor if self.factor and self.factor.suits(free, ridge, drift) else None
            if factor is None or not factor.adapt(self.matrix, free, ridge):
                self.factor = factor = UpdatedFactor()
                factor.adapt(self.matrix, free, ridge)
            is_free = free[factor.base]
            rotated = factor.rotate(is_free * target.take(factor.base, -1))
            if (change := is_free * (ridge[factor.base] - factor.ridge)).any():
                # Along an elastic-net path the ridge shrinks. Rotated, that is nearly the identity.
                rotated = _conjugate_gradients(
                    lambda v: v + factor.rotate(change * factor.unrotate(v)), rotated, 1e-9
                )
            result = np.zeros_like(target)
            result[..., factor.base] = is_free * factor.unrotate(rotated)
        return result


class Unformed(abc.ABC):
    """A Hessian that is known only by its diagonal and its products."""

    variance: Array

    @abc.abstractmethod
    def times(self, vectors: Array) -> Array: ...

    def diagonal(self) -> Array:
        return self.variance

    def steps_a_solve(self) -> int:
        return 16

    def solve(self, free: Array, ridge: Array, target: Array) -> Array:
        unit = free * ratio(1, np.sqrt(self.variance + ridge))
        ridge = ridge + 1e-10 * self.variance  # Dependent columns would leave no solution.

        def times(scaled: Array) -> Array:
            return unit * (self.times(vector := unit * scaled) + ridge * vector)

        return unit * _conjugate_gradients(times, unit * target, 1e-6)


class Implicit(Unformed):
    """Of a copy of the columns, dense or sparse."""

    def __init__(self, columns: Columns) -> None:
        self.columns, self.variance = columns, columns.variance

    def times(self, vectors: Array) -> Array:
        A = self.columns
        of_means = np.multiply.outer(vectors @ A.offset, A.offset)
        return (A.transposed @ (A.matrix @ vectors.T)).T * A.unit**2 - of_means

    def row(self, feature: int) -> Array:
        """For dense columns only."""
        A = self.columns
        return A.matrix[:, feature].dot(A.matrix) * A.unit**2 - A.offset[feature] * A.offset


class Streamed(Unformed):
    """Of tall rows that may not be copied. Each product is one read of them."""

    def __init__(self, data: Dataset, mean: Array, variance: Array) -> None:
        self.data, self.mean, self.variance = data, mean, variance

    def times(self, vectors: Array) -> Array:
        return -residual_products(self.data, vectors, -vectors @ self.mean, self.mean, of_y=False)


@np.errstate(all="ignore")
def _conjugate_gradients(times: Callable[[Array], Array], target: Array, rtol: float) -> Array:
    system = LinearOperator((len(target),) * 2, times, dtype=float)
    return cg(system, target, rtol=rtol, maxiter=MOST_STEPS)[0]
