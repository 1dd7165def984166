"""Few rows, padded to one of a few lengths, so that data sets of many sizes share compiled code."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg._arrays import Array, PyTree, tracing
from jaxreg.data.blocks import padded_size
from jaxreg.data.dataset import Dataset
from jaxreg.data.rows import ALIGNMENT, Rows, Step
from jaxreg.model import Batch

WORTH_PADDING = 2**20
"""Numbers in X. A copy of more would show in a fit's time and memory."""
GATHER = 2**16
"""Numbers. These rows need no large gather to hide the wait for memory."""


def suits_padding(data: Dataset) -> bool:
    is_plain = isinstance(data.X, np.ndarray) and not tracing()
    return is_plain and data.n_rows * data.X.shape[1] <= WORTH_PADDING


def padded_targets(data: Dataset) -> tuple[Array, Array | None]:
    """`target_rows`, with rows of no weight added if the data suits padding."""
    y, weights = data.target_rows()
    if not suits_padding(data):
        return y, weights
    shares = np.zeros(padded_size(len(y)))
    shares[: len(y)] = 1 if weights is None else weights
    return _with_room(y, len(shares)), shares


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PaddedRows(Rows):
    """The rows after the first `n_real` repeat the last. Loops stop before them or mask them."""

    n_real: Array

    @classmethod
    def on(cls, data: Dataset, centre: Array | None) -> "PaddedRows":
        length, arrays = padded_size(data.n_rows), (data.X[data.index()], *data.target_rows())
        X, y, weights = jax.tree.map(lambda values: _with_room(values, length), arrays)
        most = cls.rows_a_block(data)
        block_rows = length if length <= most else math.gcd(length, 2 ** most.bit_length())
        return cls(X, y, weights, data.expansion, centre, block_rows, False, data.n_rows)

    @property
    def count(self) -> Array:
        return self.n_real

    def evenly_spaced(self, most: int) -> Batch:
        places = jnp.arange(min(len(self), most)) * -(-self.n_real // most)
        return _masked(self.take(jnp.minimum(places, len(self) - 1)), places < self.n_real)

    def mean(
        self, of_batch: Callable[[Batch], PyTree], part: Array = 0, n_parts: int = 1
    ) -> PyTree:
        def share(number: Array) -> PyTree:
            start = number * self.block_rows
            batch = _masked(self.block(start), start + jnp.arange(self.block_rows) < self.n_real)
            return jax.tree.map(lambda mean: mean * (batch.size / self.n_real), of_batch(batch))

        def add(number: Array, total: PyTree) -> PyTree:
            return jax.tree.map(jnp.add, total, share(number))

        n_blocks = -(-self.n_real // self.block_rows)
        first, last = (n_blocks * end // n_parts for end in (part, part + 1))
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(share, first))
        return lax.fori_loop(first, last, add, zeros)

    def fold(
        self, step: Step, carry: PyTree, order: Array, batch_size: int, notes: Array | None = None
    ) -> tuple[PyTree, Array | None]:
        """`order` must end with the padding."""
        a_gather = self.batches_a_gather(batch_size, GATHER)
        order = jnp.pad(order, (0, -len(order) % (a_gather * batch_size)), "edge")
        gathers = order.reshape(-1, a_gather * batch_size)
        in_order = None if notes is None else notes[order].reshape(-1, batch_size)
        n_whole, short = jnp.divmod(self.n_real, batch_size)

        def step_on(batch: Batch, number: Array, state: PyTree) -> PyTree:
            # Reading from the notes that are being written would copy them all in each step.
            carry, written = state
            carry, new = step(carry, batch, _at(in_order, number))
            return carry, None if written is None else written.at[number].set(new)

        def over_batches(gather: Array, state: PyTree) -> PyTree:
            rows, first = self.take(_at(gathers, gather)), gather * a_gather
            if a_gather == 1:
                return step_on(rows, gather, state)
            # Reshaped in the loop, they would count as read by each step, and XLA would thread it.
            batches = jax.tree.map(lambda part: part.reshape(a_gather, -1, *part.shape[1:]), rows)

            def on_batch(number: Array, state: PyTree) -> PyTree:
                return step_on(_at(batches, number), first + number, state)

            return lax.fori_loop(0, jnp.minimum(a_gather, n_whole - first), on_batch, state)

        def on_short_batch(state: PyTree) -> PyTree:
            batch = self.take(order.reshape(-1, batch_size)[n_whole])
            return step_on(_masked(batch, jnp.arange(batch_size) < short), n_whole, state)

        state = lax.fori_loop(0, -(-n_whole // a_gather), over_batches, (carry, in_order))
        if batch_size > 1:
            state = lax.cond(short > 0, on_short_batch, lambda state: state, state)
        if notes is None:
            return state
        return state[0], notes.at[order[: len(self)]].set(state[1].ravel()[: len(self)])


def _at(arrays: PyTree, number: Array) -> PyTree:
    return jax.tree.map(
        lambda array: lax.dynamic_index_in_dim(
            array, number, 0, False, allow_negative_indices=False
        ),
        arrays,
    )


def _masked(batch: Batch, is_real: Array) -> Batch:
    weights = is_real.astype(batch.y.dtype) if batch.weights is None else is_real * batch.weights
    return batch._replace(weights=weights, n_real=is_real.sum())


def _with_room(values: np.ndarray, length: int) -> np.ndarray:
    """A float64 copy of that length, aligned so that JAX need not copy it again."""
    shape = (length, *values.shape[1:])
    memory = np.empty(math.prod(shape) + ALIGNMENT // 8)
    room = memory[-memory.ctypes.data % ALIGNMENT // 8 :][: math.prod(shape)].reshape(shape)
    room[: len(values)], room[len(values) :] = values, values[-1]
    return room
