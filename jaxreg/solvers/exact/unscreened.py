"""L1 terms and bounds on the host, for features that are few enough to take all at once."""

import numpy as np

from jaxreg._arrays import Array
from jaxreg.data.threads import blas_for, single_threaded_blas
from jaxreg.solvers.exact.active_set import Fit, solve_path
from jaxreg.solvers.exact.hessians import Factored, Implicit, Streamed
from jaxreg.solvers.exact.homotopy import follow, has_straight_path
from jaxreg.solvers.exact.pivoting import solve_by_pivots
from jaxreg.solvers.exact.rounding import reconsidered
from jaxreg.solvers.exact.secant import allowance, take_steps
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.quadratic import Quadratic, Terms, duality_gap

CHEAP_TO_READ = 2**17
"""In numbers. Reading so small an X at every kink costs less than choosing features."""
WORTH_STEPS = 200
"""In coefficients, over all alphas. Pivots find fewer in the time of a dozen steps."""
STEPS_OF_THE_KERNEL = 200
"""About how many products it takes on sparse columns, where it has no factor."""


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
    if not (fit := _if_optimal(quadratic, terms, alphas, start, tol)):
        if stepped := by_steps(problem, alphas, start, tol, quadratic.xy):
            return stepped
        with blas_for(len(x_mean) ** 2 // 4, len(x_mean) ** 3):
            options = alphas, start, tol, max_iter, problem.data.n_rows
            fit = solve_quadratic(quadratic, terms, *options)
    return fit, y_mean - fit.coef.dot(x_mean)


def by_steps(
    problem: Problem, alphas: np.ndarray, start: Array | None, tol: float, correlation: Array
) -> tuple[Fit, Array] | None:
    """`None` unless secant steps are the quickest way. They need no moments."""
    data = problem.data
    if len(alphas) * data.n_features < WORTH_STEPS:
        return None
    terms, start = problem.terms(), np.zeros(data.n_features) if start is None else start
    # Signal that is not yet fitted makes idle features look eager, hence the margin.
    is_eager = (abs(correlation) > 2 * alphas[-1] * terms.l1) | (start != 0)
    if not (allowed := allowance(problem, len(alphas), int(np.count_nonzero(is_eager)))):
        return None
    source = _on_moments if data.has_moments else _on_columns if data.is_sparse else _on_rows
    quadratic, x_mean, y_mean = source(problem)
    with single_threaded_blas:
        fit = take_steps(quadratic, terms, alphas, start, tol, allowed)
    return fit and (fit, y_mean - fit.coef.dot(x_mean))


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
    if isinstance(quadratic.hessian, Implicit) and (
        fit := take_steps(quadratic, terms, alphas, start, tol, STEPS_OF_THE_KERNEL)
    ):
        return fit
    if isinstance(quadratic.hessian, Factored) and quadratic.yy > 0:
        fit = solve_by_pivots(quadratic, terms, alphas, start, tol, max_iter, n_rows)
    else:
        fit = solve_path(quadratic, terms, alphas, start, tol, max_iter)
    return reconsidered(fit, quadratic, terms, alphas, tol)


def _if_optimal(
    quadratic: Quadratic, terms: Terms, alphas: np.ndarray, start: Array | None, tol: float
) -> Fit | None:
    """A warm start that is within `tol` already, as a fit of no rounds."""
    if start is None or len(alphas) > 1:
        return None
    spread = np.sqrt(quadratic.hessian.diagonal())
    coef = quadratic.usable(start, terms)[None]
    gap = duality_gap(coef, quadratic.residual(coef), terms.scaled(alphas), spread, quadratic.yy)
    return Fit.presumed(coef, gap)._replace(n_iter=np.zeros(1, int)) if gap[0] <= tol else None


def _on_moments(problem: Problem) -> tuple[Quadratic, Array, float]:
    """The loss, and the means of the features and the target."""
    _, x_mean, y_mean, xx, xy, yy = problem.moments()
    return Quadratic(Factored(xx), xy[:, 0], yy[0]), x_mean, y_mean[0]


def _on_columns(problem: Problem) -> tuple[Quadratic, Array, float]:
    A, B = problem.columns()
    return Quadratic(Implicit(A), A.cross(B)[:, 0], B.variance[0]), A.mean, B.mean[0]


def _on_rows(problem: Problem) -> tuple[Quadratic, Array, float]:
    moments = problem.marginals()
    hessian = Streamed(problem.data, moments.x_mean, moments.variance)
    return Quadratic(hessian, moments.xy[:, 0], moments.yy[0]), moments.x_mean, moments.y_mean[0]
