"""Products of sparse columns, as a dense matrix. SciPy would build a sparse one, all twice."""

from typing import Any

import numpy as np

AT_ONCE = 2**18
"""Entries, with the rows padded to one length."""
WELL_FILLED = 1 / 12
"""From here on BLAS is quicker, zeros and all."""
LEAST_ROWS = 512
"""In a dense block. Adding up its products then costs little beside finding them."""


def cross_of(left: Any, right: Any) -> np.ndarray:
    """leftᵀ·right."""
    numbers = left.shape[0] ** 2 * left.shape[1] * right.shape[1]
    if left.nnz * right.nnz <= WELL_FILLED**2 * numbers:
        return (left.T @ right).toarray()
    return _in_dense_blocks(left.tocsr(), right.tocsr())


def gram_of(X: Any) -> np.ndarray:
    """XᵀX, for an X with no repeated entries."""
    X = X.tocsr()
    is_long = np.diff(X.indptr) > max(WELL_FILLED * X.shape[1], 16)
    if not is_long.any():
        return _by_pairs(X, np.arange(X.shape[0]))
    return _in_dense_blocks(long := X[is_long], long) + _by_pairs(X, np.flatnonzero(~is_long))


def _in_dense_blocks(left: Any, right: Any) -> np.ndarray:
    total = np.zeros((left.shape[1], right.shape[1]))
    step = max(LEAST_ROWS, AT_ONCE // sum(total.shape))
    for start in range(0, left.shape[0], step):
        block = left[start : start + step].toarray()
        total += block.T @ (block if right is left else right[start : start + step].toarray())
    return total


def _by_pairs(X: Any, rows: np.ndarray) -> np.ndarray:
    """Each of these rows adds the product of each pair of its entries."""
    size, lengths = X.shape[1], np.diff(X.indptr)
    lengths = lengths.astype(np.min_scalar_type(size))  # Short integers sort in linear time.
    order, half = rows[lengths[rows].argsort(kind="stable")], np.zeros(size * size)
    while len(order) and (longest := int(lengths[order[-1]])):
        order, rows = np.split(order, [max(0, len(order) - 1 - AT_ONCE // longest)])
        starts, shape = X.indptr[rows].astype(np.intp), (longest, len(rows))
        columns, values = np.empty(shape, np.intp), np.empty(shape)
        # The rows that have a k-th entry are the last ones, since the lengths rise.
        for k, first in enumerate(lengths[rows].searchsorted(np.arange(longest), "right")):
            places, so_far = starts[first:] + k, (slice(k + 1), slice(first, None))
            columns[k, first:], values[k, first:] = X.indices.take(places), X.data.take(places)
            cells = size * columns[k, first:] + columns[so_far]
            np.add.at(half, cells.ravel(), (values[k, first:] * values[so_far]).ravel())
    half[:: size + 1] /= 2
    return (square := half.reshape(size, size)) + square.T
