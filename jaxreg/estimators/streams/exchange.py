"""Show a value to all processes through JAX's own collective, as JSON and arrays with no pickle."""

import io
import json
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import live_devices, process_allgather

from jaxreg._arrays import full_precision
from jaxreg.data.blocks import padded_size
from jaxreg.estimators.archive import by_name
from jaxreg.estimators.encoding import decode, encode
from jaxreg.estimators.streams.state import STATE_TYPES

SHORT_MESSAGE = 1024
"""Bytes. All that are shorter share one compiled collective."""


class HostError(RuntimeError):
    """Another process of `fit_across_hosts` has failed, or cannot be reached."""


def wait_for_all() -> None:
    """For as long as it takes. Between CPUs, a first collective would give up after 30 seconds."""
    if jax.process_count() > 1:
        with live_devices(jax.devices()):
            pass


def exchange(value: Any) -> list[Any]:
    """Every process's value, in the processes' order. It waits until all have given theirs."""
    message = np.frombuffer(_packed(value), np.uint8)
    try:
        with full_precision():
            sizes = process_allgather(np.array([len(message)])).ravel()
            room = padded_size(max(int(sizes.max()), SHORT_MESSAGE))
            messages = process_allgather(np.pad(message, (0, room - len(message))))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise HostError(f"another process has stopped, or cannot be reached: {error}") from error
    return [_unpacked(row[:size].tobytes()) for row, size in zip(messages, sizes, strict=True)]


def _packed(value: Any) -> bytes:
    arrays: list[np.ndarray] = []
    document = json.dumps(encode(value, arrays, by_name(STATE_TYPES)))
    np.savez(file := io.BytesIO(), np.frombuffer(document.encode(), np.uint8), *arrays)
    return file.getvalue()


def _unpacked(message: bytes) -> Any:
    with np.load(io.BytesIO(message), allow_pickle=False) as archive:
        document, *arrays = archive.values()
    return decode(json.loads(document.tobytes()), arrays, by_name(STATE_TYPES))
