"""Blocks of rows, and the work on them that can go to wherever they lie."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg._arrays import Array

# In numbers: from what fits a core's cache, to where a block's bookkeeping stops showing.
SMALLEST_BLOCK, ROOMY_BLOCK = 2**17, 2**18
DEVICE_BLOCK = 2**26


class Block(NamedTuple):
    X: Array
    Y: Array
    weights: Array | None


@dataclass(frozen=True)
class AllBut:
    """The numbers of all rows but one run. A fit on moments never asks for the list."""

    left_out: range
    total: int

    def __len__(self) -> int:
        return self.total - len(self.left_out)

    def __getitem__(self, which: Any) -> np.ndarray:
        return self._listed[which]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._listed, dtype, copy=copy)

    @functools.cached_property
    def _listed(self) -> np.ndarray:
        return np.r_[: self.left_out.start, self.left_out.stop : self.total]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Kernel:
    """`function(block, *args)`, run by NumPy on the host and compiled on a device.

    The function belongs to a module, so that it compiles once. It must count rows of zero weight
    as absent, because blocks on a device are padded with them.
    """

    function: Callable[..., Any] = field(metadata={"static": True})
    args: tuple[Any, ...] = ()
    most_rows: int = field(default=2**17, metadata={"static": True})
    """In a block on a device, for work whose memory or code grows with the rows."""

    def __call__(self, block: Block) -> Any:
        return self.function(block, *self.args)


def padded_size(size: int) -> int:
    """The next of 16, 32, 48, 64, 96, 128, ..., so that a kernel compiles for few sizes."""
    granule = max(16, 2 ** (size - 1).bit_length() // 4)
    return -(-size // granule) * granule


def padded(values: Array, length: int) -> np.ndarray:
    """The last row repeated up to `length`, so that no function sees a value it cannot take."""
    if len(values) == length:
        return values
    return np.concatenate([values, np.repeat(values[-1:], length - len(values), axis=0)])
