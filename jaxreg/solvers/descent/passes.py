"""The compiled descent: one step function, run on all rows at once or on batches of them."""

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxreg._arrays import Array, PyTree, select
from jaxreg.model import Batch, Params
from jaxreg.solvers.descent.certificate import BoundedGap, EstimatedGap
from jaxreg.solvers.descent.rules import Rule, no_worse
from jaxreg.solvers.descent.shuffle import permutation
from jaxreg.solvers.descent.task import STATIC, Point, Task
from jaxreg.solvers.loop import scan_while_running
from jaxreg.solvers.solution import RUNNING, History, Status, judge

# Multiples of the objective at zero or at the start: past the first a run is stopped, and a run
# that ends past the second has also diverged.
HOPELESS, TOO_HIGH = 1e12, 10


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Plan:
    rule: Rule
    certificate: BoundedGap | EstimatedGap | None
    gap_unit: Array
    objective_at_zero: Array
    tol: Array | None
    max_iter: Array
    seed: Array | None
    """`None` keeps the rows in their order."""
    batch_size: int | None = field(metadata=STATIC)
    """`None` is all rows at once."""
    record_params: bool = field(metadata=STATIC)


class State(NamedTuple):
    current: Point
    memory: PyTree
    answer: Params
    objective: Array
    """At `answer`, which an adaptive rule keeps at its best point so far."""
    gap: Array | None
    height: Array
    """The scale on which divergence is judged."""
    n_iter: Array
    status: Array


@jax.jit
def begin(task: Task, plan: Plan, params: Params) -> State:
    point = task.evaluate(params)
    gap, status = _gap(task, plan, point), jnp.full((), RUNNING, int)
    if gap is not None:
        status = judge(gap, plan.tol, status)
    height = jnp.maximum(jnp.abs(point.objective), jnp.abs(plan.objective_at_zero))
    memory = plan.rule.start(task, point)
    return State(point, memory, params, point.objective, gap, height, jnp.zeros((), int), status)


@functools.partial(jax.jit, static_argnames="length")
def advance(task: Task, plan: Plan, state: State, length: int) -> tuple[State, History]:
    def record(state: State) -> History:
        return History(state.objective, state.answer if plan.record_params else None)

    return scan_while_running(functools.partial(_one_pass, task, plan), record, state, length)


def _one_pass(task: Task, plan: Plan, state: State) -> State:
    def step(carry: tuple[Params, PyTree], batch: Batch | None) -> tuple[Params, PyTree]:
        params, memory = carry
        # The gradient over all rows came with the last objective.
        slope = state.current.gradient if batch is None else task.slope(params, batch)
        return plan.rule.step(task, params, memory, task.with_penalty(params, slope), batch)

    carry = (state.current.params, state.memory)
    if plan.batch_size is None:
        params, memory = step(carry, None)
    else:
        size = len(task.all_rows)
        order = (
            jnp.arange(size) if plan.seed is None else permutation(size, plan.seed, state.n_iter)
        )
        params, memory = task.all_rows.fold(step, carry, order, plan.batch_size)
    point, memory = plan.rule.review(task, state.current, task.evaluate(params), memory)
    return _conclude(
        task, plan, state._replace(current=_carried(plan, point), memory=memory), point
    )


def _carried(plan: Plan, point: Point) -> Point:
    """Batches need no gradient from the pass before. Dropping it lets XLA skip computing it."""
    if plan.batch_size is None:
        return point
    nothing = jax.tree.map(jnp.zeros_like, point.gradient)
    return point._replace(gradient=nothing, true_gradient=nothing)


def _conclude(task: Task, plan: Plan, state: State, point: Point) -> State:
    """Count the pass, take its point as the answer if it qualifies, and decide whether to stop."""
    gap, n_iter = _gap(task, plan, point), state.n_iter + 1
    is_last = n_iter >= plan.max_iter
    status = jnp.where(is_last, int(Status.COMPLETED if gap is None else Status.MAX_ITER), RUNNING)
    if plan.rule.adaptive:
        keep = no_worse(point.objective, state.objective)
        keep = keep if gap is None else keep | (gap <= plan.tol)
    else:
        keep = jnp.isfinite(point.objective) & jnp.isfinite(point.params.coef).all()
        limit = jnp.where(is_last, TOO_HIGH, HOPELESS) * state.height
        status = jnp.where(keep & (point.objective <= limit), status, int(Status.DIVERGED))
    answer, objective, gap = select(
        keep, (point.params, point.objective, gap), (state.answer, state.objective, state.gap)
    )
    status = status if gap is None else judge(gap, plan.tol, status)
    return state._replace(answer=answer, objective=objective, gap=gap, n_iter=n_iter, status=status)


def _gap(task: Task, plan: Plan, point: Point) -> Array | None:
    return None if plan.certificate is None else plan.certificate(task, point, plan.gap_unit)
