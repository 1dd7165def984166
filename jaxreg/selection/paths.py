"""Regularisation paths, and the grid of alphas that they run over."""

import numbers
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg._arrays import Array, full_precision, is_all, namespace, ratio, tracing
from jaxreg._checks import check_count, check_flag, check_per_feature, check_range
from jaxreg.data.dataset import Dataset
from jaxreg.penalties import Penalty, elastic_net
from jaxreg.solvers.api import like_data, on_host
from jaxreg.solvers.exact.method import Exact
from jaxreg.solvers.exact.working_set import working_set
from jaxreg.solvers.problem import DEFAULT_TOL, Problem, Solver
from jaxreg.solvers.quadratic import Terms
from jaxreg.solvers.solution import Solution
from jaxreg.solvers.transforms import differentiable

RIDGE_TOP, RIDGE_BOTTOM = 100, 0.1
"""With no L1 term a grid runs between these multiples of the features' variances."""


class Path(NamedTuple):
    """One fit an alpha. With several targets, all but `alphas` gain a first axis of targets."""

    alphas: Array
    coefs: Array
    """Alphas by features."""
    intercepts: Array
    gaps: Array
    converged: Array


def path(
    X: Array,
    y: Array,
    l1_ratio: float = 1.0,
    alphas: int | Array = 100,
    eps: float = 1e-3,
    *,
    tol: float = DEFAULT_TOL,
    sample_weight: Array | None = None,
    fit_intercept: bool = True,
    penalty_factor: Array | None = None,
) -> Path:
    """Fit `elastic_net(alpha * penalty_factor, l1_ratio)` at each alpha, with warm starts.

    Args:
        X: Rows by features.
        y: One value a row, or one column for each target.
        l1_ratio: 1 for the lasso, 0 for ridge, and between for the elastic net.
        alphas: The values, whose order the result keeps, or their count. A count gives a
            geometric grid from the least alpha that zeroes every penalised coefficient.
        eps: The ratio of that grid's last alpha to its first.
        tol: The gap that each fit must reach.
        sample_weight: One non-negative weight a row.
        fit_intercept: Whether to fit an intercept, or hold it at zero.
        penalty_factor: One weight a feature; 0 leaves a feature unpenalised.

    >>> found = path([[-1.0], [1.0]], [0.0, 8.0], alphas=3, eps=0.25)
    >>> found.alphas, found.coefs.ravel().round(9)
    (array([4., 2., 1.]), array([0., 2., 3.]))
    """
    with full_precision():
        data = Dataset.checked(X, y, sample_weight)
        check_flag("fit_intercept", fit_intercept)
        penalty = elastic_net(check_penalty_factor(penalty_factor, data.n_features), l1_ratio)
        problem = Problem(data, on_host(penalty), None, bool(fit_intercept))
        with data.blas_threads():
            grid = alpha_grid(problem, alphas, eps)
            solution = solve_in_any_order(differentiable(Exact(tol)), problem, grid)
        fields: tuple[Array, ...] = *solution.params, solution.gap, solution.converged
        *fits, converged = (
            field[:, 0] if data.n_targets == 1 else field.swapaxes(0, 1) for field in fields
        )
        grid, coefs, intercepts, gaps = like_data((grid, *fits), X, y)
        return Path(grid, coefs, intercepts, gaps, converged)


def check_penalty_factor(penalty_factor: Any, n_features: int) -> Array:
    if penalty_factor is None:
        return 1.0
    factor = check_range("penalty_factor", penalty_factor, ndim=1)
    check_per_feature("penalty_factor", factor, n_features)
    return factor


def check_alphas(alphas: Any, *, positive: bool = False) -> Array:
    values = namespace().atleast_1d(check_range("alphas", alphas, positive=positive, ndim=1))
    if len(values) == 0:
        raise ValueError("alphas must hold at least one value")
    return on_host(values)


def alpha_grid(problem: Problem, alphas: Any, eps: float) -> Array:
    """The user's alphas, or as many as they ask for, over the range where the fit changes."""
    if not isinstance(alphas, numbers.Integral):
        return check_alphas(alphas)
    xp, data = namespace(), problem.data
    steps = xp.arange(count := check_count("alphas", alphas)) / max(count - 1, 1)
    eps = check_range("eps", eps, most=1, positive=True)
    if data.suits_moments:  # The path will need them anyway.
        data.moments()
    terms = problem.terms()
    top = alpha_max(problem, terms)
    if not tracing() and np.count_nonzero(terms.l1):
        return (top or 1) * eps**steps
    variances = ratio(problem.marginals().variance, terms.l2)
    is_ridge = ~xp.any(terms.l1 > 0) & xp.any(variances > 0)
    top = xp.where(is_ridge, RIDGE_TOP * variances.max(), xp.where(top > 0, top, 1))
    least = xp.where(variances > 0, variances, top).min()
    return top * xp.where(is_ridge, eps * RIDGE_BOTTOM * least / top, eps) ** steps


def alpha_max(problem: Problem, terms: Terms) -> Array:
    """The least multiple of the penalty at which no penalised coefficient moves, for any target."""
    xp = namespace()
    if xp is np and problem.data.has_moments and problem.bounds is None and is_all(terms.l1):
        return (abs(problem.moments().xy.T) / terms.l1).max()
    resting, penalised = terms.clip(0), terms.l1 > 0
    margin = 1.0
    coefs = xp.tile(resting, (problem.data.n_targets, 1))
    is_per_feature = getattr(problem.penalty.l1, "ndim", 0) > 0
    if is_per_feature if tracing() else penalised.any() and not penalised.all():
        held = (xp.where(penalised, resting, limit) for limit in (terms.lower, terms.upper))
        only_free = replace(problem, penalty=Penalty(), bounds=tuple(held))
        coefs = differentiable(Exact()).solve(only_free).params.coef
        margin += 1e-10  # Or that fit's rounding could let the first feature in.
    tops = []
    for index, coef in enumerate(coefs):
        pull = _correlation(problem.target(index), coef)
        can_move = xp.where(pull > 0, resting < terms.upper, resting > terms.lower)
        tops.append(ratio(xp.abs(pull) * can_move, terms.l1).max())
    return margin * xp.stack(tops).max()


def _correlation(problem: Problem, coef: Array) -> Array:
    """The residual's mean product with each feature."""
    if tracing() or problem.data.has_moments:
        return problem.quadratic().residual(coef).correlation
    chosen = working_set(problem)
    chosen.add(np.flatnonzero(coef))
    return chosen.correlations(coef[None, chosen.features])[0]


def solve_in_any_order(solver: Solver, problem: Problem, alphas: Array) -> Solution:
    """Warm starts work from the largest alpha down, whatever order the result is wanted in."""
    xp = namespace()
    if xp is np and is_all(alphas[1:] <= alphas[:-1]):
        return solver.solve_path(problem, alphas)
    order = xp.argsort(-alphas)
    return jax.tree.map(
        lambda field: field[xp.argsort(order)], solver.solve_path(problem, alphas[order])
    )
