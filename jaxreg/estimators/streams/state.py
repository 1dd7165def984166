"""All that an estimator needs to carry on with more rows."""

from typing import NamedTuple

from jaxreg.data.moments import Moments
from jaxreg.data.polynomial import Expansion
from jaxreg.estimators.streams.descent import Progress
from jaxreg.estimators.streams.summary import Root, RowSummary
from jaxreg.estimators.streams.tally import Tally, Totals
from jaxreg.model import Params
from jaxreg.solvers.descent.online import Walk


class Stream(NamedTuple):
    learned: Tally | Totals | Progress
    n_rows: int
    n_targets: int
    degree: int
    is_column: bool
    """Whether y is a matrix of one column."""
    is_float32: bool

    @property
    def has_weight(self) -> bool:
        if isinstance(self.learned, Tally):
            return any(cell.weight > 0 for cell in self.learned.cells)
        return isinstance(self.learned, Totals) or self.learned.seen is not None


STATE_TYPES = (Stream, Tally, Totals, Progress, Walk, RowSummary, Root, Moments, Expansion, Params)
"""A `Stream` is built of these, and of tuples, arrays, numbers, text and `None`."""
