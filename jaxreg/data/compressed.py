"""A sparse matrix inside compiled code, where products cost only its stored entries."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg._arrays import Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Entries:
    """Stored entries, less `centre` in every row. It multiplies vectors as a matrix does."""

    rows: Array
    columns: Array
    values: Array
    shape: tuple[int, int] = field(metadata={"static": True})
    centre: Array | None = None

    def __matmul__(self, coef: Array) -> Array:
        product = jax.ops.segment_sum(self.values * coef[self.columns], self.rows, self.shape[0])
        return product if self.centre is None else product - self.centre @ coef

    def __rmatmul__(self, slopes: Array) -> Array:
        product = jax.ops.segment_sum(self.values * slopes[self.rows], self.columns, self.shape[1])
        return product if self.centre is None else product - slopes.sum() * self.centre

    def dense(self) -> Array:
        return jnp.zeros(self.shape, self.values.dtype).at[self.rows, self.columns].add(self.values)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Compressed:
    """A CSR matrix whose rows can be gathered, each padded with zeros to the longest."""

    whole: Entries
    starts: Array
    longest: int = field(metadata={"static": True})

    @classmethod
    def of(cls, X: Any) -> "Compressed":
        X = X.tocsr()
        counts = np.diff(X.indptr)
        rows = np.repeat(np.arange(X.shape[0], dtype=X.indices.dtype), counts)
        # One last zero is what every row is padded with.
        parts = (np.append(part, part.dtype.type(0)) for part in (rows, X.indices, X.data))
        rows, columns, values = parts
        whole = Entries(rows, columns, values.astype(float, copy=False), X.shape)
        return cls(whole, X.indptr, int(counts.max()))

    @property
    def shape(self) -> tuple[int, int]:
        return self.whole.shape

    def __getitem__(self, index: Array) -> Entries:
        places = self.starts[index][:, None] + jnp.arange(self.longest)[None]
        places = jnp.where(
            places < self.starts[index + 1][:, None], places, self.starts[-1]
        ).ravel()
        rows = jnp.repeat(jnp.arange(len(index)), self.longest)
        shape = len(index), self.shape[1]
        return Entries(rows, self.whole.columns[places], self.whole.values[places], shape)
