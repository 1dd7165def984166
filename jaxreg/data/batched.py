"""Moments in compiled code, and under `vmap`, where many sets of row weights can share one X."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from jaxreg._arrays import Array, T
from jaxreg.data.moments import Moments

SHORTEST_BLOCK, MOST_BLOCKS = 2048, 256
WORTH_SHARING = 8
"""From this many sets of weights."""
PRODUCTS_AT_ONCE = 2**22
SAMPLED_ROWS = 32
FURTHEST_MEAN = 4
"""In standard deviations from the shared centre. Further out, subtracting it loses digits."""


@custom_vmap
def batchable_moments(X: Array, Y: Array, weights: Array | None) -> Moments:
    """`Moments.of`, with no weighted copy of X for each member of a batch. It has no gradient."""
    length = max(SHORTEST_BLOCK, len(X) // MOST_BLOCKS)
    if len(X) <= 2 * length:
        return _of_rows(X, Y, weights)
    # Short sums keep float32's digits, and so do means that are measured from an actual row.
    origin = 0 if weights is None else weights.argmax()

    def of_block(start: Array, length: int) -> Moments:
        block = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, length), (X, Y, weights))
        return _of_rows(block[0] - X[origin][None], block[1] - Y[origin][None], block[2])

    total = _over_blocks(of_block, Moments.merge, len(X), length)
    return total._replace(x_mean=total.x_mean + X[origin], y_mean=total.y_mean + Y[origin])


def _of_rows(X: Array, Y: Array, weights: Array | None) -> Moments:
    return jax.tree.map(lambda field: jnp.asarray(field, X.dtype), Moments.of(X, Y, weights))


def _over_blocks(
    of_block: Callable[[Array, int], T], combine: Callable[[T, T], T], n_rows: int, length: int
) -> T:
    n_whole = (n_rows - 1) // length
    last = of_block(n_whole * length, n_rows - n_whole * length)
    if n_whole == 0:
        return last
    return lax.fori_loop(0, n_whole, lambda i, t: combine(t, of_block(i * length, length)), last)


@batchable_moments.def_vmap
def _batch(size: int, varies: list[bool], X: Array, Y: Array, weights: Array) -> tuple:
    own_X, own_Y, own_weights = map(bool, varies)
    every = Moments(*[True] * 6)
    if own_weights and not (own_X or own_Y) and size >= WORTH_SHARING:
        return _on_shared_rows(X, Y, weights), every
    if own_X or own_weights:

        def of_member(index: Array) -> Moments:
            parts = zip((X, Y, weights), (own_X, own_Y, own_weights), strict=True)
            return batchable_moments(*(part[index] if own else part for part, own in parts))

        at_once = None if jax.default_backend() == "cpu" else size
        return lax.map(of_member, jnp.arange(size), batch_size=at_once), every
    # The members' targets are just more targets.
    moments = batchable_moments(X, Y.swapaxes(0, 1).reshape(len(X), -1), weights)
    apart = {
        "y_mean": moments.y_mean.reshape(size, -1),
        "xy": moments.xy.reshape(X.shape[1], size, -1).swapaxes(0, 1),
        "yy": moments.yy.reshape(size, -1),
    }
    return moments._replace(**apart), Moments(*(name in apart for name in Moments._fields))


def _on_shared_rows(X: Array, Y: Array, weights: Array) -> Moments:
    """Each row's products are formed once. One matrix product then weighs them for all members."""
    rows, size = jnp.hstack([X, Y]), X.shape[1]
    sample = jnp.sort(rows[:: max(1, len(rows) // SAMPLED_ROWS)], axis=0)
    centre = sample[len(sample) // 2]
    # With a column of ones, the products also hold the total weight and the means.
    rows = jnp.hstack([rows - centre[None], jnp.ones_like(rows[:, :1])])
    first, second, place = _pairs(size, Y.shape[1])
    sums = _weighted_products(weights, rows.T, first, second)

    def of_member(member: tuple[Array, Array]) -> Moments:
        sums, weights = member
        means = (sums / sums[-1])[place]
        offset = means[-1, :-1]
        spread = means[:-1, :-1] - offset[:, None] * offset[None]
        mean, variance = centre + offset, spread.diagonal()
        xx, xy = spread[:size, :size], spread[:size, size:]
        shared = Moments(sums[-1], mean[:size], mean[size:], xx, xy, variance[size:])
        is_accurate = jnp.all(offset**2 <= FURTHEST_MEAN**2 * variance)
        return lax.cond(is_accurate, lambda: shared, lambda: batchable_moments(X, Y, weights))

    return lax.map(of_member, (sums, weights))


def _weighted_products(weights: Array, columns: Array, first: Array, second: Array) -> Array:
    """Σᵢ weightsᵢ·columns[first]ᵢ·columns[second]ᵢ, a block of rows at a time."""

    def of_block(start: Array, length: int) -> Array:
        block, shares = (lax.dynamic_slice_in_dim(a, start, length, 1) for a in (columns, weights))
        return shares @ (block[first] * block[second]).T

    length = max(1, min(PRODUCTS_AT_ONCE // len(first), 2 * SHORTEST_BLOCK))
    return _over_blocks(of_block, jnp.add, columns.shape[1], length)


@functools.lru_cache(maxsize=8)
def _pairs(n_features: int, n_targets: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The columns of [X, Y, 1] to multiply, and where in that list each pair of them lies."""
    size = n_features + n_targets + 1
    first, second = np.triu_indices(size)
    needed = (first < n_features) | (first == second) | (second == size - 1)
    first, second = first[needed], second[needed]
    place = np.zeros((size, size), np.int32)
    place[first, second] = place[second, first] = np.arange(len(first))
    return first, second, place
