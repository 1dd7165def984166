"""The compiled descent: one step function, run on all rows at once or on batches of them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg._arrays import Array, PyTree, select
from jaxreg.model import Batch, Params
from jaxreg.solvers.descent.adaptive import no_worse
from jaxreg.solvers.descent.certificate import BoundedGap, EstimatedGap
from jaxreg.solvers.descent.pairs import RowSlopes, in_turn
from jaxreg.solvers.descent.rules import Rule
from jaxreg.solvers.descent.shuffle import permutation
from jaxreg.solvers.descent.task import STATIC, Point, Task
from jaxreg.solvers.descent.variance import Slopes
from jaxreg.solvers.loop import scan_while_running
from jaxreg.solvers.solution import RUNNING, History, Status, judge

# Multiples of the objective at zero or at the start: past the first a run is stopped, and a run
# that ends past the second has also diverged.
HOPELESS, TOO_HIGH = 1e12, 10
IDLE_PASSES = 1000
"""An adaptive rule has stalled after this many with no gain in the objective or the gap."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Plan:
    rule: Rule
    slopes: Slopes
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
    """The rule's."""
    table: PyTree
    """What `Plan.slopes` remembers."""
    answer: Params
    objective: Array
    """At `answer`, which an adaptive rule keeps at its best point so far."""
    gap: Array | None
    height: Array
    """The scale on which divergence is judged."""
    record: Array
    """The objective and the gap, each as it was when it last clearly fell."""
    idle: Array
    n_iter: Array
    status: Array


@jax.jit
def begin(task: Task, plan: Plan, start: Params | Point) -> State:
    point = start if isinstance(start, Point) else task.evaluate(start)
    gap, status = _gap(task, plan, point), jnp.full((), RUNNING, int)
    if gap is not None:
        status = judge(gap, plan.tol, status)
    zero, slope = jnp.zeros((), int), task.with_penalty(point.params, point.true_gradient)
    can_start = jnp.isfinite(point.objective) & jnp.isfinite(jnp.append(*slope)).all()
    return State(
        current=point,
        memory=plan.rule.start(task, point),
        table=plan.slopes.start(task, point),
        answer=point.params,
        objective=point.objective,
        gap=gap,
        height=jnp.maximum(jnp.abs(point.objective), jnp.abs(plan.objective_at_zero)),
        record=jnp.full(2, jnp.inf, point.objective.dtype),
        idle=zero,
        n_iter=zero,
        status=jnp.where(can_start, status, int(Status.DIVERGED)),
    )


@functools.partial(jax.jit, static_argnames="length")
def advance(task: Task, plan: Plan, state: State, length: int) -> tuple[State, History]:
    one_pass = functools.partial(_one_pass, task, plan, task.evaluate)
    return scan_while_running(one_pass, functools.partial(_history, plan), state, length)


def advance_in_threads(task: Task, plan: Plan, state: State, length: int) -> tuple[State, History]:
    """`advance` for passes so long that the host can afford to share out their evaluation."""
    records = []
    for _ in range(length):
        if int(state.status) == RUNNING:
            state = _one_pass(task, plan, task.evaluate_in_threads, state)
        records.append(_history(plan, state))
    return state, jax.tree.map(lambda *leaves: np.stack(leaves), *records)


def _history(plan: Plan, state: State) -> History:
    return History(state.objective, state.answer if plan.record_params else None)


def _one_pass(task: Task, plan: Plan, evaluate: Callable[[Params], Point], state: State) -> State:
    params, memory, table = _sweep(task, plan, state)
    point = evaluate(params)
    if plan.rule.settles(task):
        point = evaluate(_settled(task, plan, point))
    return _conclude(task, plan, state, point, memory, table)


@jax.jit
def _sweep(task: Task, plan: Plan, state: State) -> tuple[Params, PyTree, PyTree]:
    """The steps of one pass."""

    def step(carry: PyTree, batch: Batch | None, notes: Array | None) -> tuple[PyTree, PyTree]:
        params, memory, mean = carry
        slope, mean, notes = plan.slopes.estimate(task, params, batch, state.current, mean, notes)
        moved = plan.rule.step(task, params, memory, task.with_penalty(params, slope), batch)
        return (*moved, mean), notes

    mean, notes = state.table
    carry = (state.current.params, state.memory, mean)
    if plan.batch_size is None:
        carry, notes = step(carry, None, notes)
    else:
        rows = task.all_rows
        order = jnp.arange(len(rows))
        if plan.seed is not None:
            order = permutation(len(rows), plan.seed, state.n_iter, rows.count)
        if isinstance(plan.slopes, RowSlopes):
            carry, notes = rows.fold(in_turn(step), carry, order, 2)
        else:
            carry, notes = rows.fold(step, carry, order, plan.batch_size, notes)
    params, memory, mean = carry
    return params, memory, (mean, notes)


@jax.jit
def _settled(task: Task, plan: Plan, point: Point) -> Params:
    return plan.rule.settled(task, point)


def _carried(plan: Plan, point: Point) -> Point:
    """Dropping a gradient that the next pass does not need lets XLA skip computing it."""
    if plan.batch_size is None or plan.slopes.uses_last_gradient:
        return point
    nothing = jax.tree.map(jnp.zeros_like, point.gradient)
    return point._replace(gradient=nothing, true_gradient=nothing)


@jax.jit
def _conclude(
    task: Task, plan: Plan, state: State, reached: Point, memory: PyTree, table: PyTree
) -> State:
    """Count the pass, take its point as the answer if it qualifies, and decide whether to stop."""
    point, memory = plan.rule.review(task, state.current, reached, memory)
    gap, n_iter = _gap(task, plan, reached), state.n_iter + 1
    is_last = n_iter >= plan.max_iter
    status = jnp.where(is_last, int(Status.COMPLETED if gap is None else Status.MAX_ITER), RUNNING)
    if plan.rule.adaptive:
        accepted = point.objective == reached.objective
        table = select(accepted, table, state.table)
        keep = no_worse(reached.objective, state.objective)
        if gap is not None:
            keep |= (gap <= plan.tol) & accepted
            state = _watch_progress(state, reached.objective, gap)
            status = jnp.where(state.idle >= IDLE_PASSES, int(Status.STALLED), status)
    else:
        keep = jnp.isfinite(reached.objective) & jnp.isfinite(jnp.append(*reached.params)).all()
        limit = jnp.where(is_last, TOO_HIGH, HOPELESS) * state.height
        tame = keep & ((reached.objective <= limit) | (state.height == 0))
        status = jnp.where(tame, status, int(Status.DIVERGED))
    answer, objective, gap = select(
        keep, (reached.params, reached.objective, gap), (state.answer, state.objective, state.gap)
    )
    return state._replace(
        current=_carried(plan, point),
        memory=memory,
        table=table,
        answer=answer,
        objective=objective,
        gap=gap,
        n_iter=n_iter,
        status=status if gap is None else judge(gap, plan.tol, status),
    )


def _watch_progress(state: State, objective: Array, gap: Array) -> State:
    gains = jnp.array([~no_worse(state.record[0], objective), gap < state.record[1] / 2])
    record = jnp.where(gains, jnp.array([objective, gap]), state.record)
    return state._replace(record=record, idle=jnp.where(gains.any(), 0, state.idle + 1))


def _gap(task: Task, plan: Plan, point: Point) -> Array | None:
    return None if plan.certificate is None else plan.certificate(task, point, plan.gap_unit)
