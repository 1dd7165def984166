"""The one pass that finds a data set's moments, and with them any value that is not finite."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxreg._arrays import Array, is_all, namespace, tracing
from jaxreg.data.blocks import Block, Kernel
from jaxreg.data.columns import Columns
from jaxreg.data.device_moments import device_moments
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
        rows = range(data.n_rows) if data.rows is None else data.rows
        moments = _in_one_program(data, [rows])[0] if matrix and data.is_placed else None
        return _checked(data, moments or _in_blocks(data, matrix=matrix))


def summarise_each(data: "Dataset", parts: Sequence[range | np.ndarray]) -> Iterator[Moments]:
    """The moments of these sets of rows."""
    found = _in_one_program(data, parts) if data.is_placed else [None] * len(parts)
    for rows, moments in zip(parts, found, strict=True):
        yield data.subset(rows).moments() if moments is None else _checked(data, moments)


@np.errstate(all="ignore")
def _in_one_program(data: "Dataset", parts: Sequence[Any]) -> Sequence[Moments | None]:
    are_runs = all(isinstance(rows, range) for rows in parts) and data.features is None
    return (
        device_moments(data, parts) if are_runs and _has_few_targets(data) else [None] * len(parts)
    )


def _in_blocks(data: "Dataset", *, matrix: bool) -> Moments:
    if data.is_sparse and (data.X.nnz < data.size / 16 or not matrix):
        return _of_sparse(data, matrix=matrix)
    if not matrix:
        return data.map_blocks(_MARGINALS, Moments.merge, "reading rows", least_rows=32)
    if _has_few_targets(data) and not data.runs_on_devices:
        return host_moments(data)
    return data.map_blocks(_MOMENTS, Moments.merge, "reading rows", 4 * data.n_features)


def _has_few_targets(data: "Dataset") -> bool:
    """Whether their products with each other, which nothing needs, cost little."""
    return data.n_targets <= data.n_features + 8


def _checked(data: "Dataset", moments: Moments) -> Moments:
    variance = moments.variance
    if not (is_all(np.isfinite(variance)) and is_all(np.isfinite(moments.yy))):
        data.refuse_values()
    if np.count_nonzero(is_flat := variance < TINY**2) and _is_tiny(moments.x_mean[is_flat]).any():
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
