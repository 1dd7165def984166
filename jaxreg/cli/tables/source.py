"""A table file, opened with DuckDB. Nothing from the file or its name enters a query's text."""

import functools
import gzip
import itertools
import re
import sys
import zlib
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import pyarrow as pa
from tqdm import tqdm

from jaxreg.cli.errors import BadInput
from jaxreg.cli.report import printable
from jaxreg.cli.tables import delimited
from jaxreg.cli.tables.cells import MISSING, Form, tidy
from jaxreg.cli.tables.delimited import ODD_NUMBERS, Format, Scan, literal
from jaxreg.cli.tables.layout import HEAD_ROWS, Layout, Row

BLOCK_CELLS = 1 << 20
READ_IN_PLACE = 64 << 20
"""A plain file of more bytes than this is not worth a copy that evens out its line ends."""


@dataclass(frozen=True)
class Table:
    layout: Layout
    head: list[Row]
    """The first rows of data."""
    n_bytes: int
    format: Format
    scratch: Path
    """A folder that lasts as long as the table is open."""
    _database: duckdb.DuckDBPyConnection
    _scan: Scan

    @property
    def n_threads(self) -> int:
        return self._database.sql("SELECT current_setting('threads')").fetchall()[0][0]

    @functools.cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.layout.names):
            positions.setdefault(name, []).append(position)
        return positions

    def position(self, name: str) -> int:
        names, found = self.layout.names, self._positions.get(tidy(name), [])
        if len(found) > 1:
            raise BadInput(f"{len(found)} columns are named {name!r}. Give each its own name.")
        if not found:
            if twins := [each for each in names if each.casefold() == tidy(name).casefold()]:
                raise BadInput(
                    f"no column is named {name!r}, but {twins[0]!r} differs only in case."
                )
            listed = ", ".join(repr(each[:60]) for each in names[:30]) + ", …" * (len(names) > 30)
            no_header = "" if self.layout.has_header else " The first row is taken for data."
            raise BadInput(
                f"no column is named {name!r}. The columns are {listed}.{no_header} "
                "If they are misread, see --separator, --skip and --header, or look for a quote "
                "that is never closed."
            )
        return found[0]

    def count(self, position: int, pattern: str) -> dict[str, int]:
        """The cells of this column that match as a whole, and how often each occurs."""
        cell = f"trim(c{position}::VARCHAR)"
        source = self._scan.source(())
        query = f"SELECT {cell}, count(*) FROM {source} WHERE regexp_full_match({cell}, $pattern)"
        with _in_plain_words():
            arguments = self._scan.arguments | {"pattern": pattern}
            return dict(self._database.sql(f"{query} GROUP BY ALL", params=arguments).fetchall())

    def blocks(
        self, marks: Mapping[int, str | None], careful: bool
    ) -> Generator[pa.RecordBatch, None, None]:
        """The columns at these positions, and a last one that says if the whole row is empty.

        A column without a decimal mark comes as text, and one with a mark as numbers. There, a
        missing cell is NaN, and any other that is no plain number is infinity. Unless `careful`,
        such a cell is null or an error, and no row is called empty: bare casts are twice as fast.
        """
        scan, width = self._scan, len(self.layout.names)
        columns = [f"{self._column(j, mark, careful)} AS v{j}" for j, mark in marks.items()]
        is_empty = "false"
        if careful and scan.has_empty_rows:
            cells = ", ".join(f"c{j}" for j in range(width))
            is_empty = f"coalesce({cells}) IS NULL"
        columns.append(f"({is_empty})::TINYINT AS empty")
        # A column of numbers needs no watching, since no number has two lines.
        watched = [j for j in range(width) if scan.shape and not marks.get(j)]
        if scan.shape and watched:
            columns.append(f"{scan.shape.suspects(watched)} AS suspects")
        numbers = {j for j in marks if marks[j] == "." and not careful and j not in scan.odd}
        query = f"SELECT {', '.join(columns)} FROM {scan.source(numbers)}"
        size, start = max(256, BLOCK_CELLS // len(marks)), 0
        with _in_plain_words(), _bar("reading", " rows") as bar:
            relation = self._database.sql(query, params=scan.arguments)
            for block in _gathered(relation.to_arrow_reader(size), size):
                if watched:
                    self._check_quotes(block["suspects"], watched, start)
                if (percent := self._database.query_progress()) > 0:
                    bar.total = round((bar.n + len(block)) * 100 / percent)
                bar.update(len(block))
                start += len(block)
                yield block.select(range(len(marks) + 1))

    def _column(self, j: int, mark: str | None, careful: bool) -> str:
        cell, text = f"c{j}", f"c{j}::VARCHAR"
        if mark is None:
            return text
        # With a decimal comma, a point must not pass for one.
        plain = cell if mark == "." else f"replace(replace({text}, '.', '?'), ',', '.')"
        doubts = [f"contains({text}, '{odd}')" for odd in ODD_NUMBERS if j in self._scan.odd]
        head = (Form.of(row[j]) for row in self.head if "," in row[j])
        if mark == "," and not self.format.decimal and Form.COMMA not in head:
            # Only other columns have shown the mark, so 1,234 may yet be over a thousand.
            doubts.append(rf"if(contains({text}, ','), {text} ~ '.*,\d{{3}}(\D.*)?', false)")
        if doubts:
            plain = f"if({' OR '.join(doubts)}, NULL, {plain})"
        if not careful:
            return f"cast({plain} AS DOUBLE)"
        missing = f"lower(trim(coalesce({text}, ''))) IN {MISSING}"
        return f"coalesce(try_cast({plain} AS DOUBLE), if({missing}, 'nan', 'inf')::DOUBLE)"

    def _check_quotes(self, suspects: pa.Array, positions: list[int], start: int) -> None:
        if self._scan.shape is None or suspects.null_count == len(suspects):
            return
        for row, cells in enumerate(suspects.to_pylist(), start + 1):
            for j, cell in zip(positions, cells or (), strict=False):
                if cell:
                    self._scan.shape.check(cell, j, f"column {self.layout.names[j]!r}, row {row}")


@contextmanager
def open_table(file: str, form: Format) -> Iterator[Table]:
    """Open a CSV, TSV or Parquet file, or "-" for standard input. Text may be gzipped."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="jaxreg-")))
        database = stack.enter_context(_connect(scratch))
        path = _on_disk(file, scratch)
        with path.open("rb") as stream:
            magic = stream.read(4)
        if magic == b"PK\x03\x04":
            raise BadInput("this is a workbook or a zip archive. Save the table as CSV.")
        with _in_plain_words():
            if magic == b"PAR1":
                layout, head, scan = _parquet(database, path)
            else:
                path = _as_utf8(path, magic.startswith(b"\x1f\x8b"), form, scratch)
                layout, head, scan = delimited.inspect(database, path, form)
        yield Table(layout, head, path.stat().st_size, form, scratch, database, scan)


def _connect(scratch: Path) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "enable_external_file_cache": False,
            "temp_directory": str(scratch),
        }
    )
    # DuckDB reads this far ahead while the estimators are imported, or a block is fitted.
    database.execute("SET streaming_buffer_size = '200MB'")
    return database.execute("SET enable_progress_bar = true; SET enable_progress_bar_print = false")


def _on_disk(file: str, scratch: Path) -> Path:
    """A pipe can be read only once, so it is copied."""
    if file != "-" and Path(file).is_file():
        return Path(file).absolute()
    with ExitStack() as stack:
        pipe = sys.stdin.buffer if file == "-" else stack.enter_context(open(file, "rb"))
        copy = stack.enter_context(open(scratch / "piped", "wb"))
        bar = stack.enter_context(_bar("receiving", "B"))
        while chunk := pipe.read(1 << 20):
            bar.update(copy.write(chunk))
    return scratch / "piped"


def _as_utf8(path: Path, zipped: bool, form: Format, scratch: Path) -> Path:
    """The text, with no quote in the lines to skip: DuckDB would look for its end."""
    is_large = not zipped and form.encoding is None and path.stat().st_size > READ_IN_PLACE
    if is_large and '"' not in "".join(delimited.first_lines(path, form.skip)[: form.skip]):
        return path
    opener: Any = gzip.open if zipped else open
    with (
        opener(path, "rt", encoding=form.encoding or "utf-8") as text,
        open(scratch / "text", "w", encoding="utf-8", newline="\n") as copy,
        _bar("unpacking", " lines") as bar,
    ):
        copy.writelines("skipped\n" for _ in itertools.islice(text, form.skip))
        while lines := text.readlines(1 << 16):
            copy.write("".join(["\n" if line.isspace() else line for line in lines]))
            bar.update(len(lines))
    return scratch / "text"


def _parquet(database: duckdb.DuckDBPyConnection, path: Path) -> tuple[Layout, list[Row], Scan]:
    from pyarrow.parquet import read_schema  # Text files need not wait for this.

    names = [tidy(name) for name in read_schema(path).names]
    aliases = ", ".join(f"c{j}" for j in range(len(names)))
    source = f"read_parquet($file, hive_partitioning = false) AS t({aliases})"
    arguments = {"file": literal(path)}
    types = database.sql(f"FROM {source} LIMIT 0", params=arguments).types
    texts = {j for j, kind in enumerate(types) if kind.id == "varchar"}
    scan = Scan(lambda _: source, arguments, has_empty_rows=False, odd=texts)
    query = f"SELECT columns(*)::VARCHAR FROM {source} LIMIT {HEAD_ROWS}"
    head = database.sql(query, params=scan.arguments).fetchall()
    row_names = {j for j, name in enumerate(names) if name.startswith("__index_level_")}
    return Layout(names, row_names, 0, True), [list(map(tidy, row)) for row in head], scan


def _gathered(pieces: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    """DuckDB ends a piece with each of its buffers, and short blocks are slow to fit."""
    waiting: list[pa.RecordBatch] = []
    for piece in pieces:
        if waiting and sum(map(len, waiting)) + len(piece) > size:
            yield pa.concat_batches(waiting)
            waiting = []
        waiting.append(piece)
    if waiting:
        yield pa.concat_batches(waiting)


def _bar(task: str, unit: str) -> Any:
    return tqdm(desc=task, unit=unit, unit_scale=True, delay=1, leave=False, disable=None)


@contextmanager
def _in_plain_words() -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise BadInput(
            f"the file's text cannot be decoded ({error}). Name its encoding, "
            "as with --encoding cp1252 or --encoding utf-16."
        ) from error
    except (duckdb.Error, pa.ArrowException, EOFError, OSError, zlib.error) as error:
        # The rest of DuckDB's message is about options of its own.
        cause = re.split(r"\n+\s*(?:Possible|The search space|file =|LINE \d)", str(error))[0]
        lines = cause.removeprefix("Invalid Input Error: ").strip().splitlines()
        shown = [
            printable(line[:200]) for line in (lines if len(lines) < 5 else lines[:3] + lines[-1:])
        ]
        if "Parallel CSV Reader" in cause:
            shown = ["A quoted cell has many lines. Look for stray quotes, or give --trust-quotes."]
        if "unicode" in cause or "state machine" in cause:
            shown.append(
                "If its encoding or its line ends vary, name the encoding with --encoding."
            )
        raise BadInput("\n".join(["the file cannot be read as a table.", *shown])) from error
