"""Update rules: how a gradient becomes a step, and what a finished pass changes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp

from jaxreg._arrays import Array, PyTree
from jaxreg.model import Batch, Params
from jaxreg.solvers.descent.task import STATIC, Point, Task


class Rule:
    """By default a rule keeps every pass, and the last iterate is the answer."""

    adaptive = False
    """Whether it undoes passes that go wrong. Then its best point so far is the answer."""

    def start(self, task: Task, point: Point) -> PyTree:
        """The memory that the rule carries from step to step."""
        raise NotImplementedError

    def step(
        self, task: Task, params: Params, memory: PyTree, gradient: Params, batch: Batch | None
    ) -> tuple[Params, PyTree]:
        raise NotImplementedError

    def settles(self, task: Task) -> bool:
        """Whether a pass ends with `settled`, which takes one more evaluation."""
        return False

    def settled(self, task: Task, point: Point) -> Params:
        raise NotImplementedError

    def review(
        self, task: Task, before: Point, after: Point, memory: PyTree
    ) -> tuple[Point, PyTree]:
        """The point that the next pass starts from."""
        return after, memory


def descend(task: Task, params: Params, gradient: Params, rate: Params) -> Params:
    """The textbook update: step against the gradient, then soft-threshold."""
    coef = task.project(params.coef - rate.coef * gradient.coef, rate.coef)
    return Params(coef, params.intercept - rate.intercept * gradient.intercept)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GivenRate(Rule):
    """A number, or a schedule over the count of steps."""

    rate: Array | None
    schedule: Callable[[Array], Array] | None = field(metadata=STATIC)

    def start(self, task: Task, point: Point) -> PyTree:
        return None if self.schedule is None else jnp.zeros((), int)

    def step(
        self, task: Task, params: Params, memory: PyTree, gradient: Params, batch: Batch | None
    ) -> tuple[Params, PyTree]:
        rate = self.rate if self.schedule is None else self.schedule(memory)
        rate = jnp.asarray(rate, params.coef.dtype)
        count = None if memory is None else memory + 1
        of_coef = task.penalty.steps(jnp.full_like(params.coef, rate)) if task.own_prox else rate
        return descend(task, params, gradient, Params(of_coef, rate)), count


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Optimizer(Rule):
    """An Optax optimiser, on the data as given.

    Its step sizes are hidden, so no soft threshold can match them. Instead it follows the
    shortest subgradient, and a coefficient that would cross zero stops there.
    """

    optimizer: Any = field(metadata=STATIC)

    def start(self, task: Task, point: Point) -> PyTree:
        return jax.tree.map(
            lambda leaf: leaf + jnp.zeros((), leaf.dtype), self._optax.init(point.params)
        )

    def step(
        self, task: Task, params: Params, memory: PyTree, gradient: Params, batch: Batch | None
    ) -> tuple[Params, PyTree]:
        def objective(params: Params) -> Array:
            return task.mean_loss(params, batch) + task.penalty(params.coef)

        terms = task.terms if task.proximal else task.terms._replace(l1=0 * task.terms.l1)
        pull = -gradient.coef
        shortest = gradient._replace(coef=terms.resistance(params.coef, pull) - pull)
        updates, new_memory = self._optax.update(
            shortest, memory, params, value=objective(params), grad=shortest, value_fn=objective
        )
        coef = params.coef + updates.coef
        side = jnp.sign(jnp.where(params.coef == 0, -shortest.coef, params.coef))
        coef = jnp.where((terms.l1 > 0) & (jnp.sign(coef) != side), 0, coef)
        intercept = params.intercept + task.fit_intercept * updates.intercept
        moved = Params(terms.clip(coef), intercept)
        return jax.tree.map(
            lambda new, old: jnp.asarray(new, old.dtype), (moved, new_memory), (params, memory)
        )

    @property
    def _optax(self) -> Any:
        import optax  # Slow to import, and only this rule needs it.

        return optax.with_extra_args_support(self.optimizer)
