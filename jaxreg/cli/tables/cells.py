"""The rule that decides whether a column holds numbers or categories, and reads its numbers."""

import enum
import math
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field

from jaxreg.cli.errors import BadInput

MISSING = ("", "na", "n/a", "nan", "null")
MOST_CATEGORIES = 1000

_SPACERS = " \u00a0\u202f'’"
_NUMBERS = {
    mark: re.compile(
        rf"[+−-]?((\d+|[1-9]\d{{0,2}}([{other}{_SPACERS}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
        r"([eE][+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_PLAIN = {mark: str.maketrans(f"{mark}−", ".-", other + _SPACERS) for mark, other in (".,", ",.")}
_FULL_WIDTH = {0xFEE0 + ord(letter): letter for letter in "0123456789.+-"}
# As C prints it, and DuckDB reads it: -nan, or nan(ind).
_NAN = re.compile(r"[+-]?nan(\(\w*\))?", re.IGNORECASE | re.ASCII)
_FAILED_FORMULA = re.compile(r"#[A-Z/0]+[!?]|#N/A|###+|Err:\d+|[+-]?(?i:inf|infinity)")
_DRESSED = re.compile(r"[(+−-]?[$€£¥₹]?\s?[+−-]?\d[\d.,\s]*[$€£¥₹%]?[)-]?")
SUMMARY = re.compile(r"(?i)((grand |sub)?totals?( result)?|sum|mean|average|avg|median|overall):?")


def tidy(cell: str | None) -> str:
    return unicodedata.normalize("NFC", cell.strip()) if cell else ""


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING or bool(_NAN.fullmatch(cell))


def marks_totals(cell: str, *, is_alone: bool) -> bool:
    """A word such as "Average" can be a category too, so it counts only in a single row."""
    return bool(SUMMARY.fullmatch(cell)) and (is_alone or "total" in cell.lower())


def number(cell: str, mark: str) -> float | None:
    """The cell's value if `mark` is its decimal mark, or `None` if it is no such number.

    >>> number("1.234,5", ","), number("1,234", "."), number("1,5", ".")
    (1234.5, 1234.0, None)
    """
    if not cell.isascii():
        cell = cell.translate(_FULL_WIDTH)
    if not _NUMBERS[mark].fullmatch(cell):
        return None
    value = float(cell.translate(_PLAIN[mark]))
    return value if math.isfinite(value) else None


class Form(enum.Enum):
    MISSING = enum.auto()
    TEXT = enum.auto()
    FAILED = enum.auto()
    """What a spreadsheet or a program leaves where it could not compute a number."""
    DRESSED = enum.auto()
    """Such as $5, 5% or (5): no number as it stands, and no sign of categories either."""
    WHOLE = enum.auto()
    """The same number with either decimal mark."""
    POINT = enum.auto()
    COMMA = enum.auto()
    LIKELY_POINT = enum.auto()
    """Such as 1.234, which is over a thousand where the decimal mark is a comma."""
    EITHER = enum.auto()
    """Such as 1,234."""

    @classmethod
    def of(cls, cell: str) -> "Form":
        point, comma = number(cell, "."), number(cell, ",")
        if point is None and comma is None:
            if is_missing(cell):
                return cls.MISSING
            if _FAILED_FORMULA.fullmatch(cell):
                return cls.FAILED
            return cls.DRESSED if _DRESSED.fullmatch(cell) else cls.TEXT
        if point is None or comma is None:
            return cls.COMMA if point is None else cls.POINT
        return cls.WHOLE if point == comma else cls.EITHER if "," in cell else cls.LIKELY_POINT

    @property
    def is_number(self) -> bool:
        return self not in (Form.MISSING, *STRAYS)


STRAYS = (Form.TEXT, Form.FAILED, Form.DRESSED)


@dataclass
class Tally:
    """What one column has held so far."""

    name: str
    counts: Counter[Form] = field(default_factory=Counter)
    first: dict[Form, tuple[int, str]] = field(default_factory=dict)
    """The row and the cell in which each form first came."""
    distinct: dict[str, Form] = field(default_factory=dict)
    """Different cells, until there are too many for categories."""
    repeated: set[str] = field(default_factory=set)

    def add(self, cell: str, row: int, count: int = 1) -> None:
        form = self.distinct.get(cell) or Form.of(cell)
        self.counts[form] += count
        self.first.setdefault(form, (row, cell))
        if cell and len(self.distinct) <= MOST_CATEGORIES + len(MISSING):
            if count > 1 or cell in self.distinct:
                self.repeated.add(cell)
            self.distinct[cell] = form

    def holds_text(self) -> bool:
        """Whether most of the cells are text, and most of the different values too."""
        return all(
            2 * counts[Form.TEXT] > counts.total() - counts[Form.MISSING]
            for counts in (self.counts, Counter(self.distinct.values()))
        )

    def categories(self, insisted: bool) -> tuple[str, ...]:
        """The sorted categories. If the user `insisted` on them, `NA` and the like are some."""
        if Form.FAILED in self.counts and not insisted:
            raise self._stray([Form.FAILED], "is an error value")
        levels = [cell for cell in self.distinct if insisted or not is_missing(cell)]
        if len(levels) > MOST_CATEGORIES:
            raise BadInput(
                f"column {self.name!r} has more than the limit of {MOST_CATEGORIES:,} categories, "
                f"such as {levels[0]!r}. Leave it out with --exclude."
            )
        if not insisted and (doubt := self._doubt(levels)):
            raise BadInput(f"column {self.name!r} {doubt}, or use it as it is with --categories.")
        return tuple(sorted(levels))

    def decimal_mark(self, given: str | None, commas_elsewhere: bool, advice: str = "") -> str:
        """The mark with which every cell is a number. There must be exactly one reading."""
        if strays := [form for form in STRAYS if form in self.counts]:
            raise self._stray(strays, "is not a number", advice)
        points, commas = self.counts[Form.POINT], self.counts[Form.COMMA]
        mark = given or ("," if commas > points else ".")
        if (other := Form.COMMA if mark == "." else Form.POINT) in self.counts:
            raise self._stray([other], f"is not a number with the decimal mark {mark!r}")
        doubt = self.first.get(Form.EITHER) or (
            commas_elsewhere and self.first.get(Form.LIKELY_POINT)
        )
        if doubt and not (given or points or commas):
            row, cell = doubt
            raise BadInput(
                f"column {self.name!r} is ambiguous: {cell!r} in row {row} is {number(cell, ',')} "
                f"with a decimal comma, and {number(cell, '.')} with a decimal point. "
                "Say which with --decimal ',' or --decimal '.'."
            )
        return mark

    def _doubt(self, levels: list[str]) -> str | None:
        """Why these texts may not be categories, and a remedy."""
        filled = self.counts.total() - self.counts[Form.MISSING]
        if len(levels) > max(5, filled / 2):
            return (
                f"has {len(levels)} different texts in {filled} rows, such as {levels[0]!r}: it "
                "may hold names, dates or numbers with units. Leave it out with --exclude"
            )
        spellings: dict[str, str] = {}
        for level in levels:
            if marks_totals(level, is_alone=level not in self.repeated):
                return f"holds {level!r}, which may mark a row of totals. Delete that row"
            folded = unicodedata.normalize("NFKC", level).casefold().rstrip(".")
            if (twin := spellings.setdefault(folded, level)) != level:
                return f"holds both {twin!r} and {level!r}. Spell them alike"
        return None

    def _stray(self, forms: list[Form], fault: str, advice: str = "") -> BadInput:
        row, cell = min(self.first[form] for form in forms)
        others = sum(self.counts[form] for form in forms) - 1
        more = f", and there are {others:,} more like it" if others else ""
        return BadInput(
            f"column {self.name!r}, row {row}: {cell[:60]!r} {fault}{more}. "
            f"Correct the cell, or empty it to mark it as missing.{advice}"
        )
