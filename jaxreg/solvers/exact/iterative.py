"""Least squares and ridge on sparse data that is too large to factorise."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, lsqr

from jaxreg._arrays import ratio
from jaxreg._progress import progress
from jaxreg.data.columns import Columns
from jaxreg.model import Params
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.solution import Solution, Status, judge

MOST_STEPS = 20_000
PRECISION = 1e-13


def solve_iteratively(problem: Problem, tol: float) -> Solution:
    """LSQR on standardised columns. With no penalty, a second solve finds the shortest answer."""
    (A, B), l2 = problem.columns(), problem.terms().l2
    unit, yy = ratio(1, np.sqrt(A.variance() + l2)), B.variance()
    coefs, excesses, counts = [], [], []
    for target in B.dense().T:
        coef, steps, condition = _least_squares(A, unit, l2, target)
        if not l2.any():
            coef = _shortest(A, unit, coef)
        residual = target - A.combine(coef)
        pull = A.correlate(residual) - l2 * coef
        # LSQR's condition number stands in for the least curvature, where no penalty bounds it.
        excess = pull**2 @ (1 / l2 if l2.all() else (condition * unit) ** 2)
        coefs.append(coef)
        excesses.append(min(excess, residual @ residual + l2 @ coef**2))
        counts.append(steps)
    coef, gap, n_iter = np.array(coefs), ratio(np.array(excesses), yy), np.array(counts)
    failure = np.where(n_iter >= MOST_STEPS, int(Status.MAX_ITER), int(Status.STALLED))
    params = Params(coef, B.mean - coef @ A.mean)
    return Solution(params, judge(gap, tol, failure), n_iter, gap, "lsqr")


def _least_squares(
    A: Columns, unit: np.ndarray, l2: np.ndarray, target: np.ndarray
) -> tuple[np.ndarray, int, float]:
    n_rows, root = len(target), np.sqrt(l2)
    system = LinearOperator(
        (n_rows + len(l2), len(l2)),
        lambda x: np.append(A.combine(unit * x), root * unit * x),
        lambda r: unit * (A.correlate(r[:n_rows]) + root * r[n_rows:]),
        dtype=float,
    )
    scaled, steps, condition = _lsqr(system, np.append(target, 0 * l2))
    return unit * scaled, steps, condition


def _shortest(A: Columns, unit: np.ndarray, coef: np.ndarray) -> np.ndarray:
    """Of all coefficients with the same fit, the shortest is a mix of the rows."""
    n_rows, used = len(A.root), unit > 0
    # Columns that are independent leave no choice, and then any vector is found from its image.
    probe = used * np.sin(np.arange(1.0, len(unit) + 1) ** 2)
    if n_rows >= used.sum():
        found = _least_squares(A, unit, 0 * unit, A.combine(unit * probe))[0]
        if np.allclose(ratio(found, unit), probe, rtol=0, atol=1e-7):
            return coef
    rows = LinearOperator((len(unit), n_rows), A.correlate, A.combine, dtype=float)
    return A.correlate(_lsqr(rows, coef)[0])


def _lsqr(system: LinearOperator, target: np.ndarray) -> tuple[np.ndarray, int, float]:
    with progress("steps", None) as advance:
        counted = LinearOperator(
            system.shape, lambda x: advance(1) or system.matvec(x), system.rmatvec, dtype=float
        )
        found = lsqr(counted, target, 0, PRECISION, PRECISION, 0, MOST_STEPS)
    return found[0], found[2], max(found[6], 1)
