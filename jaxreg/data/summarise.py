"""The one pass that finds a data set's moments, and with them any value that is not finite."""

import math
from typing import TYPE_CHECKING

import numpy as np

from jaxreg._arrays import Array, namespace, tracing
from jaxreg.data.blocks import Block, Kernel
from jaxreg.data.columns import Columns
from jaxreg.data.host_pass import host_moments
from jaxreg.data.moments import Moments

if TYPE_CHECKING:
    from jaxreg.data.dataset import Dataset

ANY_LENGTH = 2**30
TINY = 1e-150


def summarise(data: "Dataset", *, matrix: bool) -> Moments:
    if tracing():
        return Moments.of(*data.block(), matrix=matrix)
    with np.errstate(all="ignore"):
        if data.is_sparse and (data.X.nnz < data.size / 16 or not matrix):
            moments = _of_sparse(data, matrix=matrix)
        elif matrix and data.n_targets <= data.n_features + 8 and not data.runs_on_devices:
            moments = host_moments(data)
        elif matrix:
            moments = data.map_blocks(_MOMENTS, Moments.merge, "reading rows", 4 * data.n_features)
        else:
            moments = data.map_blocks(_MARGINALS, Moments.merge, "reading rows", least_rows=32)
        variance = moments.variance
        if not math.isfinite(variance.sum() + moments.yy.sum()):
            data.refuse_values()
    if variance.min() < TINY**2 and np.any((variance < TINY**2) & _is_tiny(moments.x_mean)):
        raise ValueError("a column of X is too small: its squares underflow float64. Rescale it")
    return moments


def _is_tiny(values: np.ndarray) -> np.ndarray:
    return (values != 0) & (np.abs(values) < TINY)


def has_finite_sums(data: "Dataset") -> bool:
    with np.errstate(all="ignore"):
        return bool(data.map_blocks(_FINITE_SUMS, np.logical_and, "checking"))


def _of_sparse(data: "Dataset", *, matrix: bool) -> Moments:
    X = data.X if data.rows is None else data.X[data.index()]
    columns = Columns.of_sparse(X, data.root_shares, centre=True)
    targets = data.target_columns(centre=True)
    return Moments.of_columns(data.total_weight, columns, targets, matrix=matrix)


def _moments(block: Block) -> Moments:
    return Moments.of(*block)


def _marginals(block: Block) -> Moments:
    return Moments.of(*block, matrix=False)


def _finite_sums(block: Block) -> Array:
    xp = namespace(block.X)
    return xp.isfinite(block.X @ xp.ones(block.X.shape[1])).all()


_MOMENTS = Kernel(_moments, most_rows=ANY_LENGTH)
_MARGINALS = Kernel(_marginals, most_rows=ANY_LENGTH)
_FINITE_SUMS = Kernel(_finite_sums, most_rows=ANY_LENGTH)
