"""How DuckDB is to read a file of separated values: its separator, and where its data starts."""

import glob
import itertools
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from jaxreg.cli.errors import BadInput
from jaxreg.cli.tables.cells import tidy
from jaxreg.cli.tables.layout import HEAD_ROWS, Layout, Row, find_layout
from jaxreg.cli.tables.quotes import RowShape

# Left to itself, DuckDB can take a row that starts with # for a comment.
_DIALECT = """comment = '', quote = '"', escape = '"', header = false, compression = 'none'"""
ODD_NUMBERS = {"_": re.compile(rb"_(?<=\d_)\d"), "+-": re.compile(rb"\+-")}
"""DuckDB's cast takes 1_2 for 12, and +-1 for -1. These texts, and where they can mislead it."""
SURVEYED_BYTES = 1 << 18
_LOOSE_COMMA = re.compile(r"(?<!\d),|,(?!\d)")


@dataclass(frozen=True)
class Format:
    """What the user said about the file. `None` is left to the file."""

    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip: int = 0
    encoding: str | None = None
    trust_quotes: bool = False


class Scan(NamedTuple):
    """What follows FROM in a query for the columns c0, c1, …, and the values of its parameters."""

    source: Callable[[Collection[int]], str]
    """Given the positions of columns that may as well be read as numbers."""
    arguments: dict[str, Any]
    has_empty_rows: bool = True
    odd: Collection[int] = ()
    """The positions of the columns that may hold `ODD_NUMBERS`."""
    shape: RowShape | None = None
    """Given if quoted cells may hold rows."""


def literal(path: Path) -> str:
    """DuckDB takes a path for a pattern, in which data[1].csv would be data1.csv."""
    return glob.escape(str(path))


def inspect(
    database: duckdb.DuckDBPyConnection, path: Path, form: Format
) -> tuple[Layout, list[Row], Scan]:
    """The layout, the first rows of data, and a strict scan of all the data."""
    separator = form.separator or _separator(database, path, form.skip)
    rows = _first_rows(database, path, separator, form.skip)
    if not any(map(any, rows)):
        raise BadInput("the file holds no table.")
    layout = find_layout(rows, form.header)
    head, width = rows[layout.first_row :], len(layout.names)
    if not any(map(any, head)):
        raise BadInput("the table has no rows below its header.")
    if form.separator is None and separator == "," and _may_be_one_column(rows, layout):
        raise BadInput(
            "the file is ambiguous: it is one column with decimal commas, or one with row names. "
            "Say which with --separator ';' or --separator ','."
        )
    # DuckDB can count blank lines and line breaks in cells among the rows to skip.
    skip = form.skip + layout.first_row
    if any(not line.strip() or line.count('"') % 2 for line in first_lines(path, form.skip)):
        while _first_rows(database, path, separator, skip, count=1) not in (head[:1], []):
            skip += 1
    head = [row for row in head if len(row) == width]
    # A thread that starts within a cell cannot tell its lines from rows.
    scan = _scan(path, separator, skip, width, ", parallel = false" * form.trust_quotes)
    has_quotes, has_odd = _survey(path, skip)
    in_header = [j for j, name in enumerate(layout.names) if "\n" in name or "\r" in name]
    if width > 1 and not form.trust_quotes and (has_quotes or in_header):
        shape = RowShape.of(head, separator, width)
        for j in in_header:
            shape.check(layout.names[j], j, f"the name of column {j + 1}")
        scan = scan._replace(shape=shape)
    return layout, head, scan._replace(odd=range(width) if has_odd else ())


def first_lines(path: Path, skip: int) -> list[str]:
    """Bad bytes are left for DuckDB, which can say where they are."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return list(itertools.islice(file, skip + 2 * HEAD_ROWS))


def _survey(path: Path, skip: int) -> tuple[bool, bool]:
    """Whether the rows have a quote, and `ODD_NUMBERS`. It is far quicker than testing cells."""
    with path.open(encoding="latin-1", newline="") as lines:  # A character for each byte.
        start = sum(map(len, itertools.islice(lines, skip)))
    has_quotes, has_odd, edge = False, False, b""
    with path.open("rb") as file:
        file.seek(start)
        while not (has_quotes and has_odd) and (piece := file.read(SURVEYED_BYTES)):
            has_quotes = has_quotes or b'"' in piece
            has_odd = has_odd or _holds_odd_numbers(piece) or _holds_odd_numbers(edge + piece[:2])
            edge = piece[-2:]
    return has_quotes, has_odd


def _holds_odd_numbers(text: bytes) -> bool:
    return any(ord(odd[0]) in text and pattern.search(text) for odd, pattern in ODD_NUMBERS.items())


def _scan(path: Path, separator: str, skip: int, width: int, options: str = "") -> Scan:
    def source(numbers: Collection[int]) -> str:
        types = (f"c{j}: '{'DOUBLE' if j in numbers else 'VARCHAR'}'" for j in range(width))
        return (
            f"read_csv($file, delim = $separator, skip = $skip, columns = {{{', '.join(types)}}}, "
            f"{_DIALECT}, auto_detect = false, hive_partitioning = false{options})"
        )

    return Scan(source, {"file": literal(path), "separator": separator, "skip": skip})


def _separator(database: duckdb.DuckDBPyConnection, path: Path, skip: int) -> str:
    # DuckDB allows for rows of unequal length only while it is free to skip some.
    options = f"null_padding = true, sample_size = {HEAD_ROWS}" + f", skip = {skip:d}" * bool(skip)
    query = f"SELECT Delimiter FROM sniff_csv($file, {_DIALECT}, all_varchar = true, {options})"
    try:
        ((separator,),) = database.sql(query, params={"file": literal(path)}).fetchall()
    except duckdb.InvalidInputException as error:
        raise BadInput(
            "no separator splits the file into a table. It may have a quote that is never closed, "
            "or not be UTF-8 text. Give --separator or --encoding to go further, or --skip if "
            "the quote is in a title."
        ) from error
    if separator != ",":
        return separator
    # Decimal commas are as regular as separators: split at them, 1,5;2,5 has the cell 5;2.
    if not any(";" in line or "\t" in line for line in first_lines(path, skip)):
        return ","
    rows = [row for row in _first_rows(database, path, ",", skip) if any(row)]
    lines = [",".join(row) for row in rows[len(rows) // 2 :]]
    if not any(map(_LOOSE_COMMA.search, lines)):
        for other in ";\t":
            if len(counts := {line.count(other) for line in lines}) == 1 and 0 not in counts:
                return other
    return ","


def _first_rows(
    database: duckdb.DuckDBPyConnection,
    path: Path,
    separator: str,
    skip: int,
    count: int = HEAD_ROWS,
) -> list[Row]:
    """Rows with as many cells as each has. Only padding is NULL, since no cell is chr(1)."""
    lines = first_lines(path, skip)
    room = max((line.count(separator) for line in lines), default=0) + 8
    ragged = ", null_padding = true, nullstr = chr(1), parallel = false"
    scan = _scan(path, separator, skip, room, ragged)
    # `sql` would plan the query twice, which takes long on thousands of columns.
    rows = database.execute(f"FROM {scan.source(())} LIMIT {count}", scan.arguments).fetchall()
    return [[tidy(cell) for cell in row if cell is not None] for row in rows]


def _may_be_one_column(rows: list[Row], layout: Layout) -> bool:
    top = layout.first_row
    under_one_name = top > 0 and len(rows[top - 1]) == 1 and len(layout.names) == 2
    return under_one_name and all(re.fullmatch(r"-?\d+(,\d+)?", ",".join(r)) for r in rows[top:])
