"""The moments of dense rows in the host's memory, from little more than one symmetric product.

All blocks share one origin, so their products simply add up.
"""

import functools
import operator
from typing import TYPE_CHECKING

import numpy as np

from jaxreg.data.blocks import Block
from jaxreg.data.columns import is_near_zero, shift_of
from jaxreg.data.moments import WORTH_SAVING_A_COPY, Moments
from jaxreg.data.threads import dot

if TYPE_CHECKING:
    from jaxreg.data.dataset import Dataset

FEW_NUMBERS = 2**15
NARROW, LONG = 8, 2048
"""BLAS is slow to square a long block of so few columns, and quick to multiply it by each."""


def host_moments(data: "Dataset") -> Moments:
    if data.size <= FEW_NUMBERS:
        return _of_few(data.block(0, data.n_rows), data.total_weight)
    sample = data.sample()
    values = np.concatenate([sample.X, sample.Y], axis=1)
    origin, size = shift_of(values), sample.X.shape[1]
    if data.size >= WORTH_SAVING_A_COPY and is_near_zero(sample.X):
        origin[:size] = 0
    weight = float(data.total_weight)
    for _ in range(2):
        of_block = functools.partial(_products, origin=origin, unit=weight / data.n_rows or 1)
        products = data.map_blocks(of_block, operator.iadd, "reading rows", 4 * size)
        products /= data.n_rows
        moments, is_near = Moments.of_products(products, origin, weight, size)
        if is_near:
            break
        origin = np.append(moments.x_mean, moments.y_mean)  # The sample misled.
    return moments


def _of_few(block: Block, weight: float) -> Moments:
    """Centring so few numbers outright takes less time than choosing an origin."""
    X, Y, weights = block
    n_rows, size = X.shape
    columns = np.empty((size + Y.shape[1], n_rows))
    columns[:size], columns[size:] = X.T, Y.T
    shares = np.zeros(n_rows) + 1 / n_rows if weights is None else weights / (weight or 1)
    # Measured from an actual row, a constant column is exactly zero.
    first = columns[:, shares.argmax(), None].copy()
    columns -= first
    offset = columns.dot(shares)
    columns -= offset[:, None]
    columns *= np.sqrt(shares)
    products, mean = columns.dot(columns.T), first[:, 0] + offset
    xx, xy, yy = products[:size, :size], products[:size, size:], products.diagonal()[size:]
    return Moments(float(weight), mean[:size], mean[size:], xx, xy, yy)


def _products(block: Block, origin: np.ndarray, unit: float) -> np.ndarray:
    """The weighted products of the features, the targets and a constant, with each other."""
    X, Y, weights = block
    n_rows, size = X.shape
    is_narrow = size + Y.shape[1] < NARROW and n_rows > LONG
    is_for_blas = X.flags.forc or (size > 3 * NARROW and X.itemsize in X.strides)
    if weights is None and is_for_blas and not (is_narrow or origin[:size].any()):
        return _products_in_place(X, Y - origin[size:])
    by_rows = size > 2 * NARROW and X.strides[0] > X.strides[1]
    columns = np.empty((len(origin) + 1, n_rows), order="F" if by_rows else "C")
    np.subtract(X.T, origin[:size, None], out=columns[:size])
    np.subtract(Y.T, origin[size:, None], out=columns[size:-1])
    columns[-1] = 1
    if weights is not None:
        columns *= np.sqrt(weights / unit)
    if not is_narrow:
        return dot(columns, columns.T)
    products = np.empty((len(columns),) * 2)
    for index, column in enumerate(columns):
        products[index, index:] = products[index:, index] = dot(columns[index:], column)
    return products


def _products_in_place(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    size, others = X.shape[1], np.vstack([Y.T, np.ones(len(X))])
    products = np.empty((size + len(others),) * 2)
    products[:size, :size] = dot(X.T, X)
    if len(others) > 3:
        products[size:, :size], products[size:, size:] = dot(others, X), others @ others.T
    else:
        for row, other in zip(products[size:], others, strict=True):
            row[:size], row[size:] = dot(other, X), dot(others, other)
    products[:size, size:] = products[size:, :size].T
    return products
