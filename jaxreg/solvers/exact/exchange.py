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
from jaxreg.solvers.exact.factor import solve_upper
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.quadratic import Terms
from jaxreg.solvers.solution import Status, judge

MOST_WORK, MOST_NUMBERS = 1e12, 2**23
"""Operations to compress the rows, and the size of what they come to."""
MANY_ROUNDS, BEYOND_HELP = 500, 1e-13
DAMPING = 1e-12
"""A row this small for each standardised feature keeps dependent columns apart."""
EXCHANGES_A_ROW = 20


def can_exchange(data: Dataset) -> bool:
    side = min(data.n_rows, data.n_features)
    return data.size * side <= MOST_WORK and side * data.n_features <= MOST_NUMBERS


def finish_stalled(problem: Problem, alphas: np.ndarray, fit: Fit, tol: float) -> np.ndarray:
    """Improve the stalled fits in place. Returns their places."""
    is_lost = (fit.status == int(Status.STALLED)) | (fit.n_iter >= MANY_ROUNDS)
    stalled = np.flatnonzero(is_lost & (fit.gap > max(tol, BEYOND_HELP)))
    if len(stalled) == 0 or not can_exchange(problem.data):
        return stalled[:0]
    data = problem.data
    rows, targets = compressed_rows(problem) if data.is_tall else problem.centred(data.block())
    with single_threaded_blas, np.errstate(over="ignore", invalid="ignore"):
        for index in stalled:
            terms = problem.terms().scaled(alphas[index])
            objective = functools.partial(_objective, rows, targets[:, 0], terms)
            # Rounding can leave a fit far worse than none.
            start = min(np.clip(0.0, terms.lower, terms.upper), fit.coef[index], key=objective)
            coef, excess = _exchange(rows, targets[:, 0], terms, start)
            gap = ratio(2 * min(excess, objective(coef)), problem.marginals().yy[0], np.inf)
            if gap < fit.gap[index] or objective(coef) < objective(fit.coef[index]):
                fit.coef[index], fit.gap[index] = coef, min(gap, fit.gap[index])
                fit.status[index] = judge(gap, tol, int(Status.STALLED))
    return stalled


def _objective(rows: Array, target: Array, terms: Terms, coef: Array) -> float:
    residual = target - rows @ coef
    return (residual @ residual + terms.l2 @ coef**2) / 2 + terms.l1 @ abs(coef)


def _exchange(rows: Array, target: Array, terms: Terms, start: Array) -> tuple[Array, float]:
    """Minimise `_objective`. Also returns how far above its least rounding may have left it."""
    spread, n_rows = np.linalg.norm(rows, axis=0), len(rows)
    further = np.sqrt(terms.l2) + DAMPING * spread  # The L2 term, as one more row a feature.

    def columns(features: np.ndarray) -> np.ndarray:
        chosen = features == np.arange(len(start))[:, None]
        return np.vstack([rows[:, features], chosen * further[features]]) / spread[features]

    def residual_of(coef: np.ndarray) -> np.ndarray:
        return np.append(target - rows @ coef, -further * coef)

    def left_by_held() -> np.ndarray:
        held = coef.copy()
        held[free] = 0
        return residual_of(held)

    coef, signs = start.copy(), np.sign(start)
    free = np.flatnonzero((coef != 0) & (terms.lower < coef) & (coef < terms.upper) & (spread > 0))
    Q, R = scipy.linalg.qr(columns(free), mode="economic")
    wanted = left_by_held()
    for _ in range(EXCHANGES_A_ROW * n_rows):
        of_l1 = (terms.l1 * signs)[free]
        fitted = wanted @ Q - _solve(R, of_l1 / spread[free], transposed=True)
        step = _solve(R, fitted) / spread[free] - coef[free]
        obstacle = np.where(step > 0, terms.upper[free], terms.lower[free])
        obstacle[(step * of_l1 < 0) & (np.sign(obstacle) * of_l1 < 0)] = 0
        reach = ratio(abs(obstacle - coef[free]), abs(step), np.inf)
        if reach.min(initial=1) < 1:
            coef[free] += reach[place := reach.argmin()] * step
            coef[free[place]], free = obstacle[place], np.delete(free, place)
            Q, R = scipy.linalg.qr_delete(Q, R, place, 1, "col", True, False)
            wanted = left_by_held() if obstacle[place] else wanted
            continue
        coef[free] += step
        # This residual has none of the rounding that large, cancelling coefficients would add.
        residual = wanted - Q @ fitted
        pull = residual[:n_rows] @ rows + further * residual[n_rows:]
        unmet = abs(pull - terms.resistance(coef, pull))
        wants_in = unmet > 8 * epsilon(coef) * np.linalg.norm(wanted) * spread
        wants_in[free] = False
        if not wants_in.any():
            of_rounding = residual_of(coef) - residual
            return coef, of_rounding @ of_rounding / 2 + unmet @ abs(coef)
        # Measured against the L1 weight, this choice takes several times fewer exchanges.
        new = ratio(wants_in * unmet, terms.l1 + DAMPING * spread).argmax()
        Q, R = scipy.linalg.qr_insert(Q, R, columns(new[None]), len(free), "col", 0.0, False, False)
        free, signs[new] = np.append(free, new), np.sign(coef[new] or pull[new])
        wanted = left_by_held() if coef[new] else wanted
    return coef, np.inf


def _solve(upper: np.ndarray, target: np.ndarray, *, transposed: bool = False) -> np.ndarray:
    """LAPACK refuses a system with no unknowns."""
    return solve_upper(upper, target, transposed=transposed) if len(target) else target
