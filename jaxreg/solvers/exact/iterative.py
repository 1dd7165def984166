"""Least squares and ridge on sparse data that is slow to factorise."""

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
ALIKE = 4
"""Standardising does little for columns whose spreads are within this factor."""


def solve_iteratively(problem: Problem, tol: float, most_steps: int = MOST_STEPS) -> Solution:
    """LSQR, which finds the answer that is shortest in the units that it works in.

    The penalty's units come first where they suit. Standardised columns then fit what is left.
    """
    (A, B), l2 = problem.columns(), problem.terms().l2
    variance, yy = A.variance(), B.variance()
    standard = ratio(1, np.sqrt(variance + l2))
    units = [*_penalty_units(np.sqrt(variance), l2, len(A.root)), standard]
    coef = np.zeros((len(yy), len(l2)))
    gap, n_iter = np.zeros(len(yy)), np.zeros(len(yy), int)
    for index, residual in enumerate(targets := B.dense().T):
        for unit in units:
            step, steps, condition = _least_squares(A, unit, l2, residual, coef[index], most_steps)
            if unit is standard and not l2.any():
                step, more_steps = _shortest(A, unit, step, most_steps)
                steps = max(steps, more_steps)
            coef[index] += step
            n_iter[index] += steps
            residual = targets[index] - A.combine(coef[index])
            pull = A.correlate(residual) - l2 * coef[index]
            # LSQR's condition number stands in for the least curvature, if no penalty bounds it.
            excess = pull**2 @ (1 / l2 if l2.all() else (condition * standard) ** 2)
            gap[index] = ratio(min(excess, residual @ residual + l2 @ coef[index] ** 2), yy[index])
            if gap[index] <= tol or steps >= most_steps:
                break
    failure = np.where(n_iter >= most_steps, int(Status.MAX_ITER), int(Status.STALLED))
    params = Params(coef, B.mean - coef @ A.mean)
    return Solution(params, judge(gap, tol, failure), n_iter, gap, "lsqr")


def _penalty_units(spread: np.ndarray, l2: np.ndarray, n_rows: int) -> list[np.ndarray]:
    """In these, no step strays into directions that wide data leaves to the penalty alone."""
    varies = spread > 0
    is_wide = np.count_nonzero(varies) > n_rows
    if not l2.any():
        are_alike = spread.max() <= ALIKE * spread.min(initial=np.inf, where=varies)
        return [ratio(varies, spread.max())] if is_wide or are_alike else []
    unit = ratio(1, np.sqrt(l2))
    of_unpenalised = (l2 == 0) * ratio((spread * unit).max(), spread)
    return [unit + of_unpenalised] if is_wide else []


def _least_squares(
    A: Columns,
    unit: np.ndarray,
    l2: np.ndarray,
    residual: np.ndarray,
    start: np.ndarray,
    most_steps: int,
) -> tuple[np.ndarray, int, float]:
    """The step from `start` to the optimum. The penalty counts as further rows."""
    n_rows, held = len(residual), slice(None if l2.any() else 0)
    root = np.sqrt(l2)[held]

    def transposed_times(rows: np.ndarray) -> np.ndarray:
        products = A.correlate(rows[:n_rows])
        products[held] += root * rows[n_rows:]
        return unit * products

    def times(scaled: np.ndarray) -> np.ndarray:
        coef = unit * scaled
        return np.concatenate([A.combine(coef), root * coef[held]])

    target = np.append(residual, -root * start[held])
    scaled, steps, condition = _lsqr(times, transposed_times, len(unit), target, most_steps)
    return unit * scaled, steps, condition


def _shortest(
    A: Columns, unit: np.ndarray, coef: np.ndarray, most_steps: int
) -> tuple[np.ndarray, int]:
    """Of all coefficients with the same fit, the shortest is a mix of the rows."""
    n_rows, used, zeros = len(A.root), unit > 0, np.zeros_like(unit)
    # Columns that are independent leave no choice, and then any vector is found from its image.
    probe = used * np.sin(np.arange(1.0, len(unit) + 1) ** 2)
    if n_rows >= used.sum():
        found = _least_squares(A, unit, zeros, A.combine(unit * probe), zeros, most_steps)[0]
        if np.allclose(ratio(found, unit), probe, rtol=0, atol=1e-7):
            return coef, 0
    mix, steps, _ = _lsqr(A.correlate, A.combine, n_rows, coef, most_steps)
    return A.correlate(mix), steps


def _lsqr(
    times: Product, transposed_times: Product, n_unknowns: int, target: np.ndarray, most_steps: int
) -> tuple[np.ndarray, int, float]:
    with progress("steps", None) as advance:
        shape = len(target), n_unknowns
        system = LinearOperator(
            shape, lambda x: advance(1) or times(x), transposed_times, dtype=float
        )
        found = lsqr(system, target, 0, PRECISION, PRECISION, 0, most_steps)
    return found[0], found[2], max(found[6], 1)
