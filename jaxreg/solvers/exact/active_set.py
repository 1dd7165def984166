"""The kernel for L1 terms and bounds. It is whole matrix products, compiled or in NumPy.

Each round takes a few accelerated proximal steps, which decide what is zero or on a bound, and
then Newton steps on the rest. Once that guess is right, one Newton step lands on the optimum.
"""

from typing import NamedTuple

import numpy as np
from jax import lax

from jaxreg._arrays import Array, either, namespace, ratio, repeat, tracing, while_loop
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
    xp, hessian = namespace(), quadratic.hessian
    variance = hessian.diagonal()
    spread = xp.sqrt(variance)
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
            moved = (gap < search.gap / 2) | xp.any(
                _face(coef, scaled) != _face(search.coef, scaled)
            )
            return _Search(coef, gap, search.rounds + 1, xp.where(moved, 0, search.idle + 1))

        zero = xp.zeros((), int)
        end = while_loop(unfinished, one_round, _Search(start, gap_at(start), zero, zero))
        failure = xp.where(end.rounds >= max_iter, int(Status.MAX_ITER), int(Status.STALLED))
        return end.coef, Fit(end.coef, end.gap, end.rounds, judge(end.gap, tol, failure))

    start = xp.where((variance > 0) & (quadratic.yy > 0), start, 0)
    start = xp.clip(start, terms.lower, terms.upper)
    if tracing():
        return lax.scan(at_alpha, start, alphas)[1]
    fits = []
    for alpha in alphas:
        start, fit = at_alpha(start, alpha)
        fits.append(fit)
    return Fit(*map(np.array, zip(*fits, strict=True)))


def _face(coef: Array, terms: Terms) -> Array:
    """A code for each coefficient's sign, and for whether it sits on a bound."""
    xp = namespace()
    on_bound = (coef <= terms.lower) | (coef >= terms.upper)
    return xp.where(terms.l1 > 0, xp.sign(coef), 0) + 3 * on_bound


def _proximal_steps(quadratic: Quadratic, terms: Terms, start: Array, step: Array) -> Array:
    """FISTA, for about as long as one Newton step takes."""
    xp = namespace()
    shrink = 1 / (1 + step * terms.l2)

    def iterate(count: Array, points: tuple[Array, Array]) -> tuple[Array, Array]:
        coef, ahead = points
        moved = ahead + step * (quadratic.xy - quadratic.hessian.times(ahead))
        new = xp.clip(shrink * soft_threshold(moved, step * terms.l1), terms.lower, terms.upper)
        return new, new + (count / (count + 3)).astype(new.dtype) * (new - coef)

    return repeat(quadratic.hessian.steps_a_solve(), iterate, (start, start))[0]


def _newton_steps(quadratic: Quadratic, terms: Terms, start: Array, varies: Array) -> Array:
    """Minimise with the signs held. A coefficient that reaches zero or a bound stays there."""
    xp = namespace()
    kinked = terms.l1 > 0
    lower = xp.where(kinked & (start >= 0), xp.maximum(terms.lower, 0), terms.lower)
    upper = xp.where(kinked & (start <= 0), xp.minimum(terms.upper, 0), terms.upper)
    # Stopping at the 1st, 2nd, 4th, ... obstacle tries dropping that many coefficients at once.
    ranks = 2 ** np.arange(len(start).bit_length())[::-1] - 1

    def iterate(state: tuple[Array, Array]) -> tuple[Array, Array]:
        coef, _ = state
        pull = quadratic.residual(coef).correlation - terms.l2 * coef - terms.l1 * xp.sign(coef)
        free = varies & (lower < coef) & (coef < upper)
        direction = quadratic.hessian.solve(free, terms.l2, pull)
        direction = xp.where(xp.isfinite(direction).all(), direction, 0)
        obstacle = xp.where(direction > 0, upper, lower)
        reach = ratio(xp.abs(obstacle - coef), xp.abs(direction), xp.inf)

        def best_stop() -> Array:
            lengths = xp.append(1, xp.minimum(xp.sort(reach)[ranks], 1))[:, None]
            stops = xp.where(
                reach[None] <= lengths, obstacle[None], coef[None] + lengths * direction[None]
            )
            moves = stops - coef[None]
            curved = quadratic.hessian.times(moves) + terms.l2[None] * moves
            return stops[xp.argmin((moves * (curved / 2 - pull[None])).sum(axis=1))]

        blocked = reach.min() <= 1
        return xp.clip(either(blocked, best_stop, lambda: coef + direction), lower, upper), blocked

    return while_loop(lambda state: state[1], iterate, (start, xp.array(True)))[0]
