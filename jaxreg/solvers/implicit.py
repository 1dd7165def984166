"""The derivative of an optimum, from the equations that hold there and not from a solver's steps.

An optimum is a fixed point of one proximal gradient step. Differentiating that equation gives a
linear system, in forward or reverse mode and to any order.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg._arrays import Array, epsilon, ratio, select
from jaxreg.losses import Loss, constant_curvature
from jaxreg.model import Params
from jaxreg.penalties import Custom, Penalty
from jaxreg.solvers.exact.direct import column_noise
from jaxreg.solvers.exact.factor import pivoted_qr
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.support_system import Linear, SupportSystem, typical

NUMBERS_AT_ONCE = 2**25
MOST_NEWTON_STEPS = 12
PROBES = 4
TIE = 256
"""A feature within this many roundings of joining the support counts as off it."""


class Optimality(NamedTuple):
    """One fit's equations. A point is the coefficients, then the intercept of the centred data."""

    design: Array
    y: Array
    offset: Array
    shares: Array
    loss: Loss
    penalty: Penalty
    bounds: tuple[Array, Array] | None
    unit: Array = 1.0
    """Each entry of a point counts in its own unit, whose square is its step."""
    inert: Array = False
    """The entries that nothing in the objective depends on."""

    def slope(self, point: Array) -> Array:
        """The gradient of the smooth part."""
        plain = self.unit * point
        fitted = self.design @ plain
        if curvature := constant_curvature(self.loss):  # A large mean of y then costs no digits.
            slopes = curvature * (fitted - (self.y - self.offset))
        else:
            slopes = self._loss_slopes(fitted)
        return self.unit * ((self.shares * slopes) @ self.design + self._penalty_slope(plain))

    def land(self, moved: Array) -> Array:
        """The proximal step."""
        coef = jnp.where(self.inert, 0, self.unit * moved)
        coef, intercept, steps = coef[:-1], coef[-1], self.unit[:-1] ** 2
        if isinstance(self.penalty, Custom):
            coef = self.penalty.prox(self.unit[:-1] * moved[:-1], steps)
        # These are written out, because at a tie `clip` has half the derivative of each side.
        if self.penalty.l1 is not None:
            cut = steps * self.penalty.l1
            is_free = (jnp.abs(coef) > cut * (1 + TIE * epsilon(coef))) | (cut == 0)
            coef = jnp.where(is_free, coef - cut * jnp.sign(coef), 0)
        if self.bounds is not None:
            lower, upper = self.bounds
            coef = jnp.where(coef <= lower, lower, jnp.where(coef >= upper, upper, coef))
        return jnp.append(coef, intercept) / self.unit

    def violation(self, point: Array) -> Array:
        """Zero at the optimum."""
        return point - self.land(point - self.slope(point))

    def curvatures(self, plain: Array) -> tuple[Array, Array, Array]:
        """The loss's at each row, roughly the penalty's at each entry, and the probes for that."""
        count = PROBES if isinstance(self.penalty, Custom) else 1
        signs = np.random.default_rng(0).choice([-1, 1], (count, len(plain))).astype(plain.dtype)
        ridge = typical(jax.vmap(jax.linearize(self._penalty_slope, plain)[1])(signs))
        if curvature := constant_curvature(self.loss):
            return curvature * self.shares, ridge, signs
        fitted = self.design @ plain
        second = jax.jvp(self._loss_slopes, (fitted,), (jnp.ones_like(fitted),))[1]
        return self.shares * jnp.maximum(second, 0), ridge, signs

    def system(self, point: Array) -> SupportSystem:
        """The Jacobian of `violation`."""
        slope, hessian = jax.linearize(self.slope, point)
        passed = jax.linearize(self.land, point - slope)[1]
        curvatures = self.curvatures(self.unit * point)
        return SupportSystem(hessian, passed, self.unit, self.design, *curvatures)

    def _loss_slopes(self, fitted: Array) -> Array:
        return jax.grad(lambda fitted: self.loss(fitted + self.offset, self.y).sum())(fitted)

    def _penalty_slope(self, plain: Array) -> Array:
        return jax.grad(lambda plain: 0 * plain[-1] + self.penalty.smooth(plain[:-1]))(plain)


def optimum(problem: Problem, alphas: Array, found: Params, *, polish: bool) -> Params:
    """`found` again, as a function of the problem. Axes: alphas, which scale it, then targets.

    With `polish`, Newton steps first close the distance that the solver's `tol` left.
    """
    means = lax.stop_gradient(problem.marginals())
    X, Y, shares = _centred_rows(problem, means.x_mean)
    design = jnp.hstack([X, jnp.full_like(X[:, :1], problem.fit_intercept)])

    def of_fit(fit: tuple[Array, Array, Params]) -> Params:
        alpha, target, (coef, intercept) = fit
        offset, penalty = means.y_mean[target], problem.penalty.scaled(alpha)
        equations = Optimality(
            design, Y[:, target], offset, shares, problem.loss, penalty, problem.bounds
        )
        start = jnp.append(coef, intercept - offset + means.x_mean @ coef)
        point = _root(equations, start, polish)
        return Params(point[:-1], point[-1] + offset - means.x_mean @ point[:-1])

    n_alphas, n_targets, n_features = found.coef.shape
    fits = (
        jnp.repeat(alphas, n_targets),
        jnp.tile(jnp.arange(n_targets), n_alphas),
        Params(found.coef.reshape(-1, n_features), found.intercept.ravel()),
    )
    shares_gram = constant_curvature(problem.loss) and len(X) > n_features
    workspace = 8 * len(X) + n_features**2 if shares_gram else X.size
    if n_alphas * n_targets == 1:
        params = of_fit(jax.tree.map(lambda field: field[0], fits))
    elif n_alphas * n_targets * workspace <= NUMBERS_AT_ONCE:
        params = jax.vmap(of_fit)(fits)
    else:
        params = lax.map(of_fit, fits)
    return jax.tree.map(lambda new, old: new.reshape(old.shape), params, found)


def _root(equations: Optimality, start: Array, polish: bool) -> Array:
    still = lax.stop_gradient(equations)
    curvature, ridge, _ = still.curvatures(start)
    # The user's functions may close over what is differentiated, so results are stopped too.
    diagonal = lax.stop_gradient(curvature @ still.design**2 + ridge)
    wanted = ratio(1, diagonal)
    steps = jnp.append(still.penalty.steps(wanted[:-1]), wanted[-1]).astype(start.dtype)
    units = {"unit": jnp.sqrt(jnp.where(steps > 0, steps, 1)), "inert": diagonal == 0}
    equations, still = equations._replace(**units), still._replace(**units)
    start /= still.unit
    if polish:
        start = lax.stop_gradient(_polished(still, start))

    def solve_linear(jacobian: Linear, target: Array) -> Array:
        return lax.custom_linear_solve(
            jacobian,
            target,
            lambda _, target: still.system(start).solve(target),
            lambda _, target: still.system(start).solve_transposed(target),
        )

    return still.unit * lax.custom_root(equations.violation, start, lambda _, at: at, solve_linear)


def _polished(equations: Optimality, start: Array) -> Array:
    """The best of a few Newton steps. One that changes the support may first make things worse."""
    enough = TIE * epsilon(start) * jnp.linalg.norm(start)

    def iterate(state: tuple[Array, tuple[Array, Array], Array]) -> tuple:
        point, best, count = state
        size = jnp.linalg.norm(violation := equations.violation(point))
        best = select(size < best[1], (point, size), best)
        return point - equations.system(point).solve(violation * (size > enough)), best, count + 1

    return lax.while_loop(
        lambda state: (state[1][1] > enough) & (state[2] <= MOST_NEWTON_STEPS),
        iterate,
        (start, (start, jnp.full_like(enough, jnp.inf)), 0),
    )[1][0]


def shortest_least_squares(problem: Problem) -> Params:
    """Least squares, in a form whose derivative also holds where many coefficients fit equally.

    There the optimum's equations leave the answer open, and it is the shortest of them.
    """
    A, B = problem.centred(problem.data.block())
    factor = pivoted_qr(*lax.stop_gradient((A, B, column_noise(problem))))[0]
    basis = factor.back_substitute(jnp.eye(len(factor.upper), dtype=A.dtype))

    means = lax.stop_gradient(problem.marginals())
    X, Y, shares = _centred_rows(problem, means.x_mean)
    Y -= means.y_mean[None]
    x_rest, y_rest = (problem.fit_intercept * shares @ values for values in (X, Y))
    X, Y = X - x_rest[None], Y - y_rest[None]
    # The residual is orthogonal to a basis of the columns. Each dependent column has no part in
    # that basis, and gets an equation of its own, in an unknown that nothing else uses.
    tests = (X @ basis).T * shares[None]
    equations = jnp.vstack([(tests @ X).T, jnp.diag(~factor.independent)])
    by_size = jnp.argsort(-jnp.abs(equations).max(axis=1))
    Q, R = jnp.linalg.qr(equations[by_size])
    shortest = Q @ jax.scipy.linalg.solve_triangular(R, tests @ Y, trans=1)
    coef = shortest[jnp.argsort(by_size)[: X.shape[1]]]
    return Params(coef.T, means.y_mean + y_rest - (means.x_mean + x_rest) @ coef)


def _centred_rows(problem: Problem, centre: Array) -> tuple[Array, Array, Array]:
    """X less `centre`, Y, and weights that add up to 1."""
    X, Y, weights = problem.data.block()
    weights = jnp.ones_like(Y[:, 0]) if weights is None else weights
    return X - centre[None], Y, weights / weights.sum()
