"""L1 terms and bounds on the host, for features that are few enough to take all at once."""

import numpy as np

from jaxreg._arrays import Array
from jaxreg.data.threads import blas_for
from jaxreg.solvers.exact.active_set import Fit, solve_path
from jaxreg.solvers.exact.hessians import Factored, Implicit
from jaxreg.solvers.exact.homotopy import follow, has_straight_path
from jaxreg.solvers.exact.pivoting import solve_by_pivots
from jaxreg.solvers.exact.rounding import reconsidered
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.quadratic import Quadratic, Terms

CHEAP_TO_READ = 2**17
"""In numbers. Reading so small an X at every kink costs less than choosing features."""


def by_homotopy(problem: Problem, alphas: np.ndarray) -> tuple[Fit, Array] | None:
    """Fits whose gaps are yet to be judged, and their intercepts; or `None` if it would be slow."""
    data, is_path = problem.data, len(alphas) > 1
    has_gram = data.has_few_features or data.has_moments
    suits = is_path if has_gram else data.size <= CHEAP_TO_READ and not data.is_sparse
    if not (suits and has_straight_path(problem, alphas[-1], holds_l2=not is_path)):
        return None
    quadratic, x_mean, y_mean = _on_moments(problem) if has_gram else _on_columns(problem)
    fit = follow(quadratic, problem.terms(), alphas, None, data.n_rows)
    return fit, y_mean - fit.coef.dot(x_mean)


def by_moments(
    problem: Problem, alphas: np.ndarray, start: Array | None, tol: float, max_iter: int
) -> tuple[Fit, Array]:
    (quadratic, x_mean, y_mean), terms = _on_moments(problem), problem.terms()
    options = quadratic, terms, alphas, start, tol
    # With no rounds, the kernel only judges the start.
    if start is None or len(alphas) > 1 or not (fit := solve_path(*options, 0)).gap[0] <= tol:
        with blas_for(len(x_mean) ** 2 // 4, len(x_mean) ** 3):
            fit = solve_quadratic(*options, max_iter, problem.data.n_rows)
    return fit, y_mean - fit.coef.dot(x_mean)


def solve_quadratic(
    quadratic: Quadratic,
    terms: Terms,
    alphas: np.ndarray,
    start: Array | None,
    tol: float,
    max_iter: int,
    n_rows: int,
) -> Fit:
    start = np.zeros(len(terms.l1)) if start is None else start
    if isinstance(quadratic.hessian, Factored) and quadratic.yy > 0:
        fit = solve_by_pivots(quadratic, terms, alphas, start, tol, max_iter, n_rows)
    else:
        fit = solve_path(quadratic, terms, alphas, start, tol, max_iter)
    return reconsidered(fit, quadratic, terms, alphas, tol)


def _on_moments(problem: Problem) -> tuple[Quadratic, Array, float]:
    """The loss, and the means of the features and the target."""
    _, x_mean, y_mean, xx, xy, yy = problem.moments()
    return Quadratic(Factored(xx), xy[:, 0], yy[0]), x_mean, y_mean[0]


def _on_columns(problem: Problem) -> tuple[Quadratic, Array, float]:
    A, B = problem.columns()
    return Quadratic(Implicit(A), A.cross(B)[:, 0], B.variance[0]), A.mean, B.mean[0]
