"""Synthetic regression problems of any size, with their true coefficients.

Row i depends only on the seed, the options and i. So any part of a data set can be made on its
own, on any device, and a smaller data set is the start of a larger one.

>>> X, y, coef = make_regression(1000, 5, n_informative=2)
>>> X.shape, int(np.count_nonzero(coef))
((1000, 5), 2)
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

from jaxreg._arrays import Array, full_precision
from jaxreg._checks import check_count, check_finite, check_per_feature, check_range, real_array
from jaxreg.data.polynomial import Expansion, check_degree
from jaxreg.data.threads import map_reduce

__all__ = ["Chunks", "make_regression", "stream_regression"]

BLOCK = 2**17
"""Numbers made at a time. Every block has one shape, so that every row is rounded one way."""
CHUNK = 2**22
PILOT_ROWS = 2**16
OUTLIER_SIZE = 10.0
"""The standard deviation of an outlier's error, over that of the signal."""

Rows = tuple[Array, Array]


def make_regression(
    n_rows: int, n_features: int, *, device: Any = None, **options: Any
) -> tuple[Array, Array, np.ndarray]:
    """X, y and the true coefficients. The options are those of `stream_regression`."""
    chunks, coef = stream_regression(
        n_rows, n_features, chunk_size=n_rows, device=device, **options
    )
    return *chunks[0], coef


def stream_regression(
    n_rows: int,
    n_features: int,
    *,
    chunk_size: int | None = None,
    n_informative: int | None = None,
    correlation: float = 0.0,
    snr: float = 10.0,
    scales: Array = 1.0,
    outliers: float = 0.0,
    degree: int = 1,
    intercept: float = 0.0,
    seed: int = 0,
    dtype: Any = None,
    device: Any = None,
) -> tuple["Chunks", np.ndarray]:
    """A sequence of `(X, y)` that makes each chunk when it is asked for, and the true coefficients.

    X is normal with mean 0, and y is `polynomial_features(X, degree) @ coef + intercept` plus
    normal noise.

    Args:
        n_rows: In all chunks together.
        n_features: The columns of X.
        chunk_size: The rows in each chunk but the last. By default a chunk takes about 32 MB.
        n_informative: How many coefficients are not zero; by default all. They have random
            places and signs, and sizes from 0.5 to 1.5 in units of the columns' scales.
        correlation: Of neighbouring columns. Columns k apart have its k-th power.
        snr: The variance of the signal over that of the noise. `math.inf` gives no noise.
        scales: The standard deviation of the columns: a number, or one a column.
        outliers: The share of rows whose noise is ten times the signal instead.
        degree: Of the true polynomial. X holds the raw columns, and `coef` one number a term.
        intercept: The true intercept.
        seed: Decides the coefficients and the rows.
        dtype: float32 or float64. By default float64, or with `device` the default of JAX.
        device: A JAX device or sharding, to make the rows there and return JAX arrays.
    """
    n_rows, n_features = check_count("n_rows", n_rows), check_count("n_features", n_features)
    expansion = check_degree(degree, n_features)
    n_terms = expansion.n_terms(n_features)
    n_informative = n_terms if n_informative is None else n_informative
    if check_count("n_informative", n_informative) > n_terms:
        raise ValueError(f"n_informative must be at most the {n_terms} terms, got {n_informative}")
    if not abs(correlation := _number("correlation", correlation)) <= 1:
        raise ValueError(f"correlation must be between -1 and 1, got {correlation:g}")
    snr = snr if snr == math.inf else check_range("snr", snr, positive=True)
    scales = check_range("scales", scales, positive=True, ndim=1)
    check_per_feature("scales", scales, n_features)
    scales = np.zeros(n_features) + np.asarray(scales)
    chunk_size = max(1, CHUNK // n_features) if chunk_size is None else chunk_size

    random = np.random.default_rng(check_count("seed", seed, least=0))
    key, pilot_key = random.integers(2**64, size=2, dtype=np.uint64)
    effects = np.zeros(n_terms)
    sizes = random.uniform(0.5, 1.5, n_informative) * random.choice([-1, 1], n_informative)
    effects[random.choice(n_terms, n_informative, replace=False)] = sizes
    law = _Law(pilot_key, effects, correlation, scales, expansion)
    signal = _spread_of_signal(law)
    law = replace(
        law,
        key=key,
        intercept=_number("intercept", intercept),
        noise=signal / math.sqrt(snr),
        outliers=float(check_range("outliers", outliers, most=1)),
        outlier_noise=OUTLIER_SIZE * signal,
    )
    chunks = Chunks(
        law, n_rows, check_count("chunk_size", chunk_size), _dtype(dtype, device), device
    )
    return chunks, effects / expansion(scales[None])[0]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Law:
    key: Array
    effects: Array
    """The coefficients of the standardised columns."""
    correlation: Array
    scales: Array
    expansion: Expansion
    intercept: Array = 0.0
    noise: Array = 0.0
    outliers: Array = 0.0
    outlier_noise: Array = 0.0

    @property
    def block_rows(self) -> int:
        return max(16, 2 ** (BLOCK // len(self.effects)).bit_length())


class _Made(NamedTuple):
    start: int
    rows: Rows


@dataclass(eq=False)
class Chunks(Sequence[Rows]):
    """What `stream_regression` returns. It can be read again, indexed, and sliced among hosts."""

    _law: _Law = field(repr=False)
    n_rows: int
    chunk_size: int
    dtype: np.dtype
    device: Any = None
    _chosen: range | None = field(default=None, repr=False)
    _latest: _Made | None = field(default=None, repr=False)
    """Short chunks come from one block."""

    @property
    def starts(self) -> range:
        """The first row of each chunk."""
        return range(0, self.n_rows, self.chunk_size) if self._chosen is None else self._chosen

    def __len__(self) -> int:
        return len(self.starts)

    @overload
    def __getitem__(self, index: int) -> Rows: ...
    @overload
    def __getitem__(self, index: slice) -> "Chunks": ...
    def __getitem__(self, index: int | slice) -> "Rows | Chunks":
        if isinstance(index, slice):
            return replace(self, _chosen=self.starts[index])
        rows = range(start := self.starts[index], min(start + self.chunk_size, self.n_rows))
        with full_precision():
            if self.device is None:
                return self._on_host(rows)
            if isinstance(self.device, NamedSharding):
                return self._sharded(rows, self.device)
            return self._on_device(rows, self.device)

    def _block_starts(self, rows: range) -> range:
        size = self._law.block_rows
        return range(rows.start - rows.start % size, rows.stop, size)

    def _on_host(self, rows: range) -> Rows:
        X = np.empty((len(rows), len(self._law.scales)), self.dtype)
        y, law = np.empty(len(rows), self.dtype), jax.device_put(self._law)

        def fill(start: int) -> None:
            made = self._latest
            if made is None or made.start != start:
                made = self._latest = _Made(start, jax.device_get(_block(law, np.uint64(start))))
            first, stop = max(start, rows.start), min(start + law.block_rows, rows.stop)
            for whole, part in zip((X, y), made.rows, strict=True):
                whole[first - rows.start : stop - rows.start] = part[first - start : stop - start]

        starts = self._block_starts(rows)
        map_reduce(fill, lambda *_: None, starts, "making rows", len(starts))
        return X, y

    def _on_device(self, rows: range, device: Any) -> Rows:
        law, starts = jax.device_put(self._law, device), self._block_starts(rows)
        blocks = [[part.astype(self.dtype) for part in _block(law, np.uint64(at))] for at in starts]
        X, y = (
            lax.dynamic_slice_in_dim(jnp.concatenate(parts), rows.start - starts.start, len(rows))
            for parts in zip(*blocks, strict=True)
        )
        return X, y

    def _sharded(self, rows: range, sharding: NamedSharding) -> Rows:
        shape, of_X, of_y = (len(rows), len(self._law.scales)), [], []
        for device, index in sharding.addressable_devices_indices_map(shape).items():
            assert index is not None
            X, y = self._on_device(rows[index[0]], device)
            of_X.append(X[:, index[1]])
            of_y.append(y)
        by_rows = NamedSharding(sharding.mesh, PartitionSpec(*tuple(sharding.spec)[:1]))
        assemble = jax.make_array_from_single_device_arrays
        return assemble(shape, sharding, of_X), assemble(shape[:1], by_rows, of_y)


@jax.jit
def _block(law: _Law, start: Array) -> Rows:
    """The rows from `start`. The last two draws of each are its noise, and the size of that."""
    n_rows, n_columns = law.block_rows, len(law.scales)
    places = start * (n_columns + 2) + jnp.arange(n_rows * (n_columns + 1), dtype=jnp.uint64)
    normal = (math.sqrt(2) * lax.erf_inv(_uniform(law.key, places))).reshape(-1, n_rows)
    chance = (_uniform(law.key, places[-n_rows:] + n_rows).astype(float) + 1) / 2
    kept = jnp.where(jnp.arange(n_columns) > 0, law.correlation, 0)
    mixes = jnp.column_stack([kept, jnp.sqrt(1 - kept**2)]).astype(normal.dtype)

    def next_column(before: Array, new: tuple[Array, Array]) -> tuple[Array, Array]:
        mix, draws = new
        column = mix[0] * before + mix[1] * draws
        return column, column

    standard = lax.scan(next_column, normal[0], (mixes, normal[:-1]))[1].T.astype(float)
    noise = jnp.where(chance < law.outliers, law.outlier_noise, law.noise) * normal[-1]
    y = law.expansion(standard) @ law.effects + law.intercept + noise
    return standard * law.scales[None], y


def _uniform(key: Array, places: Array) -> Array:
    """Strictly between −1 and 1, from the top 24 bits of SplitMix64 at these places.

    On a CPU this is several times as fast as `jax.random`, which would take longer than the fit.
    """
    bits = key + places * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return (2 * (bits >> 40).astype(jnp.int32) + (1 - 2**24)).astype(jnp.float32) / 2**24


def _spread_of_signal(law: _Law) -> float:
    """Exact for a linear truth, and from rows of another seed for a polynomial."""
    if law.expansion.degree > 1:
        pilot = Chunks(law, min(PILOT_ROWS, 64 * law.block_rows), law.block_rows, np.dtype(float))
        return float(np.concatenate([y for _, y in pilot]).std())
    # Each column's own draw reaches y through that column and all those after it.
    *later, first = itertools.accumulate(
        law.effects[::-1], lambda of_next, effect: effect + law.correlation * of_next
    )
    return math.sqrt(first**2 + (1 - law.correlation**2) * sum(reach**2 for reach in later))


def _number(name: str, value: Any) -> float:
    if (array := real_array(name, value)).ndim:
        raise ValueError(f"{name} must be a number, got shape {array.shape}")
    check_finite(name, array)
    return float(array)


def _dtype(dtype: Any, device: Any) -> np.dtype:
    if not isinstance(device, jax.Device | NamedSharding | None):
        raise ValueError(f"device must be a JAX device or a NamedSharding, got {device!r}")
    if dtype is None:
        return np.dtype(float if device is None else jax.dtypes.canonicalize_dtype(float))
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, got {np.dtype(dtype)}")
    return np.dtype(dtype)
