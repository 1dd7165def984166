"""XᵀX of a sparse X, as a dense matrix. SciPy would build a sparse one, and all of it twice."""

from typing import Any

import numpy as np

AT_ONCE = 2**18
"""Entries, with the rows padded to one length."""


def gram_of(X: Any) -> np.ndarray:
    """X must have no repeated entries. Each row adds the product of each pair of its entries."""
    X, size = X.tocsr(), X.shape[1]
    lengths = np.diff(X.indptr)
    lengths = lengths.astype(np.min_scalar_type(size))  # Short integers sort in linear time.
    order, half = lengths.argsort(kind="stable"), np.zeros(size * size)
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
