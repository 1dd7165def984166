"""Matrix products with about 20 bits more than float64, from ordinary BLAS calls.

Each factor is split into a short head and a tail. The heads' product has no rounding at all,
and the rest is so small that its rounding hardly counts (Ozaki's splitting).
"""

from typing import NamedTuple

import numpy as np

from jaxreg._arrays import namespace

LONGEST_SUM = 2**13
HEAD_BITS = 20


class Pair(NamedTuple):
    """A value held as the unevaluated sum of two float64 arrays."""

    head: np.ndarray
    tail: np.ndarray

    @property
    def T(self) -> "Pair":
        return Pair(self.head.T, self.tail.T)

    def plus(self, other: "Pair") -> "Pair":
        """Knuth's two-sum keeps what adding the heads rounds away."""
        head = self.head + other.head
        taken = head - self.head
        lost = (self.head - (head - taken)) + (other.head - taken)
        return Pair(head, lost + self.tail + other.tail)

    def normalised(self) -> "Pair":
        """The same value, with a tail that is only the head's rounding."""
        zeros = namespace(self.head).zeros_like(self.head)
        return Pair(self.head, zeros).plus(Pair(self.tail, zeros))

    def rounded(self) -> np.ndarray:
        return self.head + self.tail


def split(values: np.ndarray, axis: int | None, tail: np.ndarray | None = None) -> Pair:
    """`values + tail`, with heads that share a grid along `axis`."""
    xp = namespace(values)
    largest = xp.maximum(values.max(axis, keepdims=True), -values.min(axis, keepdims=True))
    shifter = xp.ldexp(0.75, xp.frexp(largest)[1] + 53 - HEAD_BITS)
    head = values + shifter
    head -= shifter
    return Pair(head, values - head if tail is None else values - head + tail)


def product(left: Pair, right: Pair) -> Pair:
    """`left @ right` for a `left` that is split by rows or as a whole."""
    right = split(right.head, 0, right.tail)
    total = None
    for start in range(0, len(right.head), LONGEST_SUM):
        part = slice(start, start + LONGEST_SUM)
        head, tail = left.head[:, part], left.tail[:, part]
        small = head @ right.tail[part] + tail @ (right.head[part] + right.tail[part])
        piece = Pair(head @ right.head[part], small)
        total = piece if total is None else total.plus(piece)
    assert total is not None
    return total


def power_of_two(values: np.ndarray) -> np.ndarray:
    """A scale near each value that multiplies and divides without rounding."""
    return np.ldexp(1.0, np.frexp(values)[1])
