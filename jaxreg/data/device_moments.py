"""The moments of runs of rows that lie on devices, from one program and one fetch a device.

A transfer to or from a card takes as long as reading a gigabyte there, so they are what is saved.
"""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg._arrays import Array, full_precision
from jaxreg.data import device_pass, placement
from jaxreg.data.blocks import Block
from jaxreg.data.columns import shift_of, spaced_by_weight, spaced_evenly
from jaxreg.data.moments import Moments
from jaxreg.data.polynomial import Expansion

if TYPE_CHECKING:
    from jaxreg.data.dataset import Dataset

ENTRIES_AT_ONCE, MOST_SLICES, LEAST_SLICE = 3_000_000, 2048, 256
"""A small Gram matrix leaves most of a card idle, so a block is squared in many slices of rows."""


@full_precision()
def device_moments(data: "Dataset", runs: Sequence[range]) -> list[Moments | None]:
    """`None` for a run whose sample was too far from its mean to keep the digits."""
    X = placement.by_rows(data.X)
    weights = np.empty(0) if data.weights is None else data.weights
    unit = weights.max(initial=0) or 1
    launched = []
    for x, y in zip(*map(placement.pieces, (X, placement.beside(data.Y, X))), strict=True):
        size = len(x.values)
        local = [range(max(r.start - x.first, 0), min(r.stop - x.first, size)) for r in runs]
        if any(local):
            own = None if data.weights is None else weights[x.first : x.first + size] / unit
            shape = _block_shape(data, x.values, max(map(len, local)))
            piece, windows = Block(x.values, y.values, own), _windows(local, own, shape)
            launched.append((local, _products(piece, windows, data.expansion, shape, len(runs))))

    parts: list[list[Moments | None]] = [[] for _ in runs]
    for local, results in launched:
        for found, rows, result in zip(parts, local, np.asarray(results), strict=True):
            if rows:
                weight, origin = result[-2, -1], result[-1, :-1]
                means = result[:-1] / (weight or 1)
                moments, is_near = Moments.of_products(
                    means, origin, unit * weight, data.n_features
                )
                found.append(moments if is_near else None)
    return [functools.reduce(_merge, found) for found in parts]


def _merge(first: Moments | None, second: Moments | None) -> Moments | None:
    return first and second and first.merge(second)


def _block_shape(data: "Dataset", piece: jax.Array, longest: int) -> tuple[int, int]:
    """The slices of a block, and the rows of each. Whole blocks just cover the longest run."""
    width = data.n_features + data.n_targets + 1
    most = max(device_pass.numbers_a_block(piece) // width, min(4 * width, 4096))
    length = -(-longest // -(-longest // most))
    n_slices = 1
    if not placement.is_host(piece.device):
        n_slices = max(1, min(ENTRIES_AT_ONCE // width**2, MOST_SLICES, length // LEAST_SLICE))
    return n_slices, min(-(-length // n_slices), len(piece) // n_slices)


def _windows(
    runs: Sequence[range], weights: np.ndarray | None, shape: tuple[int, int]
) -> np.ndarray:
    """A row for each block: its run, its first row, the run's end, and the run's sampled rows."""
    windows = []
    for index, run in enumerate(runs):
        if run:
            own = None if weights is None else weights[run.start : run.stop]
            sample = run.start + (spaced_evenly(len(run)) if own is None else spaced_by_weight(own))
            windows += [[index, start, run.stop, *sample] for start in run[:: shape[0] * shape[1]]]
    return np.array(windows)


@jax.jit(static_argnames=("shape", "n_runs"))
def _products(
    piece: Block, windows: Array, expansion: Expansion, shape: tuple[int, int], n_runs: int
) -> Array:
    """For each run, the weighted products of the features, the targets and 1, and their origin."""
    length = shape[0] * shape[1]

    def columns_of(X: Array, Y: Array) -> Array:
        ones = jnp.ones((len(X), 1))
        return jnp.concatenate([expansion(X.astype(float)), Y, ones], axis=1)

    def origin_of(sample: Array) -> Array:
        return shift_of(columns_of(piece.X[sample], piece.Y[sample])).at[-1].set(0)

    def add(totals: Array, block: tuple[Array, Array]) -> tuple[Array, None]:
        (run, start, stop), origin = block
        first = jnp.minimum(start, len(piece.X) - length)
        X, Y, weights = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, first, length), piece)
        columns, rows = columns_of(X, Y) - origin[None], first + jnp.arange(length)[:, None]
        columns *= 1 if weights is None else jnp.sqrt(weights)[:, None]
        slices = jnp.where((start <= rows) & (rows < stop), columns, 0).reshape(*shape, -1)
        return totals.at[run].add(jnp.einsum("sij,sik->sjk", slices, slices).sum(axis=0)), None

    origins = jax.vmap(origin_of)(windows[:, 3:])
    zeros = jnp.zeros((n_runs, *2 * origins.shape[1:]))
    totals = lax.scan(add, zeros, (windows[:, :3], origins))[0]
    return jnp.concatenate([totals, zeros[:, :1].at[windows[:, 0], 0].set(origins)], axis=1)
