"""A seeded permutation with no sort, since sorting can cost more than the pass it shuffles."""

import jax.numpy as jnp
from jax import lax

from jaxreg._arrays import Array

ROUNDS = 4
PIECE = 512
"""Indices that the host scrambles at once. XLA would thread more, or fuse them with the lookup."""


def permutation(length: int, seed: Array, count: Array, size: Array | None = None) -> Array:
    """The `count`-th order of `range(length)` for this seed. Only the first `size` change places.

    It is a Feistel network on the two digits of an index. That permutes a range slightly larger
    than `size`, so the few indices that land past the end go through it again.
    """
    size = jnp.asarray(length if size is None else size, jnp.uint32)
    low_bits = (32 - lax.clz(size)) // 2
    high_range = ((size - 1) >> low_bits) + 1
    key = _mix(_mix(jnp.asarray(seed).astype(jnp.uint32)) + count.astype(jnp.uint32))
    keys = _mix(key + jnp.uint32(0x9E3779B9) * jnp.arange(ROUNDS, dtype=jnp.uint32))

    def scramble(index: Array) -> Array:
        mask = (jnp.uint32(1) << low_bits) - 1
        high, low = index >> low_bits, index & mask
        for round_key in keys:
            high += ((_mix(low ^ round_key) >> 16) * high_range) >> 16
            high = jnp.where(high >= high_range, high - high_range, high)
            low ^= _mix(~high ^ round_key) & mask
        return (high << low_bits) | low

    def in_pieces() -> Array:
        piece = jnp.arange(min(n_indices, PIECE), dtype=jnp.uint32)
        firsts = jnp.arange(0, n_indices, PIECE, dtype=jnp.uint32)
        return lax.map(lambda first: scramble(first + piece), firsts).ravel()[:n_indices]

    def onward(index: Array, past_end: Array) -> Array:
        return jnp.where(index < size, index, past_end.at[index - size].get(mode="clip"))

    spare_bits = length.bit_length() // 2
    n_indices = length + 2**spare_bits
    landed = lax.platform_dependent(
        cpu=in_pieces, default=lambda: scramble(jnp.arange(n_indices, dtype=jnp.uint32))
    )
    # Where each index past the end comes back in. Every round follows twice as many landings.
    past_end = lax.dynamic_slice_in_dim(landed, size, 2**spare_bits)
    past_end = lax.fori_loop(0, spare_bits, lambda _, ends: onward(ends, ends), past_end)
    places = jnp.arange(length, dtype=jnp.uint32)
    return jnp.where(places < size, onward(landed[:length], past_end), places).astype(jnp.int32)


def _mix(bits: Array) -> Array:
    """A 32-bit hash: multiplying spreads bits upwards, and shifting brings them back down."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
