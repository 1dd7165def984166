"""The kernel for L1 terms and bounds. It is whole matrix products, compiled or in NumPy.

Each round takes a few accelerated proximal steps, which decide what is zero or on a bound, and
then Newton steps on the rest. Once that guess is right, one Newton step lands on the optimum.
"""

from typing import NamedTuple

import numpy as np
from jax import lax

from jaxreg._arrays import Array, either, namespace, ratio, repeat, tracing, while_loop
from jaxreg.penalties import soft_threshold
from jaxreg.solvers.quadratic import (
    Quadratic,
    Residual,
    Terms,
    doubt_of,
    duality_gap,
    largest_eigenvalue,
)
from jaxreg.solvers.solution import Status, judge

IDLE_ROUNDS = 8


class Fit(NamedTuple):
    coef: Array
    gap: Array
    n_iter: Array
    status: Array

    @classmethod
    def presumed(cls, coefs: np.ndarray, gaps: np.ndarray) -> "Fit":
        """Fits of one round each, marked as converged. Redo any whose gap is too large."""
        rounds, statuses = np.empty((2, len(gaps)), int)
        rounds[:], statuses[:] = 1, int(Status.CONVERGED)
        return cls(coefs, gaps, rounds, statuses)

    def fill(self, which: slice, other: "Fit") -> None:
        for field, values in zip(self, other, strict=True):
            field[which] = values


class _Point(NamedTuple):
    coef: Array
    residual: Residual


class _Search(NamedTuple):
    point: _Point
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
    most_doubt = quadratic.yy + 100 * doubt_of(terms.clip(0), variance)

    def keeps_digits(coef: Array) -> Array:
        """Rounding can curve a Hessian downwards, and steps would follow that without end."""
        return doubt_of(coef, variance) <= most_doubt

    def at_alpha(start: _Point, alpha: Array) -> tuple[_Point, Fit]:
        scaled = terms.scaled(alpha)

        def gap_at(point: _Point) -> Array:
            return duality_gap(*point, scaled, spread, quadratic.yy)

        def unfinished(search: _Search) -> Array:
            return (search.gap > tol) & (search.rounds < max_iter) & (search.idle < IDLE_ROUNDS)

        def one_round(search: _Search) -> _Search:
            point = _proximal_steps(quadratic, scaled, search.point, step)
            point = _newton_steps(quadratic, scaled, point, variance > 0)
            gap, before = gap_at(point), _face(search.point.coef, scaled)
            moved = (gap < search.gap / 2) | xp.any(_face(point.coef, scaled) != before)
            found = _Search(point, gap, search.rounds + 1, xp.where(moved, 0, search.idle + 1))
            stopped = search._replace(rounds=found.rounds, idle=0 * found.idle + IDLE_ROUNDS)
            return either(keeps_digits(point.coef), lambda: found, lambda: stopped)

        zero = xp.zeros((), int)
        end = while_loop(unfinished, one_round, _Search(start, gap_at(start), zero, zero))
        failure = xp.where(end.rounds >= max_iter, int(Status.MAX_ITER), int(Status.STALLED))
        return end.point, Fit(end.point.coef, end.gap, end.rounds, judge(end.gap, tol, failure))

    point = _at(quadratic, quadratic.usable(xp.where(keeps_digits(start), start, 0), terms))
    if tracing():
        return lax.scan(at_alpha, point, alphas)[1]
    fits: list[Fit] = []
    for index, alpha in enumerate(alphas):
        if index > 1 and alphas[index - 2] > alphas[index - 1]:
            # Between its kinks, a path is about linear in alpha.
            ahead = (alphas[index - 1] - alpha) / (alphas[index - 2] - alphas[index - 1])
            guess = point.coef + min(ahead, 1) * (point.coef - fits[-2].coef)
            point = _at(quadratic, terms.clip(guess * (guess * point.coef > 0)))
        point, fit = at_alpha(point, alpha)
        fits.append(fit)
    return Fit(*map(np.array, zip(*fits, strict=True)))


def _at(quadratic: Quadratic, coef: Array) -> _Point:
    return _Point(coef, quadratic.residual(coef))


def _face(coef: Array, terms: Terms) -> Array:
    """A code for each coefficient's sign, and for whether it sits on a bound."""
    xp = namespace()
    on_bound = (coef <= terms.lower) | (coef >= terms.upper)
    return xp.where(terms.l1 > 0, xp.sign(coef), 0) + 3 * on_bound


def _proximal_steps(quadratic: Quadratic, terms: Terms, start: _Point, step: Array) -> _Point:
    """FISTA, for about as long as one Newton step takes."""
    shrink, threshold = 1 / (1 + step * terms.l2), step * terms.l1

    def iterate(count: Array, state: tuple[_Point, Array]) -> tuple[_Point, Array]:
        point, before = state
        # A gradient step is linear, so the momentum can be added after it.
        moved = point.coef + step * point.residual.correlation
        ahead = moved + (count / (count + 3)).astype(moved.dtype) * (moved - before)
        coef = terms.clip(shrink * soft_threshold(ahead, threshold))
        return _at(quadratic, coef), moved

    return repeat(quadratic.hessian.steps_a_solve(), iterate, (start, start.coef))[0]


def _newton_steps(quadratic: Quadratic, terms: Terms, start: _Point, varies: Array) -> _Point:
    """Minimise with the signs held. A coefficient that reaches zero or a bound stays there."""
    xp, kinked = namespace(), terms.l1 > 0
    lower = xp.where(kinked & (start.coef >= 0), xp.maximum(terms.lower, 0), terms.lower)
    upper = xp.where(kinked & (start.coef <= 0), xp.minimum(terms.upper, 0), terms.upper)
    of_l1 = terms.l1 * xp.sign(start.coef)
    # Stopping at the 1st, 2nd, 4th, ... obstacle tries dropping that many coefficients at once.
    ranks = 2 ** np.arange(len(lower).bit_length())[::-1] - 1

    def pull_at(point: _Point) -> Array:
        return point.residual.correlation - terms.l2 * point.coef - of_l1

    def iterate(state: tuple[_Point, Array]) -> tuple[_Point, Array]:
        coef, pull = state[0].coef, pull_at(state[0])
        free = varies & (lower < coef) & (coef < upper)
        direction = quadratic.hessian.solve(free, terms.l2, pull)
        direction = xp.where(xp.isfinite(direction).all(), direction, 0)
        whole = _at(quadratic, xp.clip(coef + direction, lower, upper))
        blocked = xp.any(free & ((whole.coef == lower) | (whole.coef == upper)))

        def best_stop() -> _Point:
            obstacle = xp.where(direction > 0, upper, lower)
            reach = ratio(xp.abs(obstacle - coef), xp.abs(direction), xp.inf)
            lengths = xp.minimum(xp.sort(reach)[ranks], 1)[:, None]
            stops = xp.where(
                reach[None] <= lengths, obstacle[None], coef[None] + lengths * direction[None]
            )
            moves = stops - coef[None]
            curved = quadratic.hessian.times(moves) + terms.l2[None] * moves
            best = stops[xp.argmin((moves * (curved / 2 - pull[None])).sum(axis=1))]
            return _at(quadratic, xp.clip(best, lower, upper))

        rose = (whole.coef - coef) @ (pull + pull_at(whole)) < 0
        return either(blocked & rose, best_stop, lambda: whole), blocked

    return while_loop(lambda state: state[1], iterate, (start, xp.array(True)))[0]
