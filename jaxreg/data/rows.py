"""Rows as compiled code reads them: gathered in batches, or added up block by block."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg._arrays import Array, PyTree, tracing
from jaxreg._checks import is_sparse
from jaxreg.data.compressed import Compressed, Entries
from jaxreg.data.dataset import DEVICE_BLOCK, Dataset
from jaxreg.data.polynomial import Expansion
from jaxreg.data.threads import map_reduce
from jaxreg.model import Batch

Step: TypeAlias = Callable[[PyTree, Batch, Array | None], tuple[PyTree, Array | None]]

ALIGNMENT = 64
"""JAX shares a NumPy array's memory only if it starts at a multiple of this many bytes."""
WORTH_BORROWING = 2**20
# In numbers. A block is read twice, so it stays in cache; a gather is large, so its reads overlap.
CACHED_BLOCK, GATHER = 2**14, 2**18
TILE = 256
LONG_ROW = 2**12
"""A row of this many numbers is read faster where it lies than gathered with others."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Borrowed:
    """A NumPy matrix inside JAX with no copy, as a flat view from its first aligned byte.

    The view's length does not depend on the address, so neither does the compiled code.
    """

    flat: Array
    skipped: Array
    edges: Array
    """The first and last few rows, which the view holds only in part."""
    shape: tuple[int, int] = field(metadata={"static": True})

    @classmethod
    def of(cls, X: np.ndarray) -> "Borrowed":
        slack = ALIGNMENT // X.itemsize
        skipped = -X.ctypes.data % ALIGNMENT // X.itemsize
        margin = -(-slack // X.shape[1])
        flat = X.reshape(-1)[skipped : skipped + X.size - slack]
        return cls(flat, np.int64(skipped), np.vstack([X[:margin], X[-margin:]]), X.shape)

    @property
    def margin(self) -> int:
        return len(self.edges) // 2

    def __getitem__(self, index: Array) -> Array:
        def inner() -> Array:
            return jax.vmap(lambda row: self.run(row, 1)[0])(index)

        def with_edges() -> Array:
            return jnp.where((early | late)[:, None], self.edges[in_edges], inner())

        early, late = index < self.margin, index >= self.shape[0] - self.margin
        in_edges = jnp.where(late, index - self.shape[0] + len(self.edges), index * early)
        if len(index) == 1:
            return jnp.where(early[0] | late[0], _pick(self.edges, in_edges), self.run(index[0], 1))
        return lax.cond(jnp.any(early | late), with_edges, inner)

    def run(self, start: Array, length: int) -> Array:
        """Consecutive rows, all of them between the edges."""
        width = self.shape[1]
        first = start.astype(self.skipped.dtype) * width - self.skipped
        flat = lax.dynamic_slice(
            self.flat, (first,), (length * width,), allow_negative_indices=False
        )
        return flat.reshape(length, width)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rows:
    """The rows of one target on the device. Each batch is expanded and centred as it is read."""

    X: Array | Borrowed | Compressed
    y: Array
    weights: Array | None
    expansion: Expansion
    centre: Array | None
    block_rows: int = field(metadata={"static": True})
    sparse: bool = field(metadata={"static": True})
    """Whether batches hold `Entries` in place of a matrix."""

    @classmethod
    def of(cls, data: Dataset, centre: Array | None, *, dense: bool = False) -> "Rows":
        """`dense` makes each batch a matrix, even if X is sparse."""
        X = data.X if data.rows is None else data.X[data.index()]
        on_host = not tracing() and not data.on_accelerator
        if is_sparse(X):
            X = Compressed.of(X)
        elif on_host and X.nbytes >= WORTH_BORROWING and len(X) > 4 * ALIGNMENT:
            X = Borrowed.of(_in_c_order(X))
        elif isinstance(X, np.ndarray):
            X = np.asarray(X, float)
        y, weights = data.target_rows()
        sparse = data.is_sparse and not dense
        rows = cls(X, y, weights, data.expansion, centre, cls.rows_a_block(data), sparse)
        return rows if on_host and data.size < CACHED_BLOCK else jax.device_put(rows)

    @staticmethod
    def rows_a_block(data: Dataset) -> int:
        on_host = not tracing() and not data.on_accelerator
        return max(8, (CACHED_BLOCK if on_host else DEVICE_BLOCK) // data.n_features)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def count(self) -> Array:
        """The number of rows, without padding."""
        return len(self)

    def evenly_spaced(self, most: int) -> Batch:
        return self.take(jnp.arange(0, len(self), -(-len(self) // most)))

    def take(self, index: Array) -> Batch:
        X = self.X[index] if isinstance(self.X, Borrowed | Compressed) else _pick(self.X, index)
        return self._batch(X, lambda column: _pick(column, index))

    def batches_a_gather(self, batch_size: int, numbers: int) -> int:
        columns = self.X.shape[1]
        if batch_size >= 64 or (batch_size == 1 and columns >= LONG_ROW):
            return 1
        return max(1, min(len(self), numbers // self.expansion.n_terms(columns)) // batch_size)

    def mean(
        self, of_batch: Callable[[Batch], PyTree], part: Array = 0, n_parts: int = 1
    ) -> PyTree:
        """The mean over all rows, given a function that returns the mean over a batch.

        With `n_parts`, it is one of that many terms whose sum is the mean.
        """

        def share(batch: Batch) -> PyTree:
            return jax.tree.map(lambda mean: mean * (len(batch.y) / len(self)), of_batch(batch))

        def add(block: Array, total: PyTree) -> PyTree:
            batch = self.block(margin + block * self.block_rows)
            return jax.tree.map(jnp.add, total, share(batch))

        if self.sparse and isinstance(self.X, Compressed):
            whole = of_batch(self._batch(self.X.whole, lambda column: column))
            return jax.tree.map(lambda term: term / n_parts, whole)
        margin = self.X.margin if isinstance(self.X, Borrowed) else 0
        n_blocks = (len(self) - 2 * margin - 1) // self.block_rows
        stop = margin + n_blocks * self.block_rows
        if isinstance(self.X, Borrowed | Compressed):
            rest = share(self.take(np.r_[:margin, stop : len(self)]))
        else:
            rest = share(self._batch(self.X[stop:], lambda column: column[stop:]))
        total = jax.tree.map(lambda term: term / n_parts, rest)
        if n_blocks == 0:
            return total
        first, last = (n_blocks * end // n_parts for end in (part, part + 1))
        return lax.fori_loop(first, last, add, total)

    def fold(
        self, step: Step, carry: PyTree, order: Array, batch_size: int, notes: Array | None = None
    ) -> tuple[PyTree, Array | None]:
        """Call `step` on each batch of rows in `order`. The last batch may be short.

        `notes` holds a number for each row. A step gets those of its batch, and returns new ones.
        """

        def read(index: Array) -> tuple[Batch, Array | None]:
            return self.take(index), None if notes is None else notes[index]

        def over_batches(carry: PyTree, index: Array) -> tuple[PyTree, Array | None]:
            if self.sparse:
                return lax.scan(lambda at, batch: step(at, *read(batch)), carry, index)
            rows = read(index.ravel())
            if index.shape[1] == 1:  # An axis of length 1 would make XLA transpose the gather.
                return lax.scan(
                    lambda at, row: step(at, *jax.tree.map(_as_batch, row)), carry, rows
                )
            batches = jax.tree.map(lambda part: part.reshape(index.shape + part.shape[1:]), rows)
            return lax.scan(lambda at, batch: step(at, *batch), carry, batches)

        a_gather = self.batches_a_gather(batch_size, GATHER)
        n_gathers, n_batches = divmod(len(self) // batch_size, a_gather)
        shapes = (n_gathers, a_gather, batch_size), (1, n_batches, batch_size)
        done = 0
        written: list[PyTree] = []
        for shape in (*shapes, (1, 1, len(self) % batch_size)):
            if size := math.prod(shape):
                carry, new = lax.scan(over_batches, carry, order[done : done + size].reshape(shape))
                done += size
                written.append(new)
        if notes is None:
            return carry, None
        return carry, notes.at[order].set(jnp.concatenate([new.ravel() for new in written]))

    def block(self, start: Array) -> Batch:
        def cut(array: Array) -> Array:
            return lax.dynamic_slice_in_dim(
                array, start, self.block_rows, allow_negative_indices=False
            )

        if isinstance(self.X, Compressed):
            return self.take(start + jnp.arange(self.block_rows))
        X = self.X.run(start, self.block_rows) if isinstance(self.X, Borrowed) else cut(self.X)
        return self._batch(X, cut)

    def _batch(self, X: Array, pick: Callable[[Array], Array]) -> Batch:
        if self.sparse:
            X = replace(X, centre=self.centre)
        else:
            X = self.expansion(X.dense() if isinstance(X, Entries) else X.astype(self.y.dtype))
            X = X if self.centre is None else X - self.centre[None]
        return Batch(X, pick(self.y), None if self.weights is None else pick(self.weights))


def _in_c_order(X: np.ndarray) -> np.ndarray:
    """X itself, or a copy made in square tiles, which stay in the cache in any layout."""
    if X.flags.c_contiguous and X.dtype.isnative:
        return X
    copy, height = np.empty(X.shape, X.dtype.newbyteorder("=")), max(TILE, TILE**2 // X.shape[1])

    def fill(top: int) -> None:
        for left in range(0, X.shape[1], TILE):
            tile = np.s_[top : top + height, left : left + TILE]
            copy[tile] = X[tile]

    tops = range(0, len(X), height)
    map_reduce(fill, lambda *_: None, tops, "copying rows", len(tops))
    return copy


def _pick(array: Array, index: Array) -> Array:
    """`array[index]`. XLA would share out a gather among threads, even of one row."""
    if len(index) == 1:
        return lax.dynamic_slice_in_dim(array, index[0], 1, allow_negative_indices=False)
    return array[index]


def _as_batch(row: Array) -> Array:
    return row[None]
