"""Chosen columns of a table, checked in one reading and then given as blocks of numbers.

The parsed cells wait in a temporary file. So every fault is found before a fit starts, memory
stays flat, and going over the rows again costs no parsing.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from jaxreg.cli.errors import BadInput
from jaxreg.cli.tables.cells import Form, Tally, is_missing, number, tidy
from jaxreg.cli.tables.source import BLOCK_CELLS, Table

MOST_SAMPLED_CELLS = 20_000


class Column(NamedTuple):
    """How a column becomes features: as it is, or as one indicator for each category."""

    name: str
    categories: Sequence[str] | None = None

    @property
    def features(self) -> list[str]:
        if self.categories is None:
            return [self.name]
        return [f"{self.name}={category}" for category in self.categories]


@dataclass(frozen=True)
class Rows:
    columns: list[Column]
    n_rows: int
    """Up to the last that is not empty."""
    n_empty: int
    """Those among them that are nothing but separators."""
    n_trailing: int
    """The empty rows after them."""
    n_complete: int
    missing: Counter[str]
    """The missing cells of each column, outside the empty rows."""
    _marks: list[str]
    _file: str

    def blocks(self) -> Iterator[np.ndarray]:
        """The features of all the columns side by side, with NaN where a cell is missing."""
        width = sum(len(column.features) for column in self.columns)
        size = max(256, BLOCK_CELLS // width)
        for start, stored in _stored(self._file):
            for offset in range(0, min(len(stored), self.n_rows - start), size):
                block = stored.slice(offset, min(size, self.n_rows - start - offset))
                features = []
                for cells, column, mark in zip(
                    block.columns, self.columns, self._marks, strict=False
                ):
                    values = _values(cells, column, mark, start + offset)[None]
                    if column.categories is not None:
                        codes = np.arange(len(column.categories))[:, None]
                        values = (values == codes) + 0 * values
                    features.append(values)
                yield np.concatenate(features).T


def read_rows(
    table: Table,
    names: Sequence[str],
    known: Mapping[str, Column],
    categorical: Collection[str] = (),
) -> Rows:
    """Read the named columns. Those not `known` or `categorical` are what their cells show."""
    positions = [table.position(name) for name in names]
    texts = {*categorical, *(name for name in known if known[name].categories is not None)}
    quick = quick_marks(table, positions)
    quick |= {j: None for j, name in zip(positions, names, strict=True) if name in texts}
    file = str(table.scratch / "rows")
    # Each reading takes more care than the one before, and most files need only the first.
    tallies = None
    if any(quick.values()):
        with suppress(BadInput):
            tallies = _store(table, quick, False, file)
    while tallies is None:
        tallies = _store(table, quick, True, file)

    commas = "," in quick.values() or any(
        Form.COMMA in tally.counts and not tally.holds_text() for tally in tallies.values()
    )
    if commas and not table.format.decimal and "." in quick.values():
        # Decimal commas came late, so a 1.234 that DuckDB has converted may be over a thousand.
        tallies = _store(table, dict.fromkeys(quick), True, file) or {}
    columns, marks = [], []
    for position, name in zip(positions, names, strict=True):
        column, mark, tally = known.get(name, Column(name)), ".", tallies.get(position)
        if tally and name not in known and (name in categorical or tally.holds_text()):
            column = Column(name, tally.categories(insisted=name in categorical))
        elif tally and column.categories is None:
            advice = "" if name in known else " If the column holds categories, use --categories."
            mark = tally.decimal_mark(table.format.decimal, commas, advice)
        columns.append(column)
        marks.append(mark)
    return _counted(columns, marks, file)


def quick_marks(table: Table, positions: list[int]) -> dict[int, str | None]:
    """The decimal mark of each column that starts with plain numbers, which DuckDB can convert."""
    head = table.head[: max(5, MOST_SAMPLED_CELLS // len(positions))]
    forms = {j: {Form.of(row[j]) for row in head} - {Form.MISSING} for j in positions}
    given = table.format.decimal
    mark = given or ("," if any(Form.COMMA in each for each in forms.values()) else ".")
    sure, likely = (Form.POINT, Form.LIKELY_POINT) if mark == "." else (Form.COMMA, Form.EITHER)

    def is_plain(found: set[Form]) -> bool:
        settled = given or mark == "." or sure in found or likely not in found
        return bool(found and settled) and found <= {Form.WHOLE, sure, likely}

    return {j: mark if is_plain(forms[j]) else None for j in positions}


def _store(
    table: Table, marks: dict[int, str | None], careful: bool, file: str
) -> dict[int, Tally] | None:
    """Tally the columns that are read as text, or return `None` if another reading is needed.

    A column that turns out to hold more than plain numbers loses its mark.
    """
    tallies = {j: Tally(table.layout.names[j]) for j, mark in marks.items() if mark is None}
    types = [pa.string() if mark is None else pa.float64() for mark in marks.values()]
    schema = pa.schema(zip([*(f"v{j}" for j in marks), "empty"], [*types, pa.int8()], strict=True))
    surprises, start = set(), 0
    with (
        pa.OSFile(file, "wb") as sink,
        pa.ipc.new_stream(sink, schema) as writer,
        closing(table.blocks(marks, careful)) as blocks,
    ):
        for block in blocks:
            writer.write_batch(block)
            for position, cells in zip(marks, block.columns, strict=False):
                if position in tallies:
                    distinct, codes = _distinct(cells)
                    _, firsts, counts = np.unique(codes, return_index=True, return_counts=True)
                    for cell, first, count in zip(distinct, firsts, counts, strict=True):
                        tallies[position].add(cell, start + int(first) + 1, int(count))
                elif cells.null_count:
                    return None
                elif np.isinf(_array(cells)).any():
                    surprises.add(position)
            start += len(block)
    marks.update(dict.fromkeys(surprises))
    return None if surprises else tallies


def _counted(columns: list[Column], marks: list[str], file: str) -> Rows:
    missing: Counter[str] = Counter()
    n_rows = n_filled = n_complete = n_stored = 0
    for start, block in _stored(file):
        filled = _array(block["empty"]) == 0
        complete = filled.copy()
        for cells, column, mark in zip(block.columns, columns, marks, strict=False):
            absent = np.isnan(_values(cells, column, mark, start)) & filled
            missing[column.name] += int(np.count_nonzero(absent))
            complete &= ~absent
        if filled.any():
            n_rows = start + int(np.flatnonzero(filled)[-1]) + 1
        n_stored, n_filled = start + len(block), n_filled + int(filled.sum())
        n_complete += int(complete.sum())
    return Rows(
        columns, n_rows, n_rows - n_filled, n_stored - n_rows, n_complete, +missing, marks, file
    )


def _stored(file: str) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Each block, and the number of rows before it."""
    start = 0
    with pa.OSFile(file) as source:
        for block in pa.ipc.open_stream(source):
            yield start, block
            start += len(block)


def _values(cells: pa.Array, column: Column, mark: str, start: int) -> np.ndarray:
    """Numbers, or the positions of categories. A missing cell is NaN."""
    if pa.types.is_floating(cells.type):
        return _array(cells)
    distinct, codes = _distinct(cells)
    if column.categories is None:
        return np.array([number(cell, mark) for cell in distinct], float)[codes]
    places = {category: place for place, category in enumerate(column.categories)}
    for code, cell in enumerate(distinct):
        if cell not in places and not is_missing(cell):
            raise BadInput(
                f"column {column.name!r}, row {start + np.argmax(codes == code) + 1}: {cell!r} is "
                f"not among the model's categories, {', '.join(map(repr, list(places)[:20]))}."
            )
    return np.array([places.get(cell, math.nan) for cell in distinct])[codes]


def _distinct(cells: pa.Array) -> tuple[list[str], np.ndarray]:
    """The different cells in the order of their first rows, and which of them each row has."""
    encoded = cells.dictionary_encode(null_encoding="encode")
    return [tidy(cell) for cell in encoded.dictionary.to_pylist()], _array(encoded.indices)


def _array(numbers: pa.Array) -> np.ndarray:
    """Arrow's own `to_numpy` imports pandas, which takes longer than reading a small table."""
    return np.from_dlpack(numbers)
