"""Training and test sets for cross-validation. On tall data they all come from one pass.

Rows that play the same part in every split form a cell, and a set's moments merge its cells'.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxreg._progress import progress
from jaxreg.data.blocks import AllBut
from jaxreg.data.dataset import Dataset
from jaxreg.data.moments import Moments
from jaxreg.data.summarise import summarise_each

MOST_CELLS = 64
"""Splits that overlap in more ways than this, as random ones do, take further passes."""
CELL_MEMORY = 2**26

Split = tuple[np.ndarray, np.ndarray]


class Fold(NamedTuple):
    train: Dataset
    test: Dataset


def consecutive_folds(data: Dataset, count: int) -> Iterator[Fold]:
    """The folds of an unshuffled `KFold`, with no index to read the rows through."""
    if not 2 <= count <= data.n_rows:
        raise ValueError(
            f"cv must be from 2 to the number of rows (n_samples={data.n_rows}), got {count}"
        )
    size, extra = divmod(data.n_rows, count)
    edges = [fold * size + min(fold, extra) for fold in range(count + 1)]
    tests = list(itertools.starmap(range, itertools.pairwise(edges)))
    splits = ((AllBut(test, data.n_rows), test) for test in tests)
    if not data.suits_moments or count > _most_cells(data):
        return split_folds(data, splits)
    cells = _cell_moments(data, tests)
    return (
        _weighty(Fold(data.subset(train, others), data.subset(test, cell)))
        for (train, test), others, cell in zip(splits, _all_but_each(cells), cells, strict=True)
    )


def _all_but_each(cells: list[Moments], outside: tuple[Moments, ...] = ()) -> Iterator[Moments]:
    """For each cell, all others merged. By halves, the folds share most of the merging."""
    if len(cells) == 1:
        yield from outside
        return
    halves = cells[: len(cells) // 2], cells[len(cells) // 2 :]
    for inside, other in (halves, halves[::-1]):
        yield from _all_but_each(inside, (functools.reduce(Moments.merge, [*outside, *other]),))


def split_folds(data: Dataset, splits: Iterable[tuple[Any, Any]]) -> Iterator[Fold]:
    """The folds for any pairs of training and test indices."""
    checked = (tuple(_check_rows(rows, data.n_rows) for rows in split) for split in splits)
    if not data.suits_moments:
        for train, test in checked:
            yield _weighty(Fold(data.subset(train), data.subset(test)))
        return
    for batch, labels in _batches(checked, data.n_rows, _most_cells(data)):
        members = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
        cells = _cell_moments(data, [_as_range(rows) for rows in members])
        sizes = np.array([len(rows) for rows in members])
        for split in batch:
            counts = [np.bincount(labels[rows], minlength=len(sizes)) // sizes for rows in split]
            yield _fold(data, split, cells, counts)


def _batches(
    splits: Iterable[Any], n_rows: int, most_cells: int
) -> Iterator[tuple[list[Split], np.ndarray]]:
    """Runs of splits, each with the cell of every row."""
    batch: list[Split] = []
    labels = np.zeros(n_rows, np.uint16)
    for split in splits:
        finer = functools.reduce(_subdivide, split, labels)
        if batch and (finer.max() >= most_cells or len(batch) >= MOST_CELLS):
            yield batch, labels
            batch, finer = [], functools.reduce(_subdivide, split, 0 * labels)
        batch.append(split)
        labels = finer
    if batch:
        yield batch, labels


def _subdivide(labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Part each cell by how often its rows occur in `rows`."""
    codes = np.bincount(rows, minlength=len(labels))
    codes *= int(labels.max()) + 1
    codes += labels
    return (np.cumsum(np.bincount(codes) > 0) - 1).astype(labels.dtype)[codes]


def _cell_moments(data: Dataset, cells: Sequence[range | np.ndarray]) -> list[Moments]:
    moments = []
    with progress("reading rows", len(cells)) as advance:
        for found in summarise_each(data, cells):
            moments.append(found)
            advance(1)
    if not data.has_moments:
        data.known["matrix"] = functools.reduce(Moments.merge, moments)
    return moments


def _fold(data: Dataset, split: Any, cells: list[Moments], counts: Any) -> Fold:
    def merged(times: np.ndarray) -> Moments:
        parts = (
            cells[i]._replace(weight=times[i] * cells[i].weight) for i in np.flatnonzero(times)
        )
        return functools.reduce(Moments.merge, parts)

    train, test = (data.subset(rows, merged(n)) for rows, n in zip(split, counts, strict=True))
    return _weighty(Fold(train, test))


def _weighty(fold: Fold) -> Fold:
    if fold.train.total_weight == 0:
        raise ValueError("sample_weight is zero on all the training rows of a fold of cv")
    return fold


def _most_cells(data: Dataset) -> int:
    return min(max(CELL_MEMORY // data.n_features**2, 10), MOST_CELLS)


def _as_range(rows: np.ndarray) -> range | np.ndarray:
    return range(rows[0], rows[-1] + 1) if rows[-1] - rows[0] + 1 == len(rows) else rows


def _check_rows(rows: Any, n_rows: int) -> np.ndarray:
    rows = np.asarray(rows)
    rows = np.flatnonzero(rows) if rows.dtype == bool and rows.shape == (n_rows,) else rows
    if rows.size == 0:
        raise ValueError("cv gave a split with no training rows or no test rows")
    if rows.ndim != 1 or rows.dtype.kind not in "iu":
        raise ValueError("cv must give pairs of (training, test) row indices")
    if (lowest := rows.min()) < -n_rows or rows.max() >= n_rows:
        raise ValueError(f"cv gave a row index outside the {n_rows} rows")
    return (rows % n_rows if lowest < 0 else rows).astype(np.intp, copy=False)
