"""Two stray quotes make one valid cell of all the rows between them. This finds such a cell."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from jaxreg.cli.errors import BadInput
from jaxreg.cli.tables.cells import Form, tidy
from jaxreg.cli.tables.layout import Row


class RowShape(NamedTuple):
    """What a line needs, to pass for a row of the table."""

    separator: str
    width: int
    numeric: list[int]
    """The positions of the columns that start with numbers."""

    @classmethod
    def of(cls, head: list[Row], separator: str, width: int) -> "RowShape":
        numeric = [j for j in range(width) if any(Form.of(row[j]).is_number for row in head)]
        return cls(separator, width, numeric)

    def suspects(self, positions: Sequence[int]) -> str:
        """SQL for a list of a row's cells at these positions, or NULL if none can hold rows."""
        cells = [f"c{j}" for j in positions]
        tests = (
            f"(strlen({c}) >= {self.width} AND (contains({c}, chr(10)) OR contains({c}, chr(13))) "
            f"AND strlen({c}) - strlen(replace({c}, $separator, '')) >= {self.width - 1})"
            for c in cells
        )
        return f"if({' OR '.join(tests)}, [{', '.join(cells)}], NULL)"

    def check(self, cell: str, position: int, place: str) -> None:
        # The rest of the first and of the last row lies outside the quotes.
        padded = self.separator * position + cell + self.separator * (self.width - 1 - position)
        texts = re.split("[\r\n]", padded)
        lines = [line.split(self.separator) for line in texts if line.strip(" ")]
        # Text is usually quoted because it holds separators, so the cell's column may be split.
        rows = [
            line[: position + 1] + line[len(line) - self.width + position + 1 :]
            for line in lines
            if len(line) >= self.width
        ]
        if len(lines) < 2 or 2 * len(rows) < len(lines):
            return
        if others := [j for j in self.numeric if j != position]:
            are_text = [
                Form.of(each) is Form.TEXT for r in rows for j in others if (each := tidy(r[j]))
            ]
            are_rows = 2 * sum(are_text) < len(are_text)
        else:
            are_rows = all(len(line) == self.width for line in lines)
        if are_rows:
            raise BadInput(
                f"{place}: the quoted cell {cell[:60]!r} has {len(lines):,} lines, which look like "
                "rows between two stray quotes. Delete those quotes, or give --trust-quotes if it "
                "is one cell."
            )
