"""The exact solver, and its choice of route."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg._arrays import Array, namespace, tracing
from jaxreg._checks import check_count, check_range
from jaxreg._progress import progress
from jaxreg.losses import constant_curvature, half_squared_error
from jaxreg.model import Params
from jaxreg.solvers.exact import active_set, working_set
from jaxreg.solvers.exact.direct import solve_tall
from jaxreg.solvers.exact.spectrum import ridge_path
from jaxreg.solvers.exact.wide import solve_wide
from jaxreg.solvers.problem import DEFAULT_TOL, Problem, Solver
from jaxreg.solvers.solution import Solution


@dataclass(frozen=True)
class Exact(Solver):
    """What `solver="auto"` runs for a squared loss.

    Least squares and ridge are factorised. An L1 term or bounds take rounds of proximal and
    Newton steps, at most `max_iter` of them, until the duality gap is at most `tol`.
    """

    tol: float = DEFAULT_TOL
    max_iter: int = 1000

    def __post_init__(self) -> None:
        check_range("tol", self.tol)
        check_count("max_iter", self.max_iter)

    def solve(self, problem: Problem, init: Params | None = None) -> Solution:
        problem = _with_half_squared_error(problem)
        if _is_smooth(problem):
            solve = solve_tall if problem.data.is_tall else solve_wide
            return solve(problem, self.tol_for(problem.data))
        fit = self._fit_path(problem, np.ones(1), init)
        return _solution(problem, active_set.Fit(*(field[0] for field in fit)))

    def solve_path(self, problem: Problem, alphas: Array) -> Solution:
        problem = _with_half_squared_error(problem)
        if not _is_smooth(problem):
            return _solution(problem, self._fit_path(problem, alphas, None))
        if not tracing() and len(alphas) > 2 and alphas.min() > 0 and np.any(problem.penalty.l2):
            solution = ridge_path(problem, alphas, self.tol)
            if solution.converged.all():
                return solution
        return super().solve_path(problem, alphas)

    def _fit_path(self, problem: Problem, alphas: Array, init: Params | None) -> active_set.Fit:
        """Fits with axes of alphas, then targets."""
        data, tol = problem.data, self.tol_for(problem.data)
        starts = namespace().zeros((data.n_targets, data.n_features)) if init is None else init.coef
        if tracing():
            return _traced_fits(problem, alphas, starts, tol, self.max_iter)
        few = data.n_features <= working_set.FEW_FEATURES
        # One sparse fit is cheaper from the rows, but the Gram matrix pays once it is shared.
        if few or (data.is_tall and len(alphas) * data.n_targets > 1):
            data.moments()
        data.marginals()
        fits = []
        with progress("targets", len(starts)) as advance:
            for index, start in enumerate(starts):
                target = problem.target(index)
                options = (alphas, start, float(tol or 0), self.max_iter)
                if few:
                    fit = working_set.solve_whole(target.quadratic(), target.terms(), *options)
                else:
                    fit = working_set.solve_in_parts(target, *options)
                fits.append(fit)
                advance(1)
        return active_set.Fit(
            *(np.array(field).swapaxes(0, 1) for field in zip(*fits, strict=True))
        )


def _traced_fits(
    problem: Problem, alphas: Array, starts: Array, tol: Array, max_iter: int
) -> active_set.Fit:
    quadratic, moments = problem.quadratic(), problem.marginals()
    terms, alphas, starts = jax.tree.map(
        lambda values: jnp.asarray(values, quadratic.xy.dtype), (problem.terms(), alphas, starts)
    )

    def of_target(target: tuple[Array, Array, Array]) -> active_set.Fit:
        xy, yy, start = target
        own = quadratic._replace(xy=xy, yy=yy)
        return active_set.solve_path(own, terms, alphas, start, tol, max_iter)

    fits = jax.lax.map(of_target, (moments.xy.T, moments.yy, starts))
    return active_set.Fit(*(field.swapaxes(0, 1) for field in fits))


def _solution(problem: Problem, fit: active_set.Fit) -> Solution:
    params = Params(fit.coef, problem.intercept(fit.coef))
    return Solution(params, fit.status, fit.n_iter, fit.gap, "active-set")


def _is_smooth(problem: Problem) -> bool:
    l1 = problem.penalty.l1
    return problem.bounds is None and (l1 is None or not (tracing() or np.any(l1)))


def _with_half_squared_error(problem: Problem) -> Problem:
    curvature = constant_curvature(problem.loss)
    if curvature is None:
        raise ValueError("the exact solver needs a squared loss; use solver='auto' or a descent")
    if curvature == 1:
        return problem
    return replace(problem.scaled(1 / curvature), loss=half_squared_error)
