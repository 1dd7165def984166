"""Least squares and ridge with more features than rows, worked out in rows × rows.

Ridge is the shortest (u, r) with (A/√l2)·u + r = B, so one least-norm solve serves both.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jaxreg._arrays import Array, epsilon, namespace, ratio, tracing
from jaxreg.data.columns import less_outer
from jaxreg.data.dataset import FEW_SPARSE_FEATURES, Dataset
from jaxreg.model import Params
from jaxreg.solvers.exact.direct import column_noise, rounding_loss, solution_of
from jaxreg.solvers.exact.factor import cholesky, least_norm, pivoted_qr
from jaxreg.solvers.exact.iterative import by_lsqr, in_few_steps
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.solution import Design, Solution, Status, judge

ONE_CORRECTION_SUFFICES = 1e9
"""Up to this condition number, of the rows' products with each other."""


def has_kernel(data: Dataset) -> bool:
    """Whether a rows × rows matrix is worth making."""
    return not data.is_sparse or data.n_rows <= FEW_SPARSE_FEATURES


def solve_wide(problem: Problem, tol: Array) -> Solution:
    xp, data = namespace(), problem.data
    for route in _quicker_routes(data):
        if solution := route(problem, tol):
            return solution
    A, B = problem.centred(data.block())
    l2 = problem.terms().l2.astype(A.dtype)
    is_ridge = xp.any(l2 > 0)
    # An unpenalised feature is the limit of a penalty too small to show.
    l2 = xp.where(l2 > 0, l2, epsilon(A) * problem.marginals().variance)
    unit = xp.where(is_ridge, ratio(1, xp.sqrt(l2)), 1)
    A *= unit[None]
    noise = column_noise(problem) * unit
    if problem.penalty.l2 is not None:
        # A weak penalty would let rounding fit what dependent rows disagree on, so that goes first.
        factor, fit, _ = pivoted_qr(A, B, noise)
        A = factor.root * factor.independent[:, None]
        B = A @ fit
        A = xp.hstack([A, is_ridge * xp.eye(len(A), dtype=A.dtype)])
        noise = xp.append(noise, xp.full(len(A), 32, A.dtype))
    factor, scaled, row_space = pivoted_qr(A, B, noise)
    scaled = least_norm(row_space, row_space @ scaled, factor.independent)
    coef = unit[:, None] * scaled[: len(unit)]
    solution = solution_of(problem, coef, rounding_loss(problem, factor, coef), tol, "qr")
    return replace(solution, design=Design(factor.independent.sum(), factor.root))


def _quicker_routes(data: Dataset) -> list[Callable[[Problem, float], Solution | None]]:
    """What to try before QR, in order."""
    if not data.is_sparse:
        return [] if tracing() else [_by_cholesky]
    return [in_few_steps, _by_cholesky, by_lsqr] if has_kernel(data) else [by_lsqr]


def _by_cholesky(problem: Problem, tol: float) -> Solution | None:
    l2 = problem.terms().l2
    if (is_ridge := l2.any()) and not l2.all():
        return None
    A, B = problem.columns()
    inverse = 1 / l2 if is_ridge else np.ones_like(l2)
    kernel = A.kernel(np.sqrt(inverse))
    # Centring leaves one direction empty. B has no part in it, so filling it changes no answer.
    empty = problem.fit_intercept * A.root
    kernel = less_outer(kernel, empty, empty * -(kernel.trace() / len(kernel) + is_ridge))
    if (factor := cholesky(kernel, ONE_CORRECTION_SUFFICES, float(is_ridge))) is None:
        return None
    coef, dual, targets = 0.0, 0.0, B.dense().T
    error = targets
    for _ in range(2):
        step = factor.solve(error.T).T
        coef, dual = coef + inverse * A.correlate(step), dual + step
        error = targets - A.combine(coef) - is_ridge * dual
    gap = ratio((error**2).sum(axis=1), B.variance)  # This is the duality gap.
    if np.any(gap > tol):
        return None
    design = None
    if not is_ridge:
        rank = max(factor.independent.sum() - problem.fit_intercept, 0)
        design = Design(rank, less_outer(root := factor.root, root @ empty, empty))
    params, status = Params(coef, B.mean - coef @ A.mean), judge(gap, tol, int(Status.STALLED))
    return Solution(params, status, np.ones(len(gap), int), gap, "cholesky", design=design)
