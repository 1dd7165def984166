"""The last resort for L1 terms and bounds: one feature in or out at a time, on a QR factor.

A Gram matrix squares the condition number, which raw polynomial terms cannot afford. It brings a
fit near enough that few exchanges are left.
"""

import functools

import numpy as np
import scipy.linalg

from jaxreg._arrays import Array, epsilon, ratio
from jaxreg.data.dataset import Dataset
from jaxreg.data.threads import single_threaded_blas
from jaxreg.solvers.exact.active_set import Fit
from jaxreg.solvers.exact.direct import compressed_rows
from jaxreg.solvers.exact.factor import LAST_RESORT_WORK, solve_upper
from jaxreg.solvers.problem import DEFAULT_TOL, Problem
from jaxreg.solvers.quadratic import Terms, doubt_of
from jaxreg.solvers.solution import Status, judge

MOST_NUMBERS = 2**23
"""In the rows, once they are compressed."""
MANY_ROUNDS = 500
"""Only rounding keeps a fit going for so long."""
BEYOND_HELP = 1e-13
"""Exchanges would not get below this gap."""
DAMPING = 1e-14
"""A row this small for each standardised feature keeps dependent columns apart."""
LEAST_COMPONENT = 0.003
"""The share of the target that the weakest direction is taken to fit."""
EXCHANGES_A_ROW = 20
CHEAP_TO_CHECK = 2**22
"""Numbers in X, to be read once more for their variances."""


def can_exchange(data: Dataset) -> bool:
    side = min(data.n_rows, data.n_features)
    return data.product_work <= LAST_RESORT_WORK and side * data.n_features <= MOST_NUMBERS


def finish_stalled(problem: Problem, alphas: np.ndarray, fit: Fit, tol: float) -> np.ndarray:
    """Redo in place the fits that rounding has held up. Returns their places."""
    is_certain = tol <= DEFAULT_TOL and not np.count_nonzero(fit.status)
    if is_certain or not can_exchange(problem.data):
        return np.zeros(0, int)
    is_stuck = (fit.status == int(Status.STALLED)) | (fit.n_iter >= MANY_ROUNDS)
    is_stuck &= ~(fit.gap <= max(tol, BEYOND_HELP))
    if tol > DEFAULT_TOL and (problem.data.known or problem.data.size <= CHEAP_TO_CHECK):
        # Where coefficients cancel this much, a gap from the Gram matrix may be too small.
        moments = problem.marginals()
        is_stuck |= doubt_of(fit.coef, moments.variance) > DEFAULT_TOL * moments.yy
    if len(stalled := np.flatnonzero(is_stuck)) == 0:
        return stalled
    data = problem.data
    rows, targets = compressed_rows(problem) if data.is_tall else problem.centred(data.block())
    means = abs(problem.marginals().x_mean)
    with single_threaded_blas:
        for index in stalled:
            terms = problem.terms().scaled(alphas[index])
            objective = functools.partial(_objective, rows, targets[:, 0], terms)
            # Rounding can leave a fit worse than none.
            start = min(terms.clip(0.0), fit.coef[index], key=objective)
            fit.coef[index], excess = _exchange(rows, targets[:, 0], terms, start, means)
            excess = min(objective(fit.coef[index]), excess)
            fit.gap[index] = ratio(2 * excess, problem.marginals().yy[0], np.inf)
            fit.status[index] = judge(fit.gap[index], tol, int(Status.STALLED))
    return stalled


def _objective(rows: Array, target: Array, terms: Terms, coef: Array) -> float:
    residual = target - rows @ coef
    return (residual @ residual + terms.l2 @ coef**2) / 2 + terms.l1 @ abs(coef)


def _exchange(
    rows: Array, target: Array, terms: Terms, start: Array, means: Array
) -> tuple[Array, float]:
    """Minimise `_objective`. Also returns how far above its least rounding may have left it."""
    face, eps = _Face(rows, target, terms, start), epsilon(rows)
    for _ in range(EXCHANGES_A_ROW * len(rows)):
        if (residual := face.descend()) is None:
            continue
        pull = residual[: len(rows)] @ rows + face.further * residual[len(rows) :]
        unmet = abs(pull - terms.resistance(face.coef, pull))
        rounding = eps * (np.linalg.norm(residual) + eps * np.linalg.norm(target))
        wants_in = (unmet > 8 * rounding * face.spread) & (face.spread > 0)
        wants_in[face.free] = False
        if not wants_in.any():
            of_features = _left_by_rounded_features(face, residual, pull, means)
            return face.coef, face.distance_from(residual) + unmet @ abs(face.coef) + of_features
        # Measured against the L1 weight, this choice takes several times fewer exchanges.
        new = ratio(wants_in * unmet, terms.l1 + DAMPING * face.spread).argmax()
        face.release(new, pull[new])
    return face.coef, np.inf


class _Face:
    """Which coefficients are free and with what signs, and the factor of their columns."""

    def __init__(self, rows: Array, target: Array, terms: Terms, start: Array) -> None:
        self.rows, self.target, self.terms = rows, target, terms
        self.coef, self.signs = start.copy(), np.sign(start)
        self.spread = np.linalg.norm(rows, axis=0)
        self.further = np.sqrt(terms.l2) + DAMPING * self.spread
        """The L2 term, as one more row for each feature."""
        is_inside = (start != 0) & (terms.lower < start) & (start < terms.upper)
        self.free = np.flatnonzero(is_inside & (self.spread > 0))
        self.Q, self.R = scipy.linalg.qr(self._columns(self.free), mode="economic")
        # A feature that repeats others is held, or the two would grow to fit their rounding.
        if not (is_new := abs(self.R.diagonal()) > 100 * DAMPING).all():
            self.free = self.free[is_new]
            self.Q, self.R = scipy.linalg.qr(self._columns(self.free), mode="economic")
        self.wanted = self._left_by_held()

    def descend(self) -> np.ndarray | None:
        """Go to the face's optimum and return its residual, or hold what is met on the way."""
        coef, free, terms, Q = self.coef, self.free, self.terms, self.Q
        of_l1, spread = (terms.l1 * self.signs)[free], self.spread[free]
        reachable, given_up = self.wanted @ Q, solve_upper(self.R, of_l1 / spread, transposed=True)
        step = solve_upper(self.R, reachable - given_up) / spread - coef[free]
        obstacle = np.where(step > 0, terms.upper[free], terms.lower[free])
        obstacle[(step * of_l1 < 0) & (np.sign(obstacle) * of_l1 < 0)] = 0
        reach = ratio(abs(obstacle - coef[free]), abs(step), np.inf)
        coef[free] += reach.min(initial=1) * step
        if reach.min(initial=1) < 1:
            self._hold(place := reach.argmin(), obstacle[place])
            return None
        # Projected twice, it has none of the rounding that cancelling coefficients would add.
        residual = self.wanted - Q @ reachable
        return residual + Q @ (given_up - residual @ Q)

    def release(self, new: np.intp, pull: float) -> None:
        column, place = self._columns(np.array([new])), len(self.free)
        self.Q, self.R = scipy.linalg.qr_insert(
            self.Q, self.R, column, place, "col", rcond=0.0, check_finite=False
        )
        self.free, self.signs[new] = np.append(self.free, new), np.sign(self.coef[new] or pull)
        self.wanted = self._left_by_held() if self.coef[new] else self.wanted

    def distance_from(self, residual: np.ndarray) -> float:
        """What rounding the coefficients has cost, given the optimum's residual."""
        return np.sum((self._residual_of(self.coef) - residual) ** 2) / 2

    def _hold(self, place: np.intp, value: float) -> None:
        self.Q, self.R = scipy.linalg.qr_delete(
            self.Q, self.R, place, which="col", overwrite_qr=True, check_finite=False
        )
        self.coef[self.free[place]], self.free = value, np.delete(self.free, place)
        self.wanted = self._left_by_held() if value else self.wanted

    def _columns(self, features: np.ndarray) -> np.ndarray:
        further = (features == np.arange(len(self.coef))[:, None]) * self.further[features]
        return np.vstack([self.rows[:, features], further]) / self.spread[features]

    def _left_by_held(self) -> np.ndarray:
        held = self.coef.copy()
        held[self.free] = 0
        return self._residual_of(held)

    def _residual_of(self, coef: np.ndarray) -> np.ndarray:
        return np.append(self.target - self.rows @ coef, -self.further * coef)


def _left_by_rounded_features(face: _Face, residual: Array, pull: Array, means: Array) -> float:
    """An estimate of what exact features would gain. They were rounded before they were centred."""
    blur = epsilon(residual) * (means + face.spread) * np.linalg.norm(residual)
    shift = blur @ abs(face.coef)
    # To first order the objective shifts, but the optimum only moves along the weakest direction.
    along_weakest = ratio(shift, LEAST_COMPONENT * np.linalg.norm(face.target)) ** 2
    is_unknown = (face.terms.l1 < blur) & (abs(pull) < 8 * blur)
    is_unknown[face.free] = False
    return (
        min(shift, along_weakest) + np.sum((blur[is_unknown] / face.further[is_unknown]) ** 2) / 2
    )
