"""Features as a matrix A whose products AᵀA are covariances, whether X is dense or sparse."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from jaxreg._arrays import Array

SAMPLED_ROWS = 32
_MARKS = (np.arange(SAMPLED_ROWS) + 0.5) / SAMPLED_ROWS


@dataclass(frozen=True, eq=False)
class Columns:
    """A = matrix − root·offsetᵀ. Leaving the last step of centring undone keeps zeros as zeros."""

    matrix: Any
    """Rows of X, less a shift near the mean, times `root`."""
    root: np.ndarray
    """The root of each row's share of the weight."""
    offset: np.ndarray
    mean: np.ndarray
    """Of the features themselves, or zero if they are not to be centred."""

    @classmethod
    def of_shifted(cls, matrix: Any, root: np.ndarray, shift: np.ndarray | None) -> "Columns":
        if shift is None:
            return cls(matrix, root, *np.zeros((2, matrix.shape[1])))
        offset = root @ matrix
        return cls(matrix, root, offset, shift + offset)

    @classmethod
    def of_sparse(cls, X: Any, root: np.ndarray, *, centre: bool) -> "Columns":
        """Only a column that is mostly filled can have a mean far beyond its spread."""
        X = X.astype(float)
        X.sum_duplicates()
        shift = None
        if centre:
            filled = root**2 @ X.__class__((np.ones(X.nnz), X.indices, X.indptr), X.shape) > 0.5
            shift = np.zeros(X.shape[1])
            if filled.any():
                shift[filled] = shift_of(X[:, filled][spaced_by_weight(root**2)].toarray())
                X = X - X.__class__(np.ones((len(root), 1))) @ X.__class__(shift[None])
        X.data *= root[X.indices] if X.format == "csc" else root.repeat(np.diff(X.indptr))
        return cls.of_shifted(X, root, shift)

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.matrix, np.ndarray)

    @functools.cached_property
    def transposed(self) -> Any:
        """Making a sparse matrix, even a view, takes as long as a small product with it."""
        return self.matrix.T

    def take(self, chosen: np.ndarray) -> "Columns":
        return Columns(self.matrix[:, chosen], self.root, self.offset[chosen], self.mean[chosen])

    @staticmethod
    def joined(parts: "Sequence[Columns]") -> "Columns":
        matrices, offsets, means = zip(*((p.matrix, p.offset, p.mean) for p in parts), strict=True)
        stack = scipy.sparse.hstack if parts[0].is_sparse else np.hstack
        return Columns(stack(matrices), parts[0].root, *map(np.concatenate, (offsets, means)))

    def combine(self, coefs: Array) -> np.ndarray:
        """A·coef, for each coef along the last axis."""
        fitted = (self.matrix @ coefs.T).T if self.is_sparse else coefs @ self.transposed
        fitted -= (coefs @ self.offset)[..., None] * self.root
        return fitted

    def correlate(self, rows: Array) -> np.ndarray:
        """Aᵀ·r, for each r along the last axis."""
        products = (self.transposed @ rows.T).T if self.is_sparse else rows @ self.matrix
        return products - (rows @ self.root)[..., None] * self.offset

    def cross(self, other: "Columns") -> np.ndarray:
        """The covariances of these features with the other's."""
        products = _dense(self.transposed @ other.matrix)
        products -= np.outer(self.offset, other.offset)
        return products

    def variance(self) -> np.ndarray:
        if self.is_sparse:
            squares = np.ones(len(self.root)) @ self.matrix.power(2)
        else:
            squares = np.einsum("ij,ij->j", self.matrix, self.matrix)
        return np.maximum(squares - self.offset**2, 0)

    def kernel(self, scales: np.ndarray) -> np.ndarray:
        """A·diag(scales²)·Aᵀ: the rows' products with each other."""
        offset = self.offset * scales
        if np.ptp(scales) == 0:
            products = self._row_products * scales[0] ** 2
        else:
            scaled = self.matrix * scales
            products = _dense(scaled @ scaled.T)
        with_offset = self.matrix @ (offset * scales) - (offset @ offset / 2) * self.root
        return products - np.outer(with_offset, self.root) - np.outer(self.root, with_offset)

    @functools.cached_property
    def _row_products(self) -> np.ndarray:
        return _dense(self.matrix @ self.transposed)

    def dense(self) -> np.ndarray:
        return _dense(self.matrix) - np.outer(self.root, self.offset)


def spaced_by_weight(weights: np.ndarray) -> np.ndarray:
    """A few rows of positive weight, if there are any."""
    totals = weights.cumsum()
    return totals.searchsorted(_MARKS * totals[-1])


def shift_of(sample: Array) -> Array:
    """The sample's mean, found from an actual row so that a constant column's is exact."""
    return sample[0] + (sample - sample[:1]).sum(axis=0) / len(sample)


def _dense(matrix: Any) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
