"""A large table of plain numbers, fitted and scored while it is read, with no temporary file."""

import itertools
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from jaxreg.cli.data import Choice, Chunk
from jaxreg.cli.errors import BadInput
from jaxreg.cli.scores import Scores, from_sums, on_rows
from jaxreg.cli.tables.rows import Column, quick_marks
from jaxreg.cli.tables.source import Table

LEAST_BYTES = 256 << 20
CANCELLED = 1e-7
"""An error this far below its terms has too few digits left, and is taken from the rows."""


class NotPlain(Exception):
    """The table needs the careful reading, which also finds the words for any fault."""


class PlainData:
    """Like `Data`, for rows that are all complete and all fitted. `chunks` is called once."""

    n_dropped = 0

    def __init__(self, table: Table, choice: Choice) -> None:
        self.features, self.target = choice.features, choice.roles[0]
        self.columns = [Column(name) for name in choice.features]
        # Even at 32 bytes a cell, there are then more rows than features.
        is_tall = table.n_bytes > 32 * len(table.layout.names) * len(self.features)
        if table.n_bytes < LEAST_BYTES or not is_tall or choice.categorical:
            raise NotPlain
        self._table, self._n_threads = table, table.n_threads
        self._marks = quick_marks(table, list(map(table.position, [*self.features, *choice.roles])))
        if not all(self._marks.values()):
            raise NotPlain
        # With the first block, DuckDB starts to read ahead.
        self._unread = self._blocks()
        self._first = next(self._unread)
        self._origin = np.median(self._first[:101, : len(self.features) + 1], axis=0)
        self._products = np.zeros((len(self._origin) + 1,) * 2)
        """Weighted sums of the products of the features, the target and 1, about the origin."""
        self._n_rows = 0

    def chunks(self) -> Iterator[Chunk]:
        # DuckDB is parsing on the same cores, and BLAS's threads spin while they wait.
        with threadpool_limits(max(1, self._n_threads // 2), "blas"):
            for block in itertools.chain([self._first], self._unread):
                chunk = Chunk.of(block, len(self.features))
                self._add(block[:, : len(self._origin)], chunk.weights)
                yield chunk

    def scores(self, model: Any) -> dict[str, Scores]:
        slopes, products = np.append(model.coef_, -1), self._products
        residual = np.append(slopes, model.intercept_ + slopes @ self._origin)
        errors = residual @ products @ residual
        if errors > CANCELLED * (np.abs(residual) @ np.sqrt(products.diagonal())) ** 2:
            sums = products[-1, -1], products[-2, -1], products[-2, -2], errors
            return {"train": from_sums(self._n_rows, *sums)}
        chunks = (Chunk.of(block, len(self.features)) for block in self._blocks())
        return {"train": on_rows(model, chunks)}

    def close(self) -> None:
        self._unread.close()

    def _add(self, values: np.ndarray, weights: np.ndarray | None) -> None:
        terms = np.empty((len(values), len(self._products)), order="F")
        with np.errstate(all="ignore"):  # A bad cell or a negative weight leaves a NaN.
            np.subtract(values, self._origin, out=terms[:, :-1])
            terms[:, -1] = 1
            if weights is not None:
                terms *= np.sqrt(weights)[:, None]
            self._products += terms.T @ terms
        if not np.isfinite(self._products).all():
            raise NotPlain
        self._n_rows += len(values)

    def _blocks(self) -> Generator[np.ndarray, None, None]:
        try:
            with closing(self._table.blocks(self._marks, careful=False)) as blocks:
                for block in blocks:
                    columns = block.columns[:-1]  # A null becomes NaN.
                    yield np.array([each.to_numpy(zero_copy_only=False) for each in columns]).T
        except BadInput as error:
            raise NotPlain from error
