"""`learning_rate="auto"`: rules that choose their own rates, on standardised columns."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxreg._arrays import Array, PyTree, epsilon, ratio, select
from jaxreg.model import Batch, Params
from jaxreg.solvers.descent.rules import Rule, descend
from jaxreg.solvers.descent.task import STATIC, Point, Task
from jaxreg.solvers.quadratic import largest_eigenvalue


class _Spectral(NamedTuple):
    rate: Array
    recent_objectives: Array
    short_rates: Array
    switch: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SpectralRate(Rule):
    """BGD's "auto": Barzilai-Borwein rates on standardised columns.

    The last step measures the curvature, so it suits any loss. Alternating its long estimate
    with the least of the recent short ones keeps it fast on ill-conditioned data.
    """

    adaptive = True
    metric: Params
    """One over each parameter's own curvature."""

    def start(self, task: Task, point: Point) -> _Spectral:
        one = jnp.ones_like(point.objective)
        first = one / len(point.params.coef)
        return _Spectral(first, jnp.full(30, point.objective), jnp.full(5, jnp.inf * one), one / 2)

    def step(
        self, task: Task, params: Params, memory: _Spectral, gradient: Params, batch: Batch | None
    ) -> tuple[Params, PyTree]:
        rate = Params(memory.rate * self.metric.coef, memory.rate * self.metric.intercept)
        return descend(task, params, gradient, rate), memory

    def review(
        self, task: Task, before: Point, after: Point, memory: _Spectral
    ) -> tuple[Point, PyTree]:
        metric = _flat(self.metric)
        moved = _flat(after.params) - _flat(before.params)
        slopes = [_flat(task.with_penalty(at.params, at.gradient)) for at in (before, after)]
        turned = jnp.where(moved == 0, 0, slopes[1] - slopes[0])
        curved = moved @ turned
        # With no curvature in sight, as on a Huber loss's straight arms, go further.
        long = ratio(moved @ ratio(moved, metric), curved, 4 * memory.rate)
        short = jnp.where(curved > 0, ratio(curved, turned @ (metric * turned)), long)
        short_rates = _push(memory.short_rates, short)
        go_short = short < memory.switch * long
        accepted = _Spectral(
            jnp.clip(jnp.where(go_short, short_rates.min(), long), 1e-30, 1e30),
            _push(memory.recent_objectives, after.objective),
            short_rates,
            memory.switch * jnp.where(go_short, 0.9, 1.1),
        )
        is_tame = no_worse(after.objective, memory.recent_objectives.max())
        return select(is_tame, (after, accepted), (before, memory._replace(rate=memory.rate / 4)))


class _Annealed(NamedTuple):
    rate: Array
    ceiling: Array
    least: Array
    """The lowest objective so far."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class AnnealedRate(Rule):
    """The "auto" of the stochastic descents.

    A pass that raises the objective shows that noise has taken over, and cuts the rate.
    """

    adaptive = True
    metric: Params
    curvature: Array
    batch_size: Array
    harmless: Array
    """Noise below this is let be, since correlated columns need all the rate that they can get."""
    noisy: bool = field(metadata=STATIC)
    """Whether the gradient's noise remains at the optimum, as it does without SVRG or SAGA."""

    def start(self, task: Task, point: Point) -> _Annealed:
        rows = task.all_rows
        sample = rows.evenly_spaced(512)
        squares = self.curvature * self.metric.coef
        root = (squares > 0) * jnp.sqrt(jnp.where(squares > 0, squares, 1))
        of_all = largest_eigenvalue(
            lambda v: root * (sample.shares(sample.X @ (root * v)) @ sample.X), root, steps=6
        )
        of_one_row = len(root) + 1
        stable = 1 / (jnp.maximum(of_all, 1) + 2 * of_one_row / self.batch_size)
        # On many rows a far smaller rate still crosses the distance in a pass, with less noise.
        rate = jnp.minimum(stable, 20 * self.batch_size / rows.count)
        return _Annealed(rate, point.objective, point.objective)

    def step(
        self, task: Task, params: Params, memory: _Annealed, gradient: Params, batch: Batch | None
    ) -> tuple[Params, PyTree]:
        assert batch is not None
        # A short last batch is noisier, so each of its rows counts no more than any other.
        rate = memory.rate * (batch.size / self.batch_size)
        rates = Params(rate * self.metric.coef, rate * self.metric.intercept)
        return descend(task, params, gradient, rates), memory

    def review(
        self, task: Task, before: Point, after: Point, memory: _Annealed
    ) -> tuple[Point, PyTree]:
        is_tame = no_worse(after.objective, memory.ceiling)
        rose = after.objective > jnp.maximum(before.objective, memory.least + self.harmless)
        rate = memory.rate * jnp.where(is_tame, jnp.where(rose, 0.7, 1.05), 0.3)
        point = select(is_tame, after, before)
        return point, _Annealed(rate, memory.ceiling, jnp.minimum(memory.least, point.objective))

    def settles(self, task: Task) -> bool:
        has_l1 = task.proximal and task.penalty.l1 is not None
        return self.noisy and (has_l1 or task.bounded or task.own_prox)

    def settled(self, task: Task, point: Point) -> Params:
        """Noise keeps nudging coefficients off zero and off their bounds. Put those back."""
        gradient = task.with_penalty(point.params, point.gradient)
        if task.own_prox:  # It may tie the coefficients together, so all take one safe step.
            safe = Params(self.metric.coef / len(gradient.coef), 0.0)
            return descend(task, point.params, gradient, safe)
        ideal = descend(task, point.params, gradient, self.metric).coef
        at_rest = (ideal == 0) | (ideal == task.terms.lower) | (ideal == task.terms.upper)
        return point.params._replace(coef=jnp.where(at_rest, ideal, point.params.coef))


def no_worse(objective: Array, than: Array) -> Array:
    """Whether `objective` is finite and, rounding aside, at most `than`."""
    return jnp.isfinite(objective) & (objective <= than + 16 * epsilon(objective) * jnp.abs(than))


def _flat(params: Params) -> Array:
    return jnp.append(params.coef, params.intercept)


def _push(window: Array, value: Array) -> Array:
    return jnp.append(window[1:], value)
