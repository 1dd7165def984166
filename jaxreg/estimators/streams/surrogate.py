"""A summary as a data set, so that the solvers need no second form for streams."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from jaxreg._arrays import Array, ratio
from jaxreg.data.dataset import Block, Dataset
from jaxreg.data.moments import Moments
from jaxreg.data.polynomial import Expansion
from jaxreg.estimators.streams.summary import RowSummary
from jaxreg.solvers.descent.base import Descent
from jaxreg.solvers.problem import Solver

Result = TypeVar("Result")

ALL = slice(None)


@dataclass(frozen=True, eq=False, kw_only=True)
class Surrogate(Dataset):
    """A few weighted rows, already expanded, on which every model has the stream's squared loss."""

    summary: RowSummary
    """In the basis that suits it, whichever `expansion` the rows here are in."""
    in_expansion: RowSummary

    @classmethod
    def of(cls, summary: RowSummary, expansion: Expansion | None = None) -> "Surrogate":
        """In plain powers, unless `expansion` is another basis."""
        expansion = expansion or Expansion(summary.basis.degree)
        summary = summary._replace(root=summary.root.triangular())
        in_expansion = summary.rebased(expansion)
        known = {"variances": _moments(in_expansion, matrix=False)}
        rows = _stand_ins(in_expansion)
        return cls(*rows, expansion, known=known, summary=summary, in_expansion=in_expansion)

    def __post_init__(self) -> None:
        n_rows, n_features = int(self.summary.n_rows), self.summary.root.n_features
        vars(self).update(n_rows=n_rows, n_features=n_features, n_targets=self.Y.shape[1])

    @property
    def total_weight(self) -> Array:
        return self.summary.weight

    @property
    def on_accelerator(self) -> bool:
        return False

    @property
    def is_flat(self) -> bool:
        return False

    @property
    def has_moments(self) -> bool:
        return self.suits_moments or "matrix" in self.known

    def moments(self) -> Moments:
        if "matrix" not in self.known:
            self.known["matrix"] = _moments(self.in_expansion, matrix=True)
        return self.known["matrix"]

    def as_rows(self) -> Dataset:
        return Dataset(*self.block(), known=self.known)

    def flattened(self) -> Dataset:
        return self.as_rows()

    def targets(self, chosen: slice) -> "Surrogate":
        return Surrogate.of(self.summary.cut(ALL, chosen), self.expansion)

    def with_features(self, features: np.ndarray) -> "Surrogate":
        return Surrogate.of(self.in_expansion.cut(features, ALL)._replace(basis=Expansion()))

    def in_basis(self, expansion: Expansion) -> "Surrogate":
        if expansion.degree == self.expansion.degree:
            return Surrogate.of(self.summary, expansion)
        # The raw columns are the first plain terms.
        return Surrogate.of(self.summary).with_features(np.arange(len(self.summary.columns()[0])))

    def block(self, start: int = 0, stop: int | None = None) -> Block:
        assert self.weights is not None
        return Block(self.X[start:stop], self.Y[start:stop], self.weights[start:stop])

    def map_blocks(
        self,
        work: Callable[[Block], Result],
        combine: Callable[[Result, Result], Result],
        description: str,
        least_rows: int = 1,
    ) -> Result:
        return work(self.block())


def for_solver(data: Dataset, solver: Solver) -> Dataset:
    """A descent reads X itself, and must not expand a surrogate's rows a second time."""
    return data.as_rows() if isinstance(solver, Descent) else data


def _moments(summary: RowSummary, *, matrix: bool) -> Moments:
    size, rows = summary.root.n_features, summary.root.rows / np.sqrt(summary.weight)
    A, means, variances = rows[:, :size], summary.means, summary.root.squares / summary.weight
    xx, xy = A.T @ A if matrix else variances[:size], A.T @ rows[:, size:]
    return Moments(summary.weight, means[:size], means[size:], xx, xy, variances[size:])


def _stand_ins(summary: RowSummary) -> Block:
    """One row at the means, and a pair on either side of it for each row of the root.

    The pairs lie far out and weigh little, so that adding large means rounds away no digits.
    """
    root, means, size = summary.root, summary.means, summary.root.n_features
    rest = np.append(np.zeros(size), np.sqrt(root.unexplained))
    rows = np.vstack([root.rows, rest]) / np.sqrt(summary.weight)
    spread = np.sqrt(root.squares / summary.weight)
    if not np.isfinite(spread.sum() + means.sum()):
        raise ValueError("X or y is too large: its squares overflow float64. Rescale it")
    reach = max(2 * len(rows) ** 0.5, min(ratio(np.abs(means), spread).max(), 2.0**53))
    points = means + reach * np.vstack([0 * rest, rows, -rows])
    shares = np.append(1 - len(rows) / reach**2, np.full(2 * len(rows), 0.5 / reach**2))
    return Block(points[:, :size], points[:, size:], summary.weight * shares)
