"""Where rows lie: in the host's memory, on one device, or in pieces on several."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxreg._arrays import Array

HOST_PLATFORMS: tuple[str, ...] = ("cpu",)
"""Their memory is the host's, where NumPy reads it faster. With none, a CPU stands in for a GPU."""
AXIS = "rows"


class Piece(NamedTuple):
    first: int
    values: Array


def is_host(device: Any) -> bool:
    return device.platform in HOST_PLATFORMS


def default_device() -> Any:
    """Where JAX puts a new array."""
    chosen = jax.default_device.value
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)[0]
    return chosen


def host_device() -> Any | None:
    """The CPU, unless JAX was started without it."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None


def has_room(device: Any, n_bytes: int) -> bool:
    """Whether the device can take this much, and as much again to work in."""
    memory = device.memory_stats() or {}
    return 2 * n_bytes <= memory.get("bytes_limit", math.inf) - memory.get("bytes_in_use", 0)


def by_rows(values: Any) -> Any:
    """A JAX array with each row whole on one device, or as NumPy if that is where it lies.

    An array that is sharded by rows is not copied, whatever its mesh. Others pass unchanged.
    """
    if not isinstance(values, jax.Array):
        return values
    if not values.is_fully_addressable:
        raise ValueError(
            "this array is spread over several processes. Give each process's own rows to "
            "jaxreg.fit_across_hosts"
        )
    if values.sharding.shard_shape(values.shape)[1:] != values.shape[1:]:
        devices = sorted(values.devices(), key=lambda device: device.id)
        values = jax.device_put(values, _rows_over(devices[: math.gcd(len(values), len(devices))]))
    if len(values.devices()) > 1:
        values = joined([piece.values for piece in pieces(values)])
    elif isinstance(values.sharding, NamedSharding):  # Even a mesh of one would type each kernel.
        values = values.addressable_shards[0].data
    return np.asarray(values) if len(values.devices()) == 1 and is_host(values.device) else values


def pieces(values: jax.Array) -> list[Piece]:
    """The runs of rows in their order, each from one of the devices that hold it."""
    if len(values.devices()) == 1:
        return [Piece(0, values)]
    shards = (shard for shard in values.addressable_shards if shard.replica_id == 0)
    found = (Piece(shard.index[0].start or 0 if shard.index else 0, shard.data) for shard in shards)
    return sorted(found, key=lambda piece: piece.first)


def joined(parts: Sequence[jax.Array]) -> jax.Array:
    """Runs of rows of one length on different devices, as one array."""
    if len(parts) == 1:
        return parts[0]
    shape = (len(parts) * len(parts[0]), *parts[0].shape[1:])
    sharding = _rows_over([part.device for part in parts])
    return jax.make_array_from_single_device_arrays(shape, sharding, list(parts))


def beside(values: Array, X: jax.Array) -> jax.Array:
    """Each row of `values` on the device of that row of X, which `by_rows` has arranged."""
    is_there = isinstance(values, jax.Array) and values.sharding == X.sharding
    return values if is_there else jax.device_put(values, X.sharding)


def _rows_over(devices: Sequence[Any]) -> NamedSharding:
    return NamedSharding(Mesh(np.array(devices), (AXIS,)), PartitionSpec(AXIS))
