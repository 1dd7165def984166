"""Plain tables for the terminal."""

from collections.abc import Iterable, Sequence
from typing import Any


def table(rows: Iterable[Sequence[Any]]) -> str:
    """Aligned columns: the first to the left, and the others to the right.

    >>> print(table([("term", "value"), ("x", 1 / 3)]))
    term     value
    x     0.333333
    """
    texts = [[_text(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    return "\n".join(
        "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
        for first, *rest in texts
    )


def printable(text: str) -> str:
    """Control characters in a name are spelt out, so that they cannot steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _text(cell: Any) -> str:
    if isinstance(cell, float):
        return f"{cell + 0:.6g}"
    return f"{cell:,}" if isinstance(cell, int) else "" if cell is None else printable(str(cell))
