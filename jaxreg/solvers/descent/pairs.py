"""SGD's steps two at a time, for rows of middling width on the host.

XLA's CPU runtime compiles a loop over narrow rows whole. Otherwise it calls each operation apart,
which takes longer than the arithmetic until rows are wide. Two steps can share most of those calls.
A third would take the loop past the eight that it runs with no scheduling, and double the time.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg._arrays import Array, PyTree, select, tracing
from jaxreg.data.rows import Step
from jaxreg.losses import Huber, constant_curvature
from jaxreg.model import Batch, Params, row_losses
from jaxreg.penalties import Custom
from jaxreg.solvers.descent.task import Point, Task
from jaxreg.solvers.descent.variance import Slopes
from jaxreg.solvers.problem import Problem

WIDTHS = range(20, 257)
LONGEST_SUM = 32
"""XLA splits a sum of more terms into three operations."""


def suit(problem: Problem) -> bool:
    """Whether pairs pay. Any other loss or penalty may add operations of its own."""
    data, loss = problem.data, problem.loss
    is_simple = bool(constant_curvature(loss)) or isinstance(loss, Huber)
    is_simple &= not isinstance(problem.penalty, Custom)
    on_host = not tracing() and isinstance(data.X, np.ndarray) and not data.on_accelerator
    return is_simple and on_host and data.n_features in WIDTHS


def in_turn(step: Step) -> Step:
    """A step on a batch that takes `step` on each of its rows."""

    def on_batch(carry: PyTree, batch: Batch, notes: None) -> tuple[PyTree, None]:
        for i in range(len(batch.y)):
            row = jax.tree.map(lambda values, i=i: values[i : i + 1], batch._replace(n_real=None))
            moved = step(carry, row, None)[0]
            carry = moved if batch.n_real is None else select(i < batch.n_real, moved, carry)
        return carry, None

    return on_batch


@jax.tree_util.register_static
@dataclass(frozen=True)
class RowSlopes(Slopes):
    """The gradient of one row's loss, with its prediction found in a single operation."""

    def estimate(
        self,
        task: Task,
        params: Params,
        batch: Batch | None,
        anchor: Point,
        mean: PyTree,
        notes: Array | None,
    ) -> tuple[Params, PyTree, Array | None]:
        assert batch is not None
        row = batch.X[0]
        lanes = 4 if len(row) <= 4 * LONGEST_SUM else 8
        sums = jnp.pad(row * params.coef, (0, -len(row) % lanes)).reshape(-1, lanes).sum(axis=0)
        prediction = sum((sums[i] for i in range(lanes)), params.intercept)

        def loss(prediction: Array) -> Array:
            return batch.shares(row_losses(task.loss, prediction[None], batch.y)).sum()

        slope = jax.grad(loss)(prediction)
        return Params(slope * row, slope), None, None
