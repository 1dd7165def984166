"""How a batch stands in for all rows: as it is, or with the noise taken out by SVRG or SAGA."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxreg import analytic
from jaxreg._arrays import Array, PyTree
from jaxreg.model import Batch, Params
from jaxreg.solvers.descent.task import Point, Task


@jax.tree_util.register_static
@dataclass(frozen=True)
class Slopes:
    """The gradient of the batch's mean loss."""

    noisy = True
    uses_last_gradient = False

    def start(self, task: Task, point: Point) -> tuple[PyTree, Array | None]:
        """What goes from step to step, and a note on each row."""
        return None, None

    def estimate(
        self,
        task: Task,
        params: Params,
        batch: Batch | None,
        anchor: Point,
        mean: PyTree,
        notes: Array | None,
    ) -> tuple[Params, PyTree, Array | None]:
        """The estimate in a pass that began at `anchor`, and the new `mean` and `notes`."""
        # The gradient over all rows came with the last objective.
        return anchor.gradient if batch is None else task.slope(params, batch), None, None


@jax.tree_util.register_static
@dataclass(frozen=True)
class AnchoredSlopes(Slopes):
    """SVRG: the whole gradient at the start of the pass, plus the batch's change since then."""

    noisy = False
    uses_last_gradient = True

    def estimate(
        self,
        task: Task,
        params: Params,
        batch: Batch | None,
        anchor: Point,
        mean: PyTree,
        notes: Array | None,
    ) -> tuple[Params, PyTree, Array | None]:
        slopes = task.slope(params, batch), task.slope(anchor.params, batch), anchor.gradient
        return jax.tree.map(lambda now, then, whole: now - then + whole, *slopes), None, None


@jax.tree_util.register_static
@dataclass(frozen=True)
class RememberedSlopes(Slopes):
    """SAGA: the mean of every row's latest gradient, plus the batch's change since its last visit.

    A row's gradient is the row times one number, so only that number is kept. All start at zero.
    """

    noisy = False

    def start(self, task: Task, point: Point) -> tuple[PyTree, Array | None]:
        return jax.tree.map(jnp.zeros_like, (point.params, task.all_rows.y))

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
        prediction, y = batch.predict(params), batch.y
        if task.gradient == "analytic":
            slopes = analytic.loss_derivatives(task.loss, prediction, y)[0]
        else:
            slopes = jax.grad(lambda prediction: task.loss(prediction, y).sum())(prediction)
        changes = batch.shares(slopes - notes)
        change = Params(changes @ batch.X, changes.sum())
        share = batch.size / task.all_rows.count
        new_mean = jax.tree.map(lambda mean, change: mean + share * change, mean, change)
        return jax.tree.map(jnp.add, mean, change), new_mean, slopes
