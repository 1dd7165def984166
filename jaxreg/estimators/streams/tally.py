"""An exact stream's state: one summary for each fold, with the rows dealt to the folds in turn."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxreg._arrays import Array
from jaxreg.data.dataset import Dataset
from jaxreg.data.moments import Moments
from jaxreg.data.polynomial import Expansion
from jaxreg.estimators.streams.summary import RowSummary, merged, significant_spectrum
from jaxreg.estimators.streams.surrogate import Surrogate
from jaxreg.losses import Loss, constant_curvature
from jaxreg.selection.folds import Fold
from jaxreg.solvers.descent.base import Descent
from jaxreg.solvers.descent.methods import BGD
from jaxreg.solvers.problem import Solver
from jaxreg.solvers.solution import Solution

PIECE = 2**25
"""Numbers dealt at a time. Each fold reads them, and a file's pages must still be in memory."""
CARRIED_CONDITION = 1e7
"""Up to here, a Gram matrix holds eight digits of the coefficients."""


class Tally(NamedTuple):
    cells: tuple[RowSummary, ...]

    @classmethod
    def empty(cls, like: Dataset, n_cells: int) -> "Tally":
        return cls((RowSummary.empty(like),) * n_cells)

    def plus(self, data: Dataset, first_row: int) -> "Tally":
        """Row i of the stream joins cell i mod the number of cells, however it is chunked."""
        cells, count = list(self.cells), len(self.cells)
        step = data.n_rows if count == 1 else count * max(PIECE // count // data.X.shape[1], 4096)
        try:
            for start in range(0, data.n_rows, step):
                for row in range(start, min(start + count, data.n_rows)):
                    part = data if count == 1 else _rows(data, slice(row, start + step, count))
                    if part.total_weight == 0:
                        part.check_values()
                        continue
                    cell = (first_row + row) % count
                    cells[cell] = cells[cell].merge(RowSummary.of(part))
                    if not np.isfinite(cells[cell].root.squares.sum()):
                        data.refuse_values()
        except ValueError:
            data.marginals()  # This says where a bad value lies in the whole chunk.
            raise
        return Tally(tuple(cells))


class Totals(NamedTuple):
    """The moments that a `fit` found anyway. They become a `Tally` only if it is carried on."""

    moments: tuple[Moments, ...]
    n_rows: tuple[int, ...]
    basis: Expansion
    rank: Array | None
    """Of the features, if the solver read the rows again for digits that the moments lack."""

    @classmethod
    def of(cls, cells: Sequence[Dataset], solution: Solution) -> "Totals | None":
        design, rank = solution.design, None
        if solution.solver == "lsqr" or (solution.history is not None and solution.solver != "bgd"):
            return None
        if design is not None and design.condition > CARRIED_CONDITION:
            rank = design.rank
        if design is not None and design.source is not None and len(cells) == 1:
            return cls((design.source[1],), (cells[0].n_rows,), design.source[0], rank)
        if not (cells and all(cell.has_moments for cell in cells)):
            return None
        moments, n_rows = zip(*((cell.moments(), cell.n_rows) for cell in cells), strict=True)
        return cls(moments, n_rows, cells[0].expansion, rank)

    def tally(self, n_columns: int) -> Tally:
        basis = self.basis
        if basis.degree > 1 and basis.origin is None:
            basis = Expansion(basis.degree, np.zeros(n_columns), np.ones(n_columns))
        pairs = zip(self.moments, self.n_rows, strict=True)
        return Tally(tuple(RowSummary.of_moments(*pair, basis) for pair in pairs))

    @property
    def has_enough_digits(self) -> bool:
        if self.rank is None:
            return True
        values = significant_spectrum(functools.reduce(Moments.merge, self.moments).xx)[0]
        is_harmless = np.all(values[-1:] <= CARRIED_CONDITION * values[:1])
        return bool(len(values) == self.rank and is_harmless)


def check_moments_suffice(solver: Solver, loss: Loss, remedy: str) -> None:
    obstacle = None
    if not constant_curvature(loss):
        obstacle = "with a loss that is not squared"
    elif isinstance(solver, BGD):
        if solver.moments is False or callable(solver.gradient):
            obstacle = "with moments=False or a gradient of your own"
    elif isinstance(solver, Descent):
        obstacle = "here"
    if obstacle:
        raise ValueError(
            f"{type(solver).__name__} {obstacle} needs many passes over the rows, and a stream "
            f"gives one. {remedy}, or call fit, which takes a memory-mapped X"
        )


def folds_of(cells: Sequence[RowSummary]) -> Iterator[Fold]:
    """Each cell that has rows, against the rest. A lone one has to judge its own fit."""
    cells = [cell for cell in cells if cell.weight > 0]
    for index, test in enumerate(cells):
        train = merged([*cells[:index], *cells[index + 1 :]] or cells)
        yield Fold(Surrogate.of(train), Surrogate.of(test))


def _rows(data: Dataset, rows: slice) -> Dataset:
    weights = None if data.weights is None else data.weights[rows]
    return replace(data, X=data.X[rows], Y=data.Y[rows], weights=weights, known={})
