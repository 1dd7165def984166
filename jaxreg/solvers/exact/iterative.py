"""Least squares and ridge on sparse data that is slow to factorise.

LSQR finds the answer that is shortest in the units that it works in, and those units also set its
pace. Wide data is usually quickest in the penalty's, and tall data in standardised ones.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, lsqr

from jaxreg._arrays import Array, ratio
from jaxreg._progress import progress
from jaxreg.data.columns import Columns
from jaxreg.data.threads import single_threaded_blas
from jaxreg.model import Params
from jaxreg.solvers.exact.factor import LAST_RESORT_WORK
from jaxreg.solvers.exact.qr import qr_with_pivots
from jaxreg.solvers.problem import DEFAULT_TOL, Problem
from jaxreg.solvers.solution import Solution, Status, judge

Product = Callable[[np.ndarray], np.ndarray]

BUDGETS = (1000, 4000, 20_000)
"""Of steps. Where either choice of units may be the quick one, they take turns at these."""
PRECISION = 1e-13
MOST_TIES, UNSEEN = 16, 1e-8
"""How many are looked for one by one, and a share of a probe that counts as nothing."""
ALIKE = 4
"""Standardising does little for columns whose spreads are within this factor."""
LAST_RESORT_COPY = 2**26
"""The most numbers of a wide X that are made dense if LSQR fails."""
FEWEST_STEPS = 35
"""LSQR hardly ever settles sooner."""


def in_few_steps(problem: Problem, tol: float) -> Solution | None:
    """LSQR, with half of a factor's time for each try. That often suffices."""
    data = problem.data
    (side, length), entries = sorted(data.X.shape), data.X.nnz
    # Rough times, in nanoseconds.
    a_factor = 2 * entries**2 / length + 10 * entries + 15 * side**2 + side**3 / 50
    a_step = 60_000 + 2 * entries + 8 * length
    if (steps := int(a_factor / 2 / a_step / data.n_targets)) < FEWEST_STEPS:
        return None
    solution = _solve(problem, tol, (steps,))
    return solution if solution.converged.all() else None


def by_lsqr(problem: Problem, tol: float) -> Solution | None:
    """`None` if LSQR fails and a dense factor is within reach."""
    solution, data = _solve(problem, tol, BUDGETS), problem.data
    can_factorise = data.product_work <= LAST_RESORT_WORK
    can_factorise &= data.is_tall or data.size <= LAST_RESORT_COPY
    return None if can_factorise and not solution.converged.all() else solution


def _solve(problem: Problem, tol: float, budgets: tuple[int, ...]) -> Solution:
    with single_threaded_blas:  # Its only work is on vectors, where threads just spin.
        A, B = problem.columns()
        system = _System(A, problem.terms().l2)
        answers = [system.solve(target, tol, budgets) for target in B.dense().T]
    coef, gap, n_iter, is_settled = map(np.array, zip(*answers, strict=True))
    # With a weak penalty, a small gap alone says little about the coefficients.
    status = np.where(is_settled, judge(gap, tol, int(Status.STALLED)), int(Status.MAX_ITER))
    return Solution(Params(coef, B.mean - coef @ A.mean), status, n_iter, gap, "lsqr")


class _Answer(NamedTuple):
    coef: np.ndarray
    gap: float
    steps: int
    is_settled: bool
    """Whether LSQR reached its own precision."""


class _Ties(NamedTuple):
    """The changes of the coefficients that change no fitted value."""

    features: np.ndarray
    """Those that take part."""
    directions: np.ndarray | None
    """Orthonormal columns over those features, if those could be found."""


class _System:
    def __init__(self, A: Columns, l2: np.ndarray) -> None:
        self.A, self.l2, variance = A, l2, A.variance
        self.standard_units = ratio(1, np.sqrt(variance + l2))
        self.penalty_units = _penalty_units(np.sqrt(variance), l2, len(A.root))
        self.ties: dict[int, _Ties] = {}
        """What the probes found within each budget, which holds for every target."""

    def solve(self, target: np.ndarray, tol: float, budgets: tuple[int, ...]) -> _Answer:
        zeros = np.zeros_like(self.l2)
        # With every feature penalised the gap is a bound, so a looser tol can end it sooner.
        if tol > DEFAULT_TOL and self.l2.all():
            unit = self.standard_units if self.penalty_units is None else self.penalty_units
            if (found := self._descend(target, zeros, unit, budgets[0], tol**0.5 / 20)).gap <= tol:
                return found._replace(is_settled=True)
        if self.penalty_units is None:
            return self._standardised(target, zeros, budgets[-1], tol)
        tries: list[_Answer] = []
        for budget in budgets:
            tries.append(found := self._descend(target, zeros, self.penalty_units, budget))
            if not (found.is_settled and found.gap <= tol):
                start = found.coef if found.is_settled else zeros
                tries.append(found := self._standardised(target, start, budget, tol))
            if found.is_settled:
                break
        else:
            found = min(tries, key=lambda answer: answer.gap)._replace(is_settled=False)
        return found._replace(steps=sum(answer.steps for answer in tries))

    def _standardised(
        self, target: np.ndarray, start: np.ndarray, budget: int, tol: float
    ) -> _Answer:
        """With no penalty, the step is then shortened as far as the same fit allows."""
        found = self._descend(target, start, self.standard_units, budget)
        if self.l2.any() or not found.is_settled:
            return found
        if budget not in self.ties:
            self.ties[budget] = self._probe(budget)
        (features, directions), steps = self.ties[budget], 0
        if len(features) == 0:
            return found
        coef, step = found.coef.copy(), (found.coef - start)[features]
        if directions is None:
            A = self.A.take(features)
            mix, steps, _ = _lsqr(A.correlate, A.combine, len(target), step, budget)
            coef[features] = start[features] + A.correlate(mix)
        else:
            coef[features] -= directions @ (step @ directions)
        drift = self.A.combine(coef - found.coef)
        gap = (found.gap**0.5 + ratio(drift @ drift, target @ target) ** 0.5) ** 2
        if steps >= budget or gap > max(tol, 4 * found.gap):
            return found._replace(steps=found.steps + steps, is_settled=False)
        return _Answer(coef, gap, found.steps + steps, True)

    def _probe(self, budget: int) -> _Ties:
        """Coefficients are found again from their fitted values, except along the ties."""
        unit, lost = self.standard_units, []
        varies, size = np.flatnonzero(unit), len(unit)
        if len(self.A.root) < len(varies):
            return _Ties(varies, None)
        for probe in np.random.default_rng(0).standard_normal((MOST_TIES + 1, size)) * (unit > 0):
            found = self._descend(self.A.combine(unit * probe), 0 * probe, unit, budget)
            if not found.is_settled:
                return _Ties(varies, None)
            lost.append(probe - ratio(found.coef, unit))
            basis, upper = np.linalg.qr(np.transpose(lost))
            if abs(upper[-1, -1]) <= UNSEEN * size**0.5:  # This probe lost nothing new.
                features = np.flatnonzero(np.linalg.norm(basis[:, :-1], axis=1) > UNSEEN)
                return _Ties(features, _in_units(basis[features, :-1], unit[features]))
        return _Ties(np.flatnonzero(np.linalg.norm(basis, axis=1) > UNSEEN), None)

    def _descend(
        self, target: Array, start: Array, unit: Array, budget: int, precision: float = PRECISION
    ) -> _Answer:
        """LSQR from `start`, where a penalty counts as one further row for each feature."""
        A, n_rows, n_further = self.A, len(target), len(self.l2) if self.l2.any() else 0
        root = np.sqrt(self.l2[:n_further])

        def rows_of(coef: np.ndarray) -> np.ndarray:
            return np.concatenate([A.combine(coef), root * coef[:n_further]])

        def transposed_times(rows: np.ndarray) -> np.ndarray:
            products = A.correlate(rows[:n_rows])
            products[:n_further] += root * rows[n_rows:]
            return unit * products

        residual = np.append(target, np.zeros(n_further)) - (rows_of(start) if start.any() else 0)
        scaled, steps, condition = _lsqr(
            lambda scaled: rows_of(unit * scaled),
            transposed_times,
            len(unit),
            residual,
            budget,
            precision,
        )
        coef = start + unit * scaled
        return _Answer(coef, self._gap(target, coef, condition), steps, steps < budget)

    def _gap(self, target: np.ndarray, coef: np.ndarray, condition: float) -> float:
        residual, l2 = target - self.A.combine(coef), self.l2
        pull = self.A.correlate(residual) - l2 * coef
        # LSQR's condition number stands in for the least curvature, where no penalty bounds it.
        excess = pull**2 @ (1 / l2 if l2.all() else (condition * self.standard_units) ** 2)
        return ratio(min(excess, residual @ residual + l2 @ coef**2), target @ target)


def _in_units(basis: np.ndarray, unit: np.ndarray) -> np.ndarray | None:
    """Standardised ties as orthonormal columns in these units, or `None` if digits would be lost.

    Units can magnify rounding without limit, so ties that share no feature are kept exactly apart.
    """
    if basis.size == 0:
        return basis
    leading = qr_with_pivots(basis.T)[2][: basis.shape[1]]
    apart = np.linalg.solve(basis[leading].T, basis.T)
    ties = apart * (abs(apart) > UNSEEN) * unit
    for index, tie in enumerate(ties):
        length, earlier = np.linalg.norm(tie), ties[:index]
        for _ in range(2):
            tie -= earlier @ tie @ earlier
        if (left := np.linalg.norm(tie)) < UNSEEN**0.5 * length:
            return None
        tie /= left
    return ties.T


def _penalty_units(spread: np.ndarray, l2: np.ndarray, n_rows: int) -> np.ndarray | None:
    """In these, no step strays into directions that the rows leave to the penalty alone."""
    varies = spread > 0
    is_wide = np.count_nonzero(varies) > n_rows
    if not l2.any():
        are_alike = spread.max() <= ALIKE * spread.min(initial=np.inf, where=varies)
        return ratio(varies, spread.max()) if is_wide or are_alike else None
    unit = ratio(1, np.sqrt(l2))
    of_unpenalised = (l2 == 0) * ratio((spread * unit).max(), spread)
    return unit + of_unpenalised if is_wide else None


def _lsqr(
    times: Product,
    transposed_times: Product,
    n_unknowns: int,
    target: np.ndarray,
    budget: int,
    precision: float = PRECISION,
) -> tuple[np.ndarray, int, float]:
    with progress("steps", None) as advance:
        shape = len(target), n_unknowns
        system = LinearOperator(
            shape, lambda x: advance(1) or times(x), transposed_times, dtype=float
        )
        found = lsqr(system, target, 0, precision, precision, 0, budget)
    return found[0], found[2], max(found[6], 1)
