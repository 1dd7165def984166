"""Fitted values of a JAX array's rows, each made on the device where its row lies."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

from jaxreg._arrays import Array, full_precision
from jaxreg.data.device_pass import CARD_BLOCK
from jaxreg.data.polynomial import Expansion


def fitted_in_place(X: jax.Array, expansion: Expansion, coef: Array, intercept: Array) -> Array:
    """A column a target, in X's precision, with the rows sharded as X's are."""
    is_narrow = X.dtype == jnp.float32 or not (X.dtype == jnp.float64 or jax.enable_x64.value)
    dtype = jnp.float32 if is_narrow else jnp.float64
    with full_precision():
        if not isinstance(X.sharding, NamedSharding):
            return _of_piece(X, expansion, coef, intercept, dtype)
        mesh, rows = X.sharding.mesh, X.sharding.spec[:1]
        X = jax.device_put(X, sharding := NamedSharding(mesh, PartitionSpec(*rows)))
        parts = [_of_piece(s.data, expansion, coef, intercept, dtype) for s in X.addressable_shards]
        return jax.make_array_from_single_device_arrays((len(X), coef.shape[1]), sharding, parts)


@jax.jit(static_argnames="dtype")
def _of_piece(X: Array, expansion: Expansion, coef: Array, intercept: Array, dtype: type) -> Array:
    def of_block(block: Array) -> Array:
        return (expansion(block.astype(float)) @ coef + intercept).astype(dtype)

    length = max(1, CARD_BLOCK // len(coef))
    if len(X) <= length:
        return of_block(X)

    def fill(number: Array, fitted: Array) -> Array:
        start = number * length  # Both the read and the write move back to fit the last block.
        block = of_block(lax.dynamic_slice_in_dim(X, start, length))
        return lax.dynamic_update_slice_in_dim(fitted, block, start, 0)

    return lax.fori_loop(0, -(-len(X) // length), fill, jnp.zeros((len(X), coef.shape[1]), dtype))
