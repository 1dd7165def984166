"""The descents' rows on several devices. Each device reads its own, and their gradients add up."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, PartitionSpec

from jaxreg._arrays import Array, PyTree, tracing
from jaxreg.data import placement
from jaxreg.data.dataset import Dataset
from jaxreg.data.padded_rows import PaddedRows, suits_padding
from jaxreg.data.placement import AXIS
from jaxreg.data.rows import Rows, Step
from jaxreg.model import Batch

OWN, SHARED = PartitionSpec(AXIS), PartitionSpec()


def rows_where_they_lie(
    data: Dataset, centre: Array | None, *, dense: bool, whole_batches: bool
) -> Rows:
    """`whole_batches` is for a step that must see a batch's rows and no others."""
    if data.is_placed and len(data.X.devices()) > 1:
        X = placement.by_rows(data.X)
        is_spread = isinstance(X, jax.Array) and len(X.devices()) > 1
        if is_spread and (data.rows is None or not whole_batches):
            return SpreadRows.on(replace(data, X=X), centre, whole_batches)
        data = replace(data, X=np.asarray(X), Y=np.asarray(data.Y))
    if _is_too_large_to_send(data) and (host := placement.host_device()):
        # Every pass would send all rows again, which takes longer than the host takes to use them.
        with jax.default_device(host):
            return jax.device_put(Rows.of(data, centre, dense=dense), host)
    if suits_padding(data) and not dense:
        return PaddedRows.on(data, centre)
    return Rows.of(data, centre, dense=dense)


def _is_too_large_to_send(data: Dataset) -> bool:
    if tracing() or not isinstance(data.X, np.ndarray) or not data.on_accelerator:
        return False
    return not placement.has_room(placement.default_device(), 8 * data.n_rows * data.X.shape[1])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SpreadRows(Rows):
    """The batches are those of a single device, so the iterates are too."""

    members: Array | None
    """The rows in use, if not all."""
    weights_in_mean: Array | None
    """`weights`, and zero for the rows not in use, scaled to average 1 over all of X."""
    mesh: Mesh = field(metadata={"static": True})
    whole_batches: bool = field(metadata={"static": True})

    @classmethod
    def on(cls, data: Dataset, centre: Array | None, whole_batches: bool) -> "SpreadRows":
        X, members = data.X, None if data.rows is None else np.asarray(data.rows)
        weights = in_mean = data.weights
        if weights is not None:
            weights = in_mean = weights * (data.n_rows / data.total_weight)
        if members is not None:
            counts = np.bincount(members, minlength=len(X)) * (len(X) / len(members))
            in_mean = counts if weights is None else counts * weights
        y, weights, in_mean = placement.beside((data.Y[:, 0], weights, in_mean), X)
        return cls(
            X=X,
            y=y,
            weights=weights,
            expansion=data.expansion,
            centre=centre,
            block_rows=cls.rows_a_block(data),
            sparse=False,
            members=members,
            weights_in_mean=in_mean,
            mesh=X.sharding.mesh,
            whole_batches=whole_batches,
        )

    def __len__(self) -> int:
        return len(self.y if self.members is None else self.members)

    def take(self, index: Array) -> Batch:
        """Unless it must be whole, a batch has each row on every device, weighted on only one."""
        rows = index if self.members is None else self.members[index]

        def of_own(own: Rows) -> Batch:
            local = rows - lax.axis_index(AXIS) * len(own)
            is_own = (local >= 0) & (local < len(own))
            batch = own.take(jnp.clip(local, 0, len(own) - 1))
            if self.whole_batches:
                return lax.psum(jax.vmap(_or_zeros)(is_own, batch), AXIS)
            weights = 1.0 if batch.weights is None else batch.weights
            return batch._replace(weights=jnp.where(is_own, weights, 0))

        if self.whole_batches:
            return self._on_each_device(of_own, self.weights, SHARED)
        return self._on_each_device(of_own, self.weights, OWN)._replace(n_real=len(index))

    def mean(
        self, of_batch: Callable[[Batch], PyTree], part: Array = 0, n_parts: int = 1
    ) -> PyTree:
        def of_own(own: Rows) -> PyTree:
            return lax.pmean(own.mean(of_batch, part, n_parts), AXIS)

        return self._on_each_device(of_own, self.weights_in_mean, SHARED)

    def fold(
        self, step: Step, carry: PyTree, order: Array, batch_size: int, notes: Array | None = None
    ) -> tuple[PyTree, Array | None]:
        if self.whole_batches:
            return super().fold(step, carry, order, batch_size, notes)

        def on_batch(carry: PyTree, index: Array) -> tuple[PyTree, None]:
            return step(carry, self.take(index), None)[0], None

        stop = len(self) - len(self) % batch_size
        carry = lax.scan(on_batch, carry, order[:stop].reshape(-1, batch_size))[0]
        return on_batch(carry, order[stop:]) if stop < len(self) else (carry, None)

    def _on_each_device(
        self, work: Callable[[Rows], PyTree], weights: Array | None, result: PartitionSpec
    ) -> PyTree:
        def on_own(X: Array, y: Array, weights: Array | None) -> PyTree:
            return work(Rows(X, y, weights, self.expansion, self.centre, self.block_rows, False))

        mapped = jax.shard_map(
            on_own, mesh=self.mesh, in_specs=OWN, out_specs=result, check_vma=False
        )
        return mapped(self.X, self.y, weights)


def _or_zeros(is_kept: Array, row: Batch) -> Batch:
    return jax.tree.map(lambda values: jnp.where(is_kept, values, 0), row)
