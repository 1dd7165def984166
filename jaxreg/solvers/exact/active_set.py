"""The compiled kernel for L1 terms and bounds, made of whole matrix products.

Each round takes a few accelerated proximal steps, which decide what is zero or on a bound, and
then Newton steps on the rest. Once that guess is right, one Newton step lands on the optimum.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg._arrays import Array, ratio
from jaxreg.penalties import soft_threshold
from jaxreg.solvers.quadratic import Quadratic, Terms, duality_gap, largest_eigenvalue
from jaxreg.solvers.solution import Status, judge

IDLE_ROUNDS = 8


class Fit(NamedTuple):
    coef: Array
    gap: Array
    n_iter: Array
    status: Array


class _Search(NamedTuple):
    coef: Array
    gap: Array
    rounds: Array
    idle: Array
    """Rounds in a row that changed no sign and did not lower the gap."""


def solve_path(
    quadratic: Quadratic, terms: Terms, alphas: Array, start: Array, tol: Array, max_iter: Array
) -> Fit:
    """Solve with the penalty scaled by each alpha, each from the answer before it."""
    hessian = quadratic.hessian
    variance = hessian.diagonal()
    spread = jnp.sqrt(variance)
    unit = ratio(1, spread)
    steepest = largest_eigenvalue(lambda vector: unit * hessian.times(unit * vector), spread)
    step = ratio(1, 1.1 * steepest * variance)

    def at_alpha(start: Array, alpha: Array) -> tuple[Array, Fit]:
        scaled = terms.scaled(alpha)

        def gap_at(coef: Array) -> Array:
            return duality_gap(coef, quadratic.residual(coef), scaled, spread, quadratic.yy)

        def unfinished(search: _Search) -> Array:
            return (search.gap > tol) & (search.rounds < max_iter) & (search.idle < IDLE_ROUNDS)

        def one_round(search: _Search) -> _Search:
            coef = _proximal_steps(quadratic, scaled, search.coef, step)
            coef = _newton_steps(quadratic, scaled, coef, variance > 0)
            gap = gap_at(coef)
            moved = (gap < search.gap / 2) | jnp.any(
                _face(coef, scaled) != _face(search.coef, scaled)
            )
            return _Search(coef, gap, search.rounds + 1, jnp.where(moved, 0, search.idle + 1))

        zero = jnp.zeros((), int)
        end = lax.while_loop(unfinished, one_round, _Search(start, gap_at(start), zero, zero))
        failure = jnp.where(end.rounds >= max_iter, int(Status.MAX_ITER), int(Status.STALLED))
        return end.coef, Fit(end.coef, end.gap, end.rounds, judge(end.gap, tol, failure))

    start = jnp.where((variance > 0) & (quadratic.yy > 0), start, 0)
    return lax.scan(at_alpha, jnp.clip(start, terms.lower, terms.upper), alphas)[1]


def _face(coef: Array, terms: Terms) -> Array:
    """A code for each coefficient's sign, and for whether it sits on a bound."""
    on_bound = (coef <= terms.lower) | (coef >= terms.upper)
    return jnp.where(terms.l1 > 0, jnp.sign(coef), 0) + 3 * on_bound


def _proximal_steps(quadratic: Quadratic, terms: Terms, start: Array, step: Array) -> Array:
    """FISTA, for about as long as one Newton step takes."""
    shrink = 1 / (1 + step * terms.l2)

    def iterate(count: Array, points: tuple[Array, Array]) -> tuple[Array, Array]:
        coef, ahead = points
        moved = ahead + step * (quadratic.xy - quadratic.hessian.times(ahead))
        new = jnp.clip(shrink * soft_threshold(moved, step * terms.l1), terms.lower, terms.upper)
        return new, new + (count / (count + 3)).astype(new.dtype) * (new - coef)

    size = len(jax.tree.leaves(quadratic.hessian)[0])
    return lax.fori_loop(0, max(6, size // 12), iterate, (start, start))[0]


def _newton_steps(quadratic: Quadratic, terms: Terms, start: Array, varies: Array) -> Array:
    """Minimise with the signs held. A coefficient that reaches zero or a bound stays there."""
    kinked = terms.l1 > 0
    lower = jnp.where(kinked & (start >= 0), jnp.maximum(terms.lower, 0), terms.lower)
    upper = jnp.where(kinked & (start <= 0), jnp.minimum(terms.upper, 0), terms.upper)
    # Stopping at the 1st, 2nd, 4th, ... obstacle tries dropping that many coefficients at once.
    ranks = 2 ** np.arange(len(start).bit_length())[::-1] - 1

    def iterate(state: tuple[Array, Array]) -> tuple[Array, Array]:
        coef, _ = state
        pull = quadratic.residual(coef).correlation - terms.l2 * coef - terms.l1 * jnp.sign(coef)
        free = varies & (lower < coef) & (coef < upper)
        direction = quadratic.hessian.solve(free, terms.l2, pull)
        direction = jnp.where(jnp.isfinite(direction).all(), direction, 0)
        obstacle = jnp.where(direction > 0, upper, lower)
        reach = ratio(jnp.abs(obstacle - coef), jnp.abs(direction), jnp.inf)

        def best_stop() -> Array:
            lengths = jnp.append(1, jnp.minimum(jnp.sort(reach)[ranks], 1))[:, None]
            stops = jnp.where(
                reach[None] <= lengths, obstacle[None], coef[None] + lengths * direction[None]
            )
            moves = stops - coef[None]
            curved = quadratic.hessian.times(moves) + terms.l2[None] * moves
            return stops[jnp.argmin((moves * (curved / 2 - pull[None])).sum(axis=1))]

        blocked = reach.min() <= 1
        return jnp.clip(
            lax.cond(blocked, best_stop, lambda: coef + direction), lower, upper
        ), blocked

    return lax.while_loop(lambda state: state[1], iterate, (start, jnp.array(True)))[0]
