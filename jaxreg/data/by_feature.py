"""Reading X by features, for data with too many of them for a Gram matrix."""

import math
from dataclasses import replace

import numpy as np

from jaxreg._arrays import Array
from jaxreg._checks import check_memory
from jaxreg.data.blocks import Block, Kernel
from jaxreg.data.columns import Columns, is_near_zero, shift_of
from jaxreg.data.dataset import SMALLEST_BLOCK, Dataset
from jaxreg.data.threads import dot, map_reduce

NOT_WORTH_SPARSE = 2**19
"""In numbers. A few columns of a smaller X are quicker to work with dense."""
AT_ONCE = 2**19
"""In numbers. A larger copy is made in blocks, by all cores."""


def gather(data: Dataset, features: np.ndarray | None, *, centre: bool) -> Columns:
    """Some features, or all. They are a copy unless X can serve as it is."""
    root = data.root_shares
    if data.is_sparse and (features is None or math.prod(data.X.shape) > NOT_WORTH_SPARSE):
        X = data.X if features is None else data.X[:, features]
        return Columns.of_sparse(X if data.rows is None else X[data.index()], root, centre=centre)
    if features is None and _needs_no_copy(data, centre):
        with np.errstate(all="ignore"):
            return Columns.of_own(data.X, root, centre=centre)
    part = data if features is None else data.with_features(features)
    check_memory(f"{part.n_rows:,} rows of {part.n_features:,} features", 2 * part.size)
    scale = root[:1] if data.weights is None else root
    is_small = part.size <= AT_ONCE and data.expansion.degree == 1
    with np.errstate(all="ignore"):  # What is not finite is found in the variances.
        at_once = features is None or data.is_sparse or is_small
        matrix, shift = (_in_own_layout if at_once else _by_strips)(part, scale, centre)
        return Columns.of_shifted(matrix, root, shift)


def _needs_no_copy(data: Dataset, centre: bool) -> bool:
    is_whole = data.rows is None and data.features is None and data.weights is None
    if not (is_whole and data.is_flat and data.X.flags.forc and data.size > SMALLEST_BLOCK):
        return False
    return not centre or is_near_zero(data.sample().X)


def _in_own_layout(part: Dataset, scale: np.ndarray, centre: bool) -> tuple[np.ndarray, Array]:
    """The rows less a shift, times `scale`, and that shift. Transposing would take far longer."""
    is_raw = part.features is None and part.expansion.degree == 1 and not part.is_placed
    source = part.X[part.index()] if is_raw else part.block().X
    matrix = np.empty_like(source, float) if is_raw or part.is_placed else source
    shift = shift_of(np.asarray(source[part.typical_rows], float)) if centre else None
    by_columns = matrix.strides[0] < matrix.strides[1]
    step = max(1, AT_ONCE // 2 // matrix.shape[1 - by_columns])

    def fill(start: int) -> None:
        band, whole = slice(start, start + step), slice(None)
        rows, columns = (whole, band) if by_columns else (band, whole)
        target = matrix[rows, columns]
        np.subtract(source[rows, columns], 0.0 if shift is None else shift[columns], target)
        target *= scale[0] if len(scale) == 1 else scale[rows, None]

    starts = range(0, matrix.shape[by_columns], step)
    map_reduce(fill, lambda *_: None, starts, "reading features", 64)
    return matrix, shift


def _by_strips(part: Dataset, scale: np.ndarray, centre: bool) -> tuple[np.ndarray, Array]:
    """The same for chosen features, which are slow to pick, so all cores share the rows."""
    shift = rough_means(part) if centre else None
    matrix = np.empty((part.n_rows, part.n_features), order="F")
    made = (
        part.n_features if part.expansion.degree == 1 else part.expansion.n_terms(part.X.shape[1])
    )
    step = max(16, SMALLEST_BLOCK // made)

    def fill(start: int) -> None:
        rows = slice(start, start + step)
        block = part.block(start, start + step).X - (0 if shift is None else shift)
        block *= scale[0] if len(scale) == 1 else scale[rows, None]
        matrix[rows] = block

    map_reduce(fill, lambda *_: None, range(0, part.n_rows, step), "reading features", 64)
    return matrix, shift


def rough_means(data: Dataset) -> np.ndarray:
    """The features' means over a few rows. That of a constant column is exact."""
    with np.errstate(all="ignore"):
        return shift_of(data.sample().X)


def products(data: Dataset, vectors: np.ndarray) -> np.ndarray:
    """The uncentred features' products with each vector over the rows, in one read of X."""
    with np.errstate(all="ignore"):
        if data.rows is not None:  # Zeros for the other rows cost less than a copy of these.
            rows, size = np.asarray(data.rows), data.X.shape[0]
            vectors = np.array([np.bincount(rows, vector, size) for vector in vectors])
        if data.is_sparse or data.is_flat:
            totals = vectors @ data.X
        elif data.expansion.degree == 1 and _is_by_columns(data.X):
            totals = _products_by_columns(data.X, vectors)
        else:
            whole = replace(data, Y=vectors.T, weights=None, rows=None)
            totals = whole.map_blocks(Kernel(_products), np.add, "reading rows")
        if not np.isfinite(totals.sum()):
            data.refuse_values()
    return np.asarray(totals)


@np.errstate(all="ignore")
def residual_products(
    data: Dataset, coefs: np.ndarray, intercepts: Array, means: Array, *, of_y: bool = True
) -> np.ndarray:
    """The features' mean products with each fit's residual from y, or from 0, in one read of X."""
    is_empty = not coefs.any()

    def of_block(block: Block) -> Array:
        fitted = intercepts[:, None] + (0 if is_empty else dot(coefs, block.X.T))
        residuals = block.Y.T * of_y - fitted
        weighted = residuals if block.weights is None else residuals * block.weights
        # What rounding left of their sums would be multiplied by X's means.
        return dot(weighted, block.X) - weighted.sum(axis=1, keepdims=True) * means

    totals = data.map_blocks(of_block, np.add, "reading rows")
    if not np.isfinite(totals.sum()):
        data.refuse_values()
    return totals / data.total_weight


def _is_by_columns(X: Array) -> bool:
    return isinstance(X, np.ndarray) and X.strides[0] < X.strides[1] and len(X) <= SMALLEST_BLOCK


def _products_by_columns(X: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Short pieces of columns are slow to convert, so these blocks hold whole ones."""
    step = SMALLEST_BLOCK // len(X)

    @np.errstate(all="ignore")
    def of_block(start: int) -> list[np.ndarray]:
        return [dot(vectors, X[:, start : start + step].astype(float))]

    parts = map_reduce(of_block, list.__add__, range(0, X.shape[1], step), "reading features", 64)
    return np.hstack(parts)


def _products(block: Block) -> Array:
    return dot((block.Y if block.weights is None else block.weights[:, None] * block.Y).T, block.X)
