"""Least squares and ridge with more features than rows, worked out in rows × rows.

Ridge is the shortest (u, r) with (A/√l2)·u + r = B, so one least-norm solve serves both.
"""

from dataclasses import replace

import numpy as np

from jaxreg._arrays import Array, epsilon, namespace, ratio, tracing
from jaxreg.solvers.exact.direct import column_noise, rounding_loss, solution_of
from jaxreg.solvers.exact.factor import cholesky, least_norm, pivoted_qr
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.solution import Design, Solution

ONE_CORRECTION_SUFFICES = 1e9
"""Up to this condition number, of the rows' products with each other."""


def solve_wide(problem: Problem, tol: Array) -> Solution:
    xp = namespace()
    A, B = problem.centred(problem.data.block())
    l2 = problem.penalty.weights(A.shape[1])[1].astype(A.dtype)
    is_ridge = xp.any(l2 > 0)
    # An unpenalised feature is the limit of a penalty too small to show.
    l2 = xp.where(l2 > 0, l2, epsilon(A) * problem.marginals().variance)
    unit = xp.where(is_ridge, ratio(1, xp.sqrt(l2)), 1)
    A *= unit[None]
    if not tracing() and (solution := _by_cholesky(problem, A, B, unit, is_ridge, tol)):
        return solution

    noise = column_noise(problem) * unit
    if problem.penalty.l2 is not None:
        A = xp.hstack([A, is_ridge * xp.eye(len(A), dtype=A.dtype)])
        noise = xp.append(noise, xp.full(len(A), 32, A.dtype))
    factor, scaled, row_space = pivoted_qr(A, B, noise)
    scaled = least_norm(row_space, row_space @ scaled, factor.independent)
    coef = unit[:, None] * scaled[: len(unit)]
    solution = solution_of(problem, coef, rounding_loss(problem, factor, coef), tol, "qr")
    return replace(solution, design=Design(factor.independent.sum(), factor.root))


def constant_direction(problem: Problem) -> np.ndarray:
    """The unit vector over the rows that centring leaves empty; zero with no intercept."""
    weights = problem.data.target_rows()[1]
    weights = np.ones(problem.data.n_rows) if weights is None else weights
    return problem.fit_intercept * np.sqrt(weights / len(weights))


def _by_cholesky(
    problem: Problem, A: Array, B: Array, unit: Array, is_ridge: bool, tol: float
) -> Solution | None:
    kernel, empty = A @ A.T + is_ridge * np.eye(len(A)), constant_direction(problem)
    # B has no part in the empty direction, so filling it changes nothing but the condition.
    kernel += np.outer(empty, empty * kernel.diagonal().mean())
    if (factor := cholesky(kernel, ONE_CORRECTION_SUFFICES)) is None:
        return None
    scaled, dual, error = 0.0, 0.0, B
    for _ in range(2):
        step = factor.solve(error)
        scaled, dual = scaled + step.T @ A, dual + step
        error = B - A @ scaled.T - is_ridge * dual
    excess = 0.5 * (error**2).sum(axis=0)  # This is the duality gap.
    solution = solution_of(problem, (unit * scaled).T, excess, tol, "cholesky")
    if not solution.converged.all():
        return None
    rank = max(factor.independent.sum() - problem.fit_intercept, 0)
    return replace(
        solution, design=Design(rank, factor.root - np.outer(factor.root @ empty, empty))
    )
