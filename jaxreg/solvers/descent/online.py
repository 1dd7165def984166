"""SGD and MBGD on a stream: one pass over each chunk, with all state carried to the next."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg._arrays import Array, PyTree, ratio
from jaxreg.data.dataset import Dataset
from jaxreg.data.moments import Moments
from jaxreg.losses import constant_curvature
from jaxreg.model import Batch, Params
from jaxreg.solvers.descent import setup
from jaxreg.solvers.descent.base import Descent
from jaxreg.solvers.descent.certificate import Baseline
from jaxreg.solvers.descent.rules import Rule, descend
from jaxreg.solvers.descent.task import Point, Task
from jaxreg.solvers.problem import Problem

BLOCK = 2**17
"""Numbers in one compiled call. Blocks are padded, so a new length of chunk compiles nothing."""
RECENT_ROWS = 64
FIRST_ROWS = 4096
BLOWN_UP = 1e6
"""A multiple of the highest loss that the model zero has had on any chunk."""


class Walk(NamedTuple):
    """One target's descent so far."""

    params: Params
    memory: tuple[Array, ...]
    """The leaves of the rule's memory."""
    centre: Array
    """What was taken off the columns that `params` and `memory` refer to."""
    height: float
    answer: Params
    diverged: bool


class _Averages(NamedTuple):
    n_rows: Array
    params: Params
    gradient: Params
    shape: Array
    """The recent rows' mean loss, squared slope and second derivative."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class AveragedRate(Rule):
    """The "auto" of a stream, on columns standardised by the rows so far.

    No pass can be undone here, so no step may go past the minimum of its own batch. The rate
    falls with the root of the rows seen, and the answer is an average of the later iterates.
    """

    variance: Array
    of_penalty: Array
    size: Array
    """The rows in a batch, without padding."""

    def start(self, task: Task, point: Point) -> _Averages:
        zeros = jax.tree.map(jnp.zeros_like, point.params)
        return _Averages(zeros.intercept, point.params, zeros, jnp.zeros(3))

    def step(
        self, task: Task, params: Params, memory: _Averages, gradient: Params, batch: Batch | None
    ) -> tuple[Params, PyTree]:
        assert batch is not None
        n_rows, shape = memory.n_rows + self.size, memory.shape
        if not constant_curvature(task.loss):
            share = self.size / jnp.minimum(n_rows, self.size + RECENT_ROWS)
            shape += share * (_shape_of_loss(task, params, batch) - shape)
        curvature, metric = self._metric(task, shape)
        way = jax.tree.map(jnp.multiply, metric, gradient)
        bend = curvature * batch.shares(batch.predict(way) ** 2).sum()
        bend += self.of_penalty @ way.coef**2
        fall = way.coef @ gradient.coef + way.intercept * gradient.intercept
        stable = 1 / (1 + 2 * (len(way.coef) + 1) / self.size)
        rate = jnp.minimum(jnp.minimum(stable, self.size / jnp.sqrt(n_rows)), ratio(fall, bend, 1))
        moved = descend(task, params, gradient, Params(rate * metric.coef, rate * metric.intercept))
        # Row t counts in proportion to t², which soon forgets the start.
        share = 3 * self.size / (n_rows + 2 * self.size)
        means = jax.tree.map(
            lambda mean, new: mean + share * (new - mean),
            (memory.params, memory.gradient),
            (moved, gradient),
        )
        return moved, _Averages(n_rows, means[0], means[1], shape)

    def answer(self, task: Task, memory: _Averages) -> Params:
        """The average, with what only noise has moved off zero or off a bound put back."""
        mean, terms = memory.params, task.terms
        ideal = descend(task, mean, memory.gradient, self._metric(task, memory.shape)[1]).coef
        at_rest = (ideal == 0) | (ideal == terms.lower) | (ideal == terms.upper)
        coef = terms.clip(jnp.where(at_rest, ideal, mean.coef))
        return mean._replace(coef=coef)

    def _metric(self, task: Task, shape: Array) -> tuple[Array, Params]:
        loss, squared_slope, second = shape
        # Far out on a robust loss the second derivative vanishes, but a parabola still fits.
        measured = jnp.maximum(second, ratio(squared_slope, 2 * loss))
        curvature = constant_curvature(task.loss) or jnp.where(measured > 0, measured, 1)
        steps = task.penalty.steps(ratio(1, curvature * self.variance + self.of_penalty))
        return curvature, Params(steps, 1 / curvature)


def walk_on(
    solver: Descent,
    problem: Problem,
    before: Walk | Params | None,
    seen: Moments,
    order: np.ndarray,
    mean_weight: float,
) -> Walk:
    """Step through the rows of `problem` in `order`. `seen` covers them and all rows before."""
    problem, data = setup.with_pinned_functions(problem), problem.data
    task = Task(
        None,
        None,
        problem.loss,
        problem.penalty,
        setup.terms_of(problem),
        bounded=problem.bounds is not None,
        fit_intercept=problem.fit_intercept,
        gradient=setup.pinned_gradient(solver.gradient, problem),
        proximal=solver.l1 == "proximal",
    )
    if task.own_prox and (task.bounded or solver.optimizer is not None):
        raise ValueError("a penalty's own prox cannot be combined with bounds or an optimizer")
    seen = seen if problem.fit_intercept else seen.about_zero()
    centre = seen.x_mean * solver.is_adaptive
    if solver.is_adaptive:
        rule: Rule = AveragedRate(seen.variance, setup.penalty_curvature(problem), 1.0)
    else:
        rule = solver._rule(problem, None)
    start = before if isinstance(before, Walk) else _first_point(solver, problem, before, centre)
    task, carry = setup.in_precision((task, _carry(task, rule, start, centre)), float)

    def rows_at(index: np.ndarray) -> Batch:
        X, Y, weights = data.subset(index).block()
        return Batch(X - centre, Y[:, 0], None if weights is None else weights / mean_weight)

    size = solver.rows_a_step(2 ** (len(order) - 1).bit_length()) or 1
    capacity = size * max(1, BLOCK // (size * data.n_features))
    in_batches = len(order) - len(order) % size
    for first in range(0, in_batches, capacity):
        rows = rows_at(order[first : min(first + capacity, in_batches)])
        carry = _steps(task, _sized(rule, size), carry, *_padded(rows, size, capacity))
    if short := len(order) - in_batches:
        rows, size = rows_at(order[in_batches:]), short if callable(solver.gradient) else size
        if short < size:  # Rows of no weight fill the batch, and the others make up for them.
            weights = (np.ones(short) if rows.weights is None else rows.weights) * size / short
            rows = rows_at(np.resize(order[in_batches:], size))
            rows = rows._replace(weights=np.pad(weights, (0, size - short)))
        carry = _steps(task, _sized(rule, short), carry, *_padded(rows, size, size))

    sample = rows_at(np.resize(order[-RECENT_ROWS:], RECENT_ROWS))
    (params, memory), (answer, loss, at_zero) = jax.device_get(
        (carry, _review(task, rule, carry, sample))
    )
    height = max(float(at_zero), start.height if isinstance(start, Walk) else 0.0)
    is_tame = np.isfinite(answer.coef).all() and np.isfinite(loss)
    is_tame &= solver.is_adaptive or height == 0 or loss <= BLOWN_UP * height
    leaves = tuple(jax.tree.leaves(memory))
    return Walk(params, leaves, centre, height, setup.uncentred(answer, centre), not is_tame)


def _first_point(solver: Descent, problem: Problem, init: Params | None, centre: Array) -> Params:
    if not solver.is_adaptive:
        return setup.starting_point(problem, init, None, 0.0)
    data = problem.data
    counted = np.arange(data.n_rows) if data.weights is None else np.flatnonzero(data.weights)
    first_rows: Dataset = data.subset(counted[:FIRST_ROWS])
    best_constant = Baseline.of(replace(problem, data=first_rows)).intercept
    return setup.starting_point(problem, init, centre, best_constant)


def _carry(task: Task, rule: Rule, start: Walk | Params, centre: Array) -> tuple[Params, PyTree]:
    """The parameters and the rule's memory, for columns less `centre`."""
    params = start.params if isinstance(start, Walk) else start
    params = Params(*(np.asarray(values, float) for values in params))
    memory = rule.start(task, Point(params, 0.0, params, params))
    if not isinstance(start, Walk):
        return params, memory

    def recentred(params: Params) -> Params:
        return setup.uncentred(params, start.centre - centre)

    leaves, structure = jax.tree.flatten(memory)
    if list(map(np.shape, leaves)) != list(map(np.shape, start.memory)):
        raise ValueError("the solver keeps another kind of state than on the chunks before")
    memory = jax.tree.unflatten(structure, start.memory)
    if isinstance(memory, _Averages):
        memory = memory._replace(params=recentred(memory.params))
    return recentred(params), memory


def _sized(rule: Rule, size: int) -> Rule:
    return replace(rule, size=float(size)) if isinstance(rule, AveragedRate) else rule


def _padded(rows: Batch, size: int, capacity: int) -> tuple[Batch, int]:
    """Room for `capacity` rows, in batches of `size`, and how many of those are filled."""

    def pad(values: np.ndarray) -> np.ndarray:
        if len(values) < capacity:
            room = np.zeros((capacity - len(values), *values.shape[1:]))
            values = np.concatenate([values, room])
        return values.reshape(-1, size, *values.shape[1:])

    return jax.tree.map(pad, rows), len(rows.y) // size


@jax.jit
def _steps(task: Task, rule: Rule, carry: PyTree, batches: Batch, count: Array) -> PyTree:
    def step(index: Array, carry: tuple[Params, PyTree]) -> tuple[Params, PyTree]:
        (params, memory), batch = carry, jax.tree.map(lambda values: values[index], batches)
        gradient = task.with_penalty(params, task.slope(params, batch))
        return rule.step(task, params, memory, gradient, batch)

    return lax.fori_loop(0, count, step, carry)


@jax.jit
def _review(task: Task, rule: Rule, carry: PyTree, sample: Batch) -> tuple[Params, Array, Array]:
    params, memory = carry
    answer = rule.answer(task, memory) if isinstance(rule, AveragedRate) else params
    zero = jax.tree.map(jnp.zeros_like, params)
    return answer, task.mean_loss(answer, sample), jnp.abs(task.mean_loss(zero, sample))


def _shape_of_loss(task: Task, params: Params, batch: Batch) -> Array:
    fitted = batch.predict(params)
    slopes = jax.grad(lambda fitted: task.loss(fitted, batch.y).sum())
    slope, second = jax.jvp(slopes, (fitted,), (jnp.ones_like(fitted),))
    of_rows = jnp.abs(task.loss(fitted, batch.y)), slope**2, second
    return jnp.stack([batch.shares(values).sum() for values in of_rows])
