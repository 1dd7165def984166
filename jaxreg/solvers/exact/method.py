"""The exact solver, and its choice of route."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np

from jaxreg._arrays import Array, tracing
from jaxreg._checks import check_count, check_range
from jaxreg._progress import progress
from jaxreg.data.dataset import Dataset
from jaxreg.losses import constant_curvature, half_squared_error
from jaxreg.model import Params
from jaxreg.penalties import Penalty
from jaxreg.solvers.exact import direct, traced
from jaxreg.solvers.exact.active_set import Fit
from jaxreg.solvers.exact.iterative import by_lsqr, in_few_steps
from jaxreg.solvers.exact.routes import solve_on_host
from jaxreg.solvers.exact.spectrum import ridge_path
from jaxreg.solvers.exact.wide import has_kernel, solve_wide
from jaxreg.solvers.problem import DEFAULT_TOL, Problem, Solver
from jaxreg.solvers.solution import Solution

DENSE_WORK = 1e10
"""Sparse data is factorised as dense data is, while that takes at most this many operations."""


@dataclass(frozen=True)
class Exact(Solver):
    """What `solver="auto"` runs for a squared loss.

    Least squares and ridge are factorised. An L1 term or bounds take rounds of an active-set
    method, at most `max_iter` of them, until the duality gap is at most `tol`.
    """

    tol: float = DEFAULT_TOL
    max_iter: int = 1000

    def __post_init__(self) -> None:
        check_range("tol", self.tol)
        check_count("max_iter", self.max_iter)

    def solve(self, problem: Problem, init: Params | None = None) -> Solution:
        problem = _with_half_squared_error(problem)
        if _is_smooth(problem):
            return _direct_route(problem)(problem, self.tol_for(problem.data))
        return _solution(*self._fit(problem, np.ones(1), init, 0))

    def solve_path(self, problem: Problem, alphas: Array) -> Solution:
        problem = _with_half_squared_error(problem)
        if not _is_smooth(problem):
            return _solution(*self._fit(problem, alphas, None, slice(None)))
        data = problem.data
        # A large spectrum takes as long as a dozen factors.
        is_long = len(alphas) > (10 if data.is_tall and not data.has_few_features else 2)
        if not tracing() and is_long and alphas.min() > 0 and problem.terms().l2.any():
            is_small = data.suits_moments if data.is_tall else has_kernel(data)
            if is_small and (solution := ridge_path(problem, alphas, self.tol)).converged.all():
                return solution
        return super().solve_path(problem, alphas)

    def _fit(
        self, problem: Problem, alphas: Array, init: Params | None, wanted: int | slice
    ) -> tuple[Fit, Array]:
        """Fits and their intercepts at the `wanted` alphas, for every target."""
        data = problem.data
        if tracing():
            starts = jnp.zeros((data.n_targets, data.n_features)) if init is None else init.coef
            fit = traced.active_set_fits(problem, alphas, starts, self.tol_for(data), self.max_iter)
            return Fit(*(field[wanted] for field in fit)), problem.intercept(fit.coef)[wanted]
        # One sparse fit is cheaper from the rows, but the Gram matrix pays once it is shared.
        if data.suits_moments and (len(alphas) * data.n_targets > 1 or _has_cheap_moments(data)):
            data.moments()

        def fields_of(index: int) -> list[Array]:
            options = alphas, None if init is None else init.coef[index], self.tol, self.max_iter
            fit, intercept = solve_on_host(problem.target(index), *options)
            return [*fit, intercept]

        if data.n_targets == 1:
            *fields, intercept = [field[wanted, None] for field in fields_of(0)]
            return Fit(*fields), intercept
        fits = []
        with progress("targets", data.n_targets) as advance:
            for index in range(data.n_targets):
                fits.append(fields_of(index))
                advance(1)
        *fields, intercept = (np.stack(field, 1)[wanted] for field in zip(*fits, strict=True))
        return Fit(*fields), intercept


def _has_cheap_moments(data: Dataset) -> bool:
    """Whether they cost less than the few reads of X that a working set takes."""
    if not data.is_sparse:
        return data.is_placed
    return bool(data.X.nnz**2 / data.X.shape[0] + data.n_features**2 <= 12 * data.X.nnz + 2**18)


def _direct_route(problem: Problem) -> Callable[[Problem, Array], Solution]:
    data = problem.data
    if not data.is_tall:
        return solve_wide
    if tracing():
        return traced.direct_fit
    return _solve_tall_sparse if data.is_sparse and not data.has_few_features else direct.solve_tall


def _solve_tall_sparse(problem: Problem, tol: float) -> Solution:
    data = problem.data
    if data.suits_moments and not data.has_moments and (solution := in_few_steps(problem, tol)):
        return solution
    if data.product_work > DENSE_WORK:
        if data.suits_moments and (found := direct.by_cholesky(problem, direct.HARMLESS_CONDITION)):
            return direct.solve_factorised(problem, found, tol)
        if solution := by_lsqr(problem, tol):
            return solution
    return direct.solve_tall(problem, tol)


def _solution(fit: Fit, intercept: Array) -> Solution:
    return Solution(Params(fit.coef, intercept), fit.status, fit.n_iter, fit.gap, "active-set")


def _is_smooth(problem: Problem) -> bool:
    if type(problem.penalty) is not Penalty:
        raise ValueError(
            "the exact solver needs an L1 or L2 penalty; use solver='auto' or a descent"
        )
    l1 = problem.penalty.l1
    return problem.bounds is None and (l1 is None or not (tracing() or np.count_nonzero(l1)))


def _with_half_squared_error(problem: Problem) -> Problem:
    curvature = constant_curvature(problem.loss)
    if curvature is None:
        raise ValueError("the exact solver needs a squared loss; use solver='auto' or a descent")
    if curvature == 1:
        return problem
    return replace(problem.scaled(1 / curvature), loss=half_squared_error)
