"""Follow the lasso down, kink by kink. Between two kinks, everything is linear in the L1 weight.

At each kink one feature enters or leaves, which sweeps the Hessian on that feature. A sweep is a
change of rank one, so only the changes are kept, and a kink costs one product with them.
"""

import bisect
import math

import numpy as np
from scipy.linalg.blas import daxpy, dtrsm
from scipy.linalg.lapack import dpotrf

from jaxreg._arrays import Array, is_all
from jaxreg.solvers.exact.active_set import Fit
from jaxreg.solvers.exact.hessians import Factored, Implicit
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.quadratic import Quadratic, Terms, lasso_gap

DEPENDENT = 1e-11
"""A feature stays out if those in use explain all but this share of its variance."""
MOST_SWEPT = 2**21
"""In numbers. A kink reads them all, so past this many, whole matrix products are quicker."""


def has_straight_path(problem: Problem, last_alpha: float, *, holds_l2: bool = False) -> bool:
    """An L2 term bends it, unless that is held as it is at a single alpha."""
    l1, l2 = problem.penalty.l1, problem.penalty.l2
    is_plain = problem.bounds is None and (holds_l2 or l2 is None or not np.count_nonzero(l2))
    return bool(is_plain and last_alpha > 0 and l1 is not None and is_all(np.asarray(l1)))


@np.errstate(all="ignore")
def follow(
    quadratic: Quadratic, terms: Terms, alphas: np.ndarray, start: Array | None, n_rows: int
) -> Fit:
    """Fits at falling alphas, from zero or an earlier optimum. Heed the gaps: rounding adds up."""
    ridge = alphas[0] * terms.l2
    tableau = _Tableau(quadratic, terms.l1, ridge, start, n_rows)
    rising, waiting = alphas.tolist()[::-1], len(alphas)
    states = np.empty((3, len(alphas), len(ridge)))
    while waiting:
        feature, kink = tableau.next_kink()
        kink = 0 if tableau.count == len(tableau.sweeps) else kink
        if rising[waiting - 1] >= kink:
            first, waiting = len(alphas) - waiting, bisect.bisect_left(rising, kink, 0, waiting)
            states[:, first : len(alphas) - waiting] = tableau.state[:, None]
        if waiting:
            tableau.sweep(feature)
    level, slope, signs = states
    scaled = level - alphas[:, None] * slope
    coefs = np.where(scaled * signs > 0, scaled / (tableau.variance + ridge), 0)
    gaps = lasso_gap(coefs, quadratic, alphas[:, None] * terms.l1, ridge, tableau.variance)
    return Fit.presumed(coefs, gaps)


class _Tableau:
    """level − alpha·slope is a feature's correlation or, in use, its coefficient × curvature."""

    def __init__(
        self,
        quadratic: Quadratic,
        l1: np.ndarray,
        ridge: np.ndarray,
        start: Array | None,
        n_rows: int,
    ) -> None:
        assert isinstance(quadratic.hessian, Factored | Implicit)
        self.hessian, self.l1, self.ridge, size = quadratic.hessian, l1, ridge, len(l1)
        self.variance, self.limits = self.hessian.diagonal(), l1.copy()
        self.level, self.slope, self.signs = self.state = np.zeros((3, size))
        self.level += quadratic.xy
        used = np.zeros(0, int) if start is None else start.nonzero()[0]
        room = len(used) + min(3 * min(n_rows, size) + 8, MOST_SWEPT // size)
        self.sweeps, self.pivots, self.count = np.empty((room, size)), np.ones(room), len(used)
        if start is not None and len(used):
            self._sweep_all(used, np.sign(start[used]))

    def next_kink(self) -> tuple[int, float]:
        level = self.level
        kinks = level / (self.slope + np.copysign(self.limits, level))
        kinks[level * self.signs > 0.0] = 0
        return (feature := kinks.argmax()), kinks.item(feature)

    def sweep(self, j: int) -> None:
        """Let a feature enter or leave."""
        count, level, slope = self.count, self.level, self.slope
        earlier, self.count = self.sweeps[:count], count + 1
        change = (earlier[:, j] / self.pivots[:count]).dot(earlier)
        column = np.subtract(self.hessian.row(j), change, self.sweeps[count])
        l1, l2, sign = self.l1.item(j), self.ridge.item(j), self.signs.item(j)
        pivot, curvature = column.item(j) + l2, self.variance.item(j) + l2
        if sign and (pivot := pivot - 2 * curvature):
            column[j], self.signs[j], self.limits[j] = pivot + curvature, 0, l1
        elif pivot > DEPENDENT * curvature:
            column[j], self.limits[j] = pivot - curvature, 0
            self.signs[j] = side = math.copysign(1, level.item(j))
            slope[j] += side * l1
        else:
            self.limits[j], column[:] = np.inf, 0
            return
        self.pivots[count] = pivot
        daxpy(column, level, len(level), -level.item(j) / pivot)
        daxpy(column, slope, len(level), -slope.item(j) / pivot)
        if sign:
            slope[j] -= sign * l1

    def _sweep_all(self, used: np.ndarray, signs: np.ndarray) -> None:
        """Let these features enter together, by one Cholesky factor."""
        assert isinstance(self.hessian, Factored)
        rows, places = self.sweeps[: len(used)], np.arange(len(used))
        rows[:] = self.hessian.matrix[used]
        rows[places, used] += self.ridge[used]
        lower = dpotrf(rows.take(used, axis=1).T, lower=True, overwrite_a=True)[0]
        rows[places, used] = 0
        self.signs[used], self.slope[used], self.limits[used] = signs, signs * self.l1[used], 0
        moves = dtrsm(1.0, lower, self.state[:2, used].T, lower=True)
        dtrsm(1.0, lower, rows.T, side=1, lower=True, trans_a=True, overwrite_b=True)
        self.state[:2] -= moves.T.dot(rows)
