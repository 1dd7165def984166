"""Features as a matrix A whose products AᵀA are covariances, whether X is dense or sparse."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse
from scipy.linalg.blas import dger

from jaxreg._arrays import Array, is_all
from jaxreg.data.sparse_gram import cross_of, gram_of
from jaxreg.data.threads import blas_for, map_reduce

SAMPLED_ROWS = 32
_MARKS = (np.arange(SAMPLED_ROWS) + 0.5) / SAMPLED_ROWS
WORTH_SHARING_OUT, MOST_BANDS = 600_000, 8
"""SciPy multiplies on one core, so a large sparse matrix is shared out in bands of rows."""


@dataclass(frozen=True, eq=False)
class Columns:
    """A = unit·matrix − root·offsetᵀ. Leaving the last step of centring undone keeps zeros."""

    matrix: Any
    """Rows of X, less a shift near the mean, times `root`."""
    root: np.ndarray
    """The root of each row's share of the weight."""
    offset: np.ndarray
    mean: np.ndarray
    """Of the features themselves, or zero if they are not to be centred."""
    unit: float = 1.0
    """The `root` of every row, if they are equal and `matrix` has been left without it."""

    @classmethod
    def of_shifted(cls, matrix: Any, root: np.ndarray, shift: np.ndarray | None) -> "Columns":
        if shift is None:
            return cls(matrix, root, *np.zeros((2, matrix.shape[1])))
        offset = root @ matrix
        return cls(matrix, root, offset, shift + offset)

    @classmethod
    def of_own(cls, X: np.ndarray, root: np.ndarray, *, centre: bool) -> "Columns":
        """With no copy, for rows of equal weight and means that are near zero."""
        mean = root**2 @ X if centre else np.zeros(X.shape[1])
        return cls(X, root, mean, mean, root[0])

    @classmethod
    def of_sparse(cls, X: Any, root: np.ndarray, *, centre: bool) -> "Columns":
        """Only a column that is mostly filled can have a mean far beyond its spread."""
        if not X.has_canonical_format:
            (X := X.copy()).sum_duplicates()
        shift = np.zeros(X.shape[1]) if centre else None
        columns = cls._of_shifted_sparse(X, root, shift)
        if shift is None or not np.count_nonzero(filled := columns.offset**2 > columns.variance):
            return columns
        shift[filled] = shift_of(X[spaced_by_weight(root**2)][:, filled].toarray().astype(float))
        X = X - X.__class__(np.ones((len(root), 1))) @ X.__class__(shift[None])
        return cls._of_shifted_sparse(X, root, shift)

    @classmethod
    def _of_shifted_sparse(cls, X: Any, root: np.ndarray, shift: np.ndarray | None) -> "Columns":
        if not is_all(root == root[0]):
            scale = root[X.indices] if X.format == "csc" else root.repeat(np.diff(X.indptr))
            return cls.of_shifted(_refilled(X, X.data * scale), root, shift)
        # Unscaled, counts and indicators add up with no rounding.
        matrix = X if X.dtype == np.float64 else _refilled(X, X.data.astype(float))
        if shift is None:
            return replace(cls.of_shifted(matrix, root, None), unit=root[0])
        offset = np.ones(len(root)) @ matrix * root[0] ** 2
        return cls(matrix, root, offset, shift + offset, root[0])

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.matrix, np.ndarray)

    @functools.cached_property
    def transposed(self) -> Any:
        """Making a sparse matrix, even a view, takes as long as a small product with it."""
        return self.matrix.T

    def take(self, chosen: np.ndarray) -> "Columns":
        offset, mean = self.offset[chosen], self.mean[chosen]
        return replace(self, matrix=self.matrix[:, chosen], offset=offset, mean=mean)

    @staticmethod
    def joined(parts: "Sequence[Columns]") -> "Columns":
        matrices, offsets, means = zip(*((p.matrix, p.offset, p.mean) for p in parts), strict=True)
        stack = scipy.sparse.hstack if parts[0].is_sparse else np.hstack
        offset, mean = np.concatenate(offsets), np.concatenate(means)
        return replace(parts[0], matrix=stack(matrices), offset=offset, mean=mean)

    def combine(self, coefs: Array) -> np.ndarray:
        """A·coef, for each coef along the last axis."""
        if not self.is_sparse:
            fitted = coefs @ self.transposed * self.unit
        else:
            scaled = self.unit * coefs.T
            parts = self._over_bands(lambda _, band, __: [band @ scaled], list.__add__)
            fitted = (np.concatenate(parts) if len(parts) > 1 else parts[0]).T
        fitted -= (coefs @ self.offset)[..., None] * self.root
        return fitted

    def correlate(self, rows: Array) -> np.ndarray:
        """Aᵀ·r, for each r along the last axis."""
        if self.is_sparse:
            products = self._over_bands(lambda run, _, band: band @ rows.T[run], np.add).T
        else:
            products = rows @ self.matrix
        return self.unit * products - (rows @ self.root)[..., None] * self.offset

    def cross(self, other: "Columns") -> np.ndarray:
        """The covariances of these features with the other's."""
        if other is self:
            products = _gram(self.matrix)
        elif self.is_sparse and other.is_sparse:
            products = cross_of(self.matrix, other.matrix)
        else:
            products = self.transposed @ other.matrix
        if (unit := self.unit * other.unit) != 1:
            products *= unit
        return less_outer(products, self.offset, other.offset)

    @functools.cached_property
    def variance(self) -> np.ndarray:
        if self.is_sparse:
            squares = np.ones(len(self.root)) @ _refilled(self.matrix, self.matrix.data**2)
        else:
            squares = np.einsum("ij,ij->j", self.matrix, self.matrix)
        return np.maximum(self.unit**2 * squares - self.offset**2, 0)

    def kernel(self, scales: np.ndarray) -> np.ndarray:
        """A·diag(scales²)·Aᵀ: the rows' products with each other."""
        if is_all(scales == scales[0]):
            return self._plain_kernel * (self.unit * scales[0]) ** 2
        scaled = self.matrix * (self.unit * scales), self.root, self.offset * scales, self.mean
        return Columns(*scaled)._plain_kernel

    @functools.cached_property
    def _plain_kernel(self) -> np.ndarray:
        """A·Aᵀ over the square of `unit`."""
        offset, products = self.offset / self.unit, _gram(self.transposed)
        pair = np.array([self.matrix @ offset - (offset @ offset / 2) * self.root, self.root])
        products -= pair.T @ pair[::-1].copy()
        return products

    @functools.cached_property
    def _bands(self) -> list[tuple[slice, Any, Any]]:
        """Runs of rows, each with its part of the matrix, and that transposed."""
        matrix = self.matrix
        count = 2 * math.isqrt(matrix.nnz // WORTH_SHARING_OUT)
        if count == 0 or matrix.format != "csr":
            return [(slice(None), matrix, self.transposed)]
        edges = np.linspace(0, matrix.shape[0], min(count, MOST_BANDS) + 1).astype(int)
        runs = itertools.starmap(slice, itertools.pairwise(edges))
        return [(run, band := _band(matrix, run), band.T) for run in runs]

    def _over_bands(self, work: Callable[..., Any], combine: Callable[..., Any]) -> Any:
        return map_reduce(lambda band: work(*band), combine, self._bands, "multiplying", MOST_BANDS)

    def dense(self) -> np.ndarray:
        scaled = _dense(self.matrix if self.unit == 1 else self.unit * self.matrix)
        return scaled - np.outer(self.root, self.offset)


def spaced_evenly(n_rows: int) -> np.ndarray:
    return (_MARKS * n_rows).astype(int)


def spaced_by_weight(weights: np.ndarray) -> np.ndarray:
    """A few rows of positive weight, if there are any."""
    stride = max(1, len(weights) // 2048)
    totals = weights[::stride].cumsum()
    if stride > 1 and not 0.5 < stride * totals[-1] / (weights.sum() or 1) < 2:
        stride, totals = 1, weights.cumsum()  # The weight lies in a few rows.
    return stride * totals.searchsorted(_MARKS * totals[-1])


def shift_of(sample: Array) -> Array:
    """The sample's mean, found from an actual row so that a constant column's is exact."""
    return sample[0] + (sample - sample[:1]).sum(axis=0) / len(sample)


@np.errstate(all="ignore")
def is_near_zero(sample: np.ndarray) -> bool:
    """Whether every mean is within three deviations of zero. Centring would save under a digit."""
    room = 9 * len(sample) * (sample * sample).sum(axis=0) - 10 * sample.sum(axis=0) ** 2
    return is_all(room >= 0)


def _refilled(matrix: Any, entries: np.ndarray) -> Any:
    """A sparse matrix with other entries in the same places. It shares the indices."""
    return type(matrix)((entries, matrix.indices, matrix.indptr), matrix.shape)


def _band(matrix: Any, rows: slice) -> Any:
    """Rows of a CSR matrix in its own memory. Slicing it would copy them."""
    band = scipy.sparse.csr_array((rows.stop - rows.start, matrix.shape[1]))
    starts = matrix.indptr[rows.start : rows.stop + 1]
    band.data, band.indices = (
        each[starts[0] : starts[-1]] for each in (matrix.data, matrix.indices)
    )
    band.indptr = starts - starts[0]
    return band


def _gram(matrix: Any) -> np.ndarray:
    return matrix.T @ matrix if isinstance(matrix, np.ndarray) else gram_of(matrix)


def less_outer(matrix: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """matrix − left·rightᵀ, in the matrix's own memory if that is in one piece."""
    if not matrix.flags.f_contiguous:
        return less_outer(np.asfortranarray(matrix.T), right, left).T
    with blas_for(0, 16 * matrix.size):
        return dger(-1.0, left, right, a=matrix, overwrite_a=True) if matrix.size else matrix


def _dense(matrix: Any) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
