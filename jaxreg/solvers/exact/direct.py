"""Least squares and ridge on tall data, with the minimum-norm answer where there are many."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxreg._arrays import Array, epsilon, namespace, ratio, tracing
from jaxreg.data.blocks import Block, Kernel
from jaxreg.data.moments import Moments
from jaxreg.data.polynomial import Expansion
from jaxreg.model import Params
from jaxreg.solvers.exact.dependence import root_of_moments
from jaxreg.solvers.exact.extended import Pair, power_of_two, product, split
from jaxreg.solvers.exact.factor import Factor, cholesky, least_norm, pivoted_qr
from jaxreg.solvers.exact.refinement import refine
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.solution import CentredPolynomial, Design, Solution, Status, judge

REFINABLE_CONDITION = 1e11
"""Up to here, a Cholesky factor of the Gram matrix is good enough to refine with."""
SPARSE_CONDITION = 4e14
"""The same for sparse data, once it is divided by the number of rows."""
HARMLESS_CONDITION = 1e5
"""Up to here, it gives 11 digits of the largest standardised coefficient unaided."""
FLAWLESS_CONDITION = 1e3
"""And up to here 13, which is the aim where a pass over the rows is cheap."""
CHEAP_TO_REFINE, CHEAP_FOR_POLYNOMIALS = 2**12, 2**20


class Factorised(NamedTuple):
    """A tall problem's factor and first answer, in the basis that `problem` is expanded in."""

    problem: Problem
    factor: Factor
    coef: Array
    ridge_root: Array | None
    """The penalty is ½‖ridge_root·coef‖²."""
    row_space: Array | None = None
    """Known after QR: coefficients that agree on its rows fit equally well."""
    is_of_moments: bool = True
    """Whether the factor comes from the Gram matrix, and not from a QR of the rows."""


def solve_tall(problem: Problem, tol: Array) -> Solution:
    if tracing():
        problem, factor, coef, _, row_space, _ = by_qr(problem)
        coef = least_norm(row_space, row_space @ coef, factor.independent)
        return solution_of(problem, coef, rounding_loss(problem, factor, coef), tol, "qr")
    return solve_factorised(problem, factorise(problem), tol)


def solve_factorised(problem: Problem, found: Factorised, tol: Array) -> Solution:
    factor, basis = found.factor, found.problem.data.expansion
    solution, drop, passes = _polish(found)
    fitted = solution.rounded()
    to_basis = None if basis.origin is None else basis.from_plain()[1:, 1:]
    plain = fitted if to_basis is None else _to_plain(basis, solution)
    if found.row_space is not None and not factor.independent.all():
        rows = found.row_space if to_basis is None else found.row_space @ to_basis
        coef = least_norm(rows, found.row_space @ fitted[1:], factor.independent)
        plain = np.vstack([problem.intercept(coef.T), coef])
    rank, is_qr = np.count_nonzero(factor.independent), found.row_space is not None
    root = centred = None
    if problem.penalty.l2 is None:
        root = factor.root if to_basis is None else factor.root @ to_basis
    if to_basis is not None and rank == len(factor.independent):
        centred = CentredPolynomial(basis, Params(fitted[1:].T, fitted[0]))
    source = basis, found.problem.data.moments()
    design = Design(rank, root, np.inf if is_qr else factor.condition, source)
    gap, status = _judged(found.problem, drop, tol)
    params, name = Params(plain[1:].T, plain[0]), "qr" if is_qr else "cholesky"
    return Solution(params, status, np.full(len(gap), 1 + passes), gap, name, None, design, centred)


def factorise(problem: Problem) -> Factorised:
    """The cheapest factor that can be refined to full accuracy."""
    # A penalty is diagonal in plain powers, and often makes them well conditioned too.
    is_ridge = problem.penalty.l2 is not None and np.count_nonzero(problem.penalty.l2)
    attempt = problem if is_ridge else in_centred_powers(problem)
    # Sparse products are added one by one, so their rounding can grow as the rows do.
    of_sums = SPARSE_CONDITION / problem.data.n_rows if problem.data.is_sparse else np.inf
    found = by_cholesky(attempt, min(REFINABLE_CONDITION, of_sums))
    return found or by_qr(in_centred_powers(problem) if is_ridge else attempt)


def by_cholesky(problem: Problem, worst_condition: float) -> Factorised | None:
    l2 = problem.penalty.weights(problem.data.n_features)[1]
    moments = problem.moments()
    factor = cholesky(moments.xx, worst_condition, l2)
    basis_matters = problem.data.expansion.origin is not None
    if factor is None or (basis_matters and not factor.independent.all()):
        return None
    root = np.diag(np.sqrt(l2)) if np.count_nonzero(l2) else None
    return Factorised(problem, factor, factor.solve(moments.xy), root)


def in_centred_powers(problem: Problem) -> Problem:
    data = problem.data
    if data.expansion.degree == 1 or not problem.fit_intercept:
        return problem
    columns = data.in_basis(Expansion()).marginals()
    basis = data.expansion.centred(columns.x_mean, np.sqrt(columns.variance))
    return replace(problem, data=data.in_basis(basis))


def by_qr(problem: Problem) -> Factorised:
    """QR of the rows themselves, which does not square their condition number."""
    data, xp = problem.data, namespace()
    size, noise, root = data.n_features, column_noise(problem), None
    # A penalty that is too weak for Cholesky would magnify any rounding in the relations.
    is_plain = not tracing() and problem.penalty.l2 is None
    short_cut = root_of_moments(problem, noise) if is_plain else None
    A, B, condition = short_cut or (*compressed_rows(problem), 0)
    if problem.penalty.l2 is not None:
        root = xp.diag(xp.sqrt(problem.penalty.weights(size)[1])).astype(A.dtype)
        if data.expansion.origin is not None:
            root = root @ data.expansion.to_plain()[1:, 1:]
        A, B = xp.vstack([A, root]), xp.vstack([B, xp.zeros((size, B.shape[1]), B.dtype)])
        noise = noise + 32 * xp.linalg.norm(root, axis=0)
    factor, coef, row_space = pivoted_qr(A, B, noise)
    if short_cut:
        factor = factor._replace(condition=max(factor.condition, condition))
    return Factorised(problem, factor, coef, root, row_space, bool(short_cut))


def compressed_rows(problem: Problem) -> tuple[Array, Array]:
    """A triangle and its targets, whose squared loss is that of all rows, less a constant."""
    data, xp = problem.data, namespace()
    # The means have rounding of their own, which a constant first column takes out.
    first, size = int(problem.fit_intercept), data.n_features
    triangle = Kernel(_triangle_with_constant if first else _triangle, (problem.marginals(),))

    def combine(upper: Array, lower: Array) -> Array:
        return xp.linalg.qr(xp.vstack([upper, lower]), mode="r")[: first + size]

    if tracing():
        rows = triangle(data.block())
    else:
        rows = data.map_blocks(triangle, combine, "factorising", least_rows=4 * size)
    rows = rows[first : first + size, first:]
    rows = xp.vstack([rows, xp.zeros((size - len(rows), rows.shape[1]), rows.dtype)])
    return rows[:, :size], rows[:, size:]


def _triangle(block: Block, moments: Moments, *before: Array) -> Array:
    xp = namespace(block.X)
    upper = xp.linalg.qr(xp.hstack([*before, *moments.centred(block)]), mode="r")
    return upper[: len(before) + block.X.shape[1]]


def _triangle_with_constant(block: Block, moments: Moments) -> Array:
    ones = namespace(block.X).ones_like(block.X[:, :1])
    return _triangle(
        block, moments, ones if block.weights is None else block.weights[:, None] ** 0.5
    )


def column_noise(problem: Problem) -> Array:
    """Each centred column's rounding in units of epsilon: from its values, and from QR."""
    data, moments = problem.data, problem.marginals()
    of_qr = (32 + data.n_rows**0.5 + data.n_features**0.5) * moments.variance**0.5
    return of_qr + 4 * abs(moments.x_mean)


def _polish(found: Factorised) -> tuple[Pair, np.ndarray, int]:
    """Refine if digits are at stake: of the fit as a whole or, on small data, of any one number."""
    problem, factor, coef = found.problem, found.factor, found.coef
    moments, data = problem.marginals(), problem.data
    start = np.concatenate([problem.intercept(coef.T)[None], coef])
    needed = factor.condition > HARMLESS_CONDITION or not found.is_of_moments
    # Plain coefficients are differences of centred ones, and so need digits to spare.
    needed |= data.expansion.origin is not None and data.size <= CHEAP_FOR_POLYNOMIALS
    if not needed and data.size <= CHEAP_TO_REFINE:
        spread = np.sqrt(moments.variance)
        error = factor.condition * np.sqrt(moments.yy)
        of_intercept = error * ratio(abs(moments.x_mean), spread).sum() + abs(moments.y_mean)
        sizes = np.abs(spread[:, None] * coef)[spread > 0]
        needed = (
            factor.condition > FLAWLESS_CONDITION
            or np.count_nonzero(of_intercept > FLAWLESS_CONDITION * np.abs(start[0]))
            or np.count_nonzero(error > HARMLESS_CONDITION * sizes)
        )
    if needed:
        return refine(problem, factor, found.ridge_root, start)
    return Pair(start, np.zeros(start.shape)), rounding_loss(problem, factor, coef), 0


def _to_plain(expansion: Expansion, solution: Pair) -> np.ndarray:
    """Plain coefficients are small differences of large terms, so the sums need extra digits."""
    scale = power_of_two(np.abs(solution.head).max(axis=1, keepdims=True))
    matrix = split(expansion.to_plain() * scale.T, axis=1)
    return product(matrix, Pair(solution.head / scale, solution.tail / scale)).rounded()


def rounding_loss(problem: Problem, factor: Factor, coef: Array) -> Array:
    """A bound on how far a stable factorisation's rounding leaves the objective from its least."""
    moments = problem.marginals()
    size = moments.variance**0.5 @ abs(coef) + factor.condition * moments.yy**0.5
    return 0.5 * (4 * epsilon(coef) * size) ** 2


def solution_of(problem: Problem, coef: Array, excess: Array, tol: Array, name: str) -> Solution:
    """`coef` has a column a target, and `excess` bounds each objective's excess over its least."""
    gap, status = _judged(problem, excess, tol)
    n_iter = namespace().ones(len(gap), int)
    return Solution(Params(coef.T, problem.intercept(coef.T)), status, n_iter, gap, name)


def _judged(problem: Problem, excess: Array, tol: Array) -> tuple[Array, Array]:
    gap = ratio(2 * excess, problem.marginals().yy)
    return gap, judge(gap, tol, int(Status.STALLED))
