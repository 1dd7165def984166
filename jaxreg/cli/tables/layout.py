"""Which of a file's first rows is the header, and which columns it names."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from jaxreg.cli.errors import BadInput
from jaxreg.cli.tables.cells import Form

HEAD_ROWS = 100

Row = Sequence[str]


class Layout(NamedTuple):
    names: list[str]
    """One for each cell of a row. A column that the header does not name is `column` + position."""
    unlisted: set[int]
    """The positions of row names and other unnamed columns, which are features only on request."""
    first_row: int
    """Where the data starts."""
    has_header: bool


def find_layout(rows: list[Row], has_header: bool | None) -> Layout:
    """The layout of a file that starts with `rows`. `has_header=None` leaves that to the cells."""
    width = Counter(len(row) for row in reversed(rows) if any(row)).most_common(1)[0][0]
    body = [row for row in rows if len(row) == width and any(row)]
    used = [j for j in range(width) if any(row[j] for row in body)]
    top = next((i for i in range(len(rows)) if _starts_table(rows[i:], width, used)), 0)
    header, below = list(rows[top]), [row for row in rows[top + 1 :] if len(row) == width]
    if has_header is None:
        has_header = len(header) != width or _is_header(header, below)
    if not has_header:
        names = [f"column{j + 1}" for j in range(width)]
        return Layout(names, set(range(width)) - set(used), top, False)

    if len(header) == width - 1:
        # R gives its row names no heading. A separator at the end of each row looks much the same.
        header = ["", *header] if width - 1 in used else [*header, ""]
        if width - 1 in used and not _are_row_names(below):
            raise BadInput(
                f"the header has {width - 1} names for rows of {width} cells, and the first cells "
                "are not row names. Add the missing name, or give the right --separator."
            )
    if len(header) < width or any(header[width:]):
        raise BadInput(
            f"the header has {len(header)} names, but most rows have {width} cells. "
            "If the header is further down, pass over the lines above it with --skip."
        )
    unlisted = {j for j in range(width) if not header[j]}
    names = [name or f"column{j + 1}" for j, name in enumerate(header[:width])]
    return Layout(names, unlisted, top + 1, True)


def _starts_table(rows: list[Row], width: int, used: list[int]) -> bool:
    """A title or a note is text that leaves half of the columns empty, or more."""
    row, n_filled = rows[0], sum(map(bool, rows[0]))
    full = [
        each for each in rows[1:] if len(each) == width and 2 * sum(map(bool, each)) > len(used)
    ]
    if _has_number(row) and not (full and _is_header(full[0], full[1:])):
        return True  # Data with missing cells, in a file without a header.
    if len(row) < width - 1 or not n_filled:
        return False
    if 2 * n_filled > len(used) and not (len(row) < width and _is_header_next(rows, width)):
        return True
    # One name above row names and one column.
    below = [each for each in rows[1:] if len(each) == width and any(each)]
    named_last = width == 2 and bool(row[-1]) and bool(below) and _are_row_names(below)
    return named_last and not _is_header_next(rows, width)


def _is_header_next(rows: list[Row], width: int) -> bool:
    below = [row for row in rows[1:] if len(row) == width and any(row)]
    return len(below) > 1 and not _has_number(below[0]) and _has_number(below[1])


def _is_header(row: Row, below: list[Row]) -> bool:
    """A header has no numbers, or has text above a column of numbers."""
    return not _has_number(row) or any(
        Form.of(cell) is Form.TEXT and _has_number([each[j] for each in below])
        for j, cell in enumerate(row)
    )


def _has_number(cells: Row) -> bool:
    return any(Form.of(cell).is_number for cell in cells)


def _are_row_names(rows: list[Row]) -> bool:
    names = [row[0] for row in rows if any(row)]
    fractions = any(Form.of(name) in (Form.POINT, Form.COMMA) for name in names)
    return len(set(names)) == len(names) and not fractions
