"""Least squares and ridge by factorisation, with the minimum-norm answer where there are many."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxreg._arrays import Array, epsilon, namespace, ratio, tracing
from jaxreg.data.dataset import Block
from jaxreg.data.polynomial import Expansion
from jaxreg.model import Params
from jaxreg.solvers.exact.extended import Pair, power_of_two, product, split
from jaxreg.solvers.exact.factor import Factor, cholesky, least_norm, pivoted_qr
from jaxreg.solvers.exact.refinement import refine
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.solution import CentredPolynomial, Solution, Status, judge

REFINABLE_CONDITION = 1e11
"""Up to here, a Cholesky factor of the Gram matrix is good enough to refine with."""
HARMLESS_CONDITION = 1e5
"""Up to here, it gives 11 digits of the largest standardised coefficient unaided."""
CHEAP_TO_REFINE = 2**20


class Factorised(NamedTuple):
    """A tall problem's factor and first answer, in the basis that `problem` is expanded in."""

    problem: Problem
    factor: Factor
    coef: Array
    ridge_root: Array | None
    """The penalty is ½‖ridge_root·coef‖²."""
    row_space: Array | None = None
    """Known after QR: coefficients that agree on its rows fit equally well."""


def solve_direct(problem: Problem, tol: Array) -> Solution:
    if not problem.data.is_tall:
        return _solve_wide(problem, tol)
    if tracing():
        problem, factor, coef, _, row_space = _by_qr(problem)
        coef = least_norm(row_space, row_space @ coef, factor.independent)
        return _solution(problem, coef, _rounding_loss(problem, factor, coef), tol, "qr", factor)

    found = factorise(problem)
    solution, drop, passes = _polish(found)
    expansion = found.problem.data.expansion
    plain = solution.rounded() if expansion.origin is None else _to_plain(expansion, solution)
    coef = plain[1:]
    if found.row_space is not None and not found.factor.independent.all():
        rows = found.row_space
        target = rows @ solution.rounded()[1:]
        rows = rows if expansion.origin is None else rows @ expansion.from_plain()[1:, 1:]
        coef = least_norm(rows, target, found.factor.independent)
    intercept = plain[0] if coef.base is plain else problem.intercept(coef.T)
    name = "cholesky" if found.row_space is None else "qr"
    result = _solution(found.problem, coef, drop, tol, name, found.factor, intercept, 1 + passes)
    if expansion.origin is None or not found.factor.independent.all():
        return result
    centred = Params(solution.rounded()[1:].T, solution.rounded()[0])
    return replace(result, centred=CentredPolynomial(expansion, centred))


def factorise(problem: Problem) -> Factorised:
    """The cheapest factor that can be refined to full accuracy."""
    l2 = problem.penalty.weights(problem.data.n_features)[1]
    # A penalty is diagonal in plain powers, and often makes them well conditioned too.
    attempt = problem if l2.any() else _in_centred_powers(problem)
    moments = attempt.moments()
    factor = cholesky(moments.xx + np.diag(l2), REFINABLE_CONDITION)
    basis_matters = attempt.data.expansion.origin is not None
    if factor is not None and (factor.independent.all() or not basis_matters):
        root = np.diag(np.sqrt(l2)) if l2.any() else None
        return Factorised(attempt, factor, factor.solve(moments.xy), root)
    return _by_qr(_in_centred_powers(problem) if l2.any() else attempt)


def _in_centred_powers(problem: Problem) -> Problem:
    data = problem.data
    if data.expansion.degree == 1 or not problem.fit_intercept:
        return problem
    columns = data.in_basis(Expansion()).marginals()
    basis = data.expansion.centred(columns.x_mean, np.sqrt(columns.variance))
    return replace(problem, data=data.in_basis(basis))


def _by_qr(problem: Problem) -> Factorised:
    """QR of the rows themselves, which does not square their condition number."""
    data, xp = problem.data, namespace()
    size = data.n_features

    def triangle(block: Block) -> Array:
        return xp.linalg.qr(xp.hstack(problem.centred(block)), mode="r")[:size]

    def combine(first: Array, second: Array) -> Array:
        return xp.linalg.qr(xp.vstack([first, second]), mode="r")[:size]

    noise = column_noise(problem)
    if tracing():
        rows = triangle(data.block())
    else:
        rows = data.map_blocks(triangle, combine, "factorising", least_rows=4 * size)
    A, B, root = rows[:, :size], rows[:, size:], None
    if problem.penalty.l2 is not None:
        root = xp.diag(xp.sqrt(problem.penalty.weights(size)[1])).astype(A.dtype)
        if data.expansion.origin is not None:
            root = root @ data.expansion.to_plain()[1:, 1:]
        A, B = xp.vstack([A, root]), xp.vstack([B, xp.zeros((size, B.shape[1]), B.dtype)])
        noise = noise + 32 * xp.linalg.norm(root, axis=0)
    factor, coef, row_space = pivoted_qr(A, B, noise)
    return Factorised(problem, factor, coef, root, row_space)


def column_noise(problem: Problem) -> Array:
    """Each centred column's rounding in units of epsilon: from its values, and from QR."""
    data, moments = problem.data, problem.marginals()
    of_qr = (32 + data.n_rows**0.5 + data.n_features**0.5) * moments.variance**0.5
    return of_qr + 4 * abs(moments.x_mean)


def _polish(found: Factorised) -> tuple[Pair, np.ndarray, int]:
    """Refine if digits are at stake: of the fit as a whole or, on small data, of any one number."""
    problem, factor, coef = found.problem, found.factor, found.coef
    moments, data = problem.marginals(), problem.data
    start = np.vstack([problem.intercept(coef.T), coef])
    needed = factor.condition > HARMLESS_CONDITION or found.row_space is not None
    if not needed and data.n_rows * data.n_features <= CHEAP_TO_REFINE:
        spread = np.sqrt(moments.variance)
        error = factor.condition * np.sqrt(moments.yy)
        of_intercept = error * ratio(abs(moments.x_mean), spread).sum() + abs(moments.y_mean)
        sizes = np.abs(spread[:, None] * coef)[spread > 0]
        needed = (
            data.expansion.degree > 1
            or np.any(error > HARMLESS_CONDITION * sizes)
            or np.any(of_intercept > HARMLESS_CONDITION * np.abs(start[0]))
        )
    if needed:
        return refine(problem, factor, found.ridge_root, start)
    return Pair(start, np.zeros_like(start)), _rounding_loss(problem, factor, coef), 0


def _to_plain(expansion: Expansion, solution: Pair) -> np.ndarray:
    """Plain coefficients are small differences of large terms, so the sums need extra digits."""
    scale = power_of_two(np.abs(solution.head).max(axis=1, keepdims=True))
    matrix = split(expansion.to_plain() * scale.T, axis=1)
    return product(matrix, Pair(solution.head / scale, solution.tail / scale)).rounded()


def _solve_wide(problem: Problem, tol: Array) -> Solution:
    """Ridge is the shortest (u, r) with (A/√l2)·u + r = B, so one least-norm solve serves both."""
    xp = namespace()
    block = problem.data.block()
    A, B = problem.centred(block)
    moments, eps = problem.marginals(), epsilon(A)
    l2 = problem.penalty.weights(A.shape[1])[1].astype(A.dtype)
    is_ridge = xp.any(l2 > 0)
    # An unpenalised feature is the limit of a penalty too small to show.
    unit = xp.where(is_ridge, ratio(1, xp.sqrt(xp.where(l2 > 0, l2, eps * moments.variance))), 1)
    A *= unit[None]
    slack = is_ridge * xp.eye(len(A), dtype=A.dtype)

    if not tracing():
        kernel = A @ A.T + slack
        if problem.fit_intercept:  # Centring leaves one direction empty, and B has none of it.
            weights = np.ones(len(A)) if block.weights is None else block.weights
            empty = np.sqrt(weights / moments.weight)
            kernel += np.outer(empty, empty * kernel.diagonal().mean())
        if (factor := cholesky(kernel, HARMLESS_CONDITION**1.5)) is not None:
            dual = factor.solve(B)
            scaled = dual.T @ A
            error = B - A @ scaled.T - is_ridge * dual
            correction = factor.solve(error)
            coef = (unit * (scaled + correction.T @ A)).T
            rank = factor.independent.sum() - problem.fit_intercept
            solution = _solution(problem, coef, 0.5 * (error**2).sum(0), tol, "cholesky", factor)
            return replace(solution, rank=max(rank, 0))

    noise = column_noise(problem) * unit
    if problem.penalty.l2 is not None:
        A, noise = xp.hstack([A, slack]), xp.append(noise, xp.full(len(A), 32, A.dtype))
    factor, scaled, row_space = pivoted_qr(A, B, noise)
    scaled = least_norm(row_space, row_space @ scaled, factor.independent)
    coef = unit[:, None] * scaled[: len(unit)]
    return _solution(problem, coef, _rounding_loss(problem, factor, coef), tol, "qr", factor)


def _rounding_loss(problem: Problem, factor: Factor, coef: Array) -> Array:
    """A bound on how far a stable factorisation's rounding leaves the objective from its least."""
    moments = problem.marginals()
    size = moments.variance**0.5 @ abs(coef) + factor.condition * moments.yy**0.5
    return 0.5 * (4 * epsilon(coef) * size) ** 2


def _solution(
    problem: Problem,
    coef: Array,
    excess: Array,
    tol: Array,
    name: str,
    factor: Factor,
    intercept: Array | None = None,
    n_iter: int = 1,
) -> Solution:
    gap = ratio(2 * excess, problem.marginals().yy)
    params = Params(coef.T, problem.intercept(coef.T) if intercept is None else intercept)
    status = judge(gap, tol, int(Status.STALLED))
    counts = namespace().full(len(gap), n_iter)
    return Solution(params, status, counts, gap, name, rank=factor.independent.sum())
