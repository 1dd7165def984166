"""Least squares and ridge on sparse data that is too large to factorise."""

from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import LinearOperator, lsqr

from jaxreg._arrays import ratio
from jaxreg._progress import progress
from jaxreg.data.columns import Columns
from jaxreg.model import Params
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.solution import Solution, Status, judge

Product = Callable[[np.ndarray], np.ndarray]

MOST_STEPS = 20_000
PRECISION = 1e-13
ALIKE_IF_TALL, ALIKE_IF_WIDE = 4, 100
"""Columns whose spreads are within this factor may share one unit."""


def solve_iteratively(problem: Problem, tol: float, most_steps: int = MOST_STEPS) -> Solution:
    """LSQR, which finds the answer that is shortest in the units that it works in.

    Unlike columns must be standardised. With no penalty, a second solve then shortens the answer.
    """
    (A, B), l2 = problem.columns(), problem.terms().l2
    unit, yy = ratio(1, np.sqrt(A.variance() + l2)), B.variance()
    least = unit.min(initial=np.inf, where=unit > 0)
    are_alike = unit.max() <= least * (ALIKE_IF_TALL if problem.data.is_tall else ALIKE_IF_WIDE)
    if shares_unit := are_alike and (not problem.data.is_tall or not l2.any()):
        unit = np.where(unit > 0, unit.max(), 0)
    coefs, excesses, counts = [], [], []
    for target in B.dense().T:
        coef, steps, condition = _least_squares(A, unit, l2, target, most_steps)
        if not (l2.any() or shares_unit):
            coef, more_steps = _shortest(A, unit, coef, most_steps)
            steps = max(steps, more_steps)
        residual = target - A.combine(coef)
        pull = A.correlate(residual) - l2 * coef
        # LSQR's condition number stands in for the least curvature, where no penalty bounds it.
        excess = pull**2 @ (1 / l2 if l2.all() else (condition * unit) ** 2)
        coefs.append(coef)
        excesses.append(min(excess, residual @ residual + l2 @ coef**2))
        counts.append(steps)
    coef, gap, n_iter = np.array(coefs), ratio(np.array(excesses), yy), np.array(counts)
    failure = np.where(n_iter >= most_steps, int(Status.MAX_ITER), int(Status.STALLED))
    params = Params(coef, B.mean - coef @ A.mean)
    return Solution(params, judge(gap, tol, failure), n_iter, gap, "lsqr")


def _least_squares(
    A: Columns, unit: np.ndarray, l2: np.ndarray, target: np.ndarray, most_steps: int
) -> tuple[np.ndarray, int, float]:
    n_rows, root = len(target), np.sqrt(l2)
    if np.ptp(damping := root * unit) == 0:
        products = lambda x: A.combine(unit * x), lambda r: unit * A.correlate(r)
        scaled, steps, condition = _lsqr(*products, len(l2), target, most_steps, damping[0])
    else:
        products = (
            lambda x: np.append(A.combine(unit * x), damping * x),
            lambda r: unit * A.correlate(r[:n_rows]) + damping * r[n_rows:],
        )
        scaled, steps, condition = _lsqr(*products, len(l2), np.append(target, 0 * l2), most_steps)
    return unit * scaled, steps, condition


def _shortest(
    A: Columns, unit: np.ndarray, coef: np.ndarray, most_steps: int
) -> tuple[np.ndarray, int]:
    """Of all coefficients with the same fit, the shortest is a mix of the rows."""
    n_rows, used = len(A.root), unit > 0
    # Columns that are independent leave no choice, and then any vector is found from its image.
    probe = used * np.sin(np.arange(1.0, len(unit) + 1) ** 2)
    if n_rows >= used.sum():
        found = _least_squares(A, unit, 0 * unit, A.combine(unit * probe), most_steps)[0]
        if np.allclose(ratio(found, unit), probe, rtol=0, atol=1e-7):
            return coef, 0
    mix, steps, _ = _lsqr(A.correlate, A.combine, n_rows, coef, most_steps)
    return A.correlate(mix), steps


def _lsqr(
    times: Product,
    transposed_times: Product,
    n_unknowns: int,
    target: np.ndarray,
    most_steps: int,
    damping: float = 0,
) -> tuple[np.ndarray, int, float]:
    with progress("steps", None) as advance:
        shape = len(target), n_unknowns
        system = LinearOperator(
            shape, lambda x: advance(1) or times(x), transposed_times, dtype=float
        )
        found = lsqr(system, target, damping, PRECISION, PRECISION, 0, most_steps)
    return found[0], found[2], max(found[6], 1)
