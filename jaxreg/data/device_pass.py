"""One pass of a kernel over rows on devices, or over the host's rows by way of a device.

JAX queues transfers and kernels and returns at once. So while the host waits for one block's
result, the next blocks are already on their way, and every device has work.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg._arrays import Array, full_precision
from jaxreg._progress import progress
from jaxreg.data import placement
from jaxreg.data.blocks import DEVICE_BLOCK, ROOMY_BLOCK, Block, Kernel, padded, padded_size
from jaxreg.data.polynomial import Expansion

if TYPE_CHECKING:
    from jaxreg.data.dataset import Dataset

CARD_BLOCK = 2**24
"""In numbers. A smaller block takes less time on a card than Python takes to launch it."""
BLOCKS_A_PIECE = 16
IN_FLIGHT = 3
"""Blocks for each device: one arriving, one being worked on, and one whose result is leaving."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Window:
    """`length` rows of a piece, of which those after the first `count` only repeat the last."""

    rows: Array
    """The first row's number, or that of each."""
    count: Array | None
    """`None` if there is no padding."""
    length: int = field(metadata={"static": True})

    def of(self, values: Array) -> Array:
        if jnp.ndim(self.rows):
            return values[self.rows]
        if self.count is None:
            return lax.dynamic_slice_in_dim(values, self.rows, self.length)
        return values[self.rows + jnp.minimum(jnp.arange(self.length), self.count - 1)]


class Job(NamedTuple):
    positions: slice | np.ndarray
    """Of its rows, among the data set's."""
    piece: Block
    """X and Y of a whole piece, with the weights of the window alone."""
    window: Window


def map_blocks(
    data: "Dataset",
    kernel: Kernel,
    combine: Callable[[Any, Any], Any],
    description: str,
    least_rows: int,
) -> Any:
    """Combine the blocks' results on the host, in an order that does not depend on timing."""
    total: list[Any] = []

    def take(_: Job, result: Any) -> None:
        total[:] = [combine(total[0], result) if total else result]

    _run_blocks(data, kernel, take, description, least_rows)
    return total[0]


def map_rows(data: "Dataset", kernel: Kernel, description: str) -> np.ndarray:
    """For a kernel that returns something for each row: all of those, in the rows' order."""
    whole: list[np.ndarray] = []

    def take(job: Job, part: np.ndarray) -> None:
        if not whole:
            whole.append(np.empty((data.n_rows, *part.shape[1:]), part.dtype))
        whole[0][job.positions] = part[: job.window.count]

    _run_blocks(data, kernel, take, description, 1)
    return whole[0]


def copy_of_features(data: "Dataset") -> np.ndarray:
    """The rows and features in use, on the host. No others leave their device."""
    chosen = data.features
    if chosen is not None:
        data = data.with_features(padded(chosen, padded_size(len(chosen))))
    return map_rows(data, Kernel(_features), "copying")[
        :, : None if chosen is None else len(chosen)
    ]


def _features(block: Block) -> Array:
    return block.X


@full_precision()
def _run_blocks(
    data: "Dataset",
    kernel: Kernel,
    take: Callable[[Job, Any], None],
    description: str,
    least_rows: int,
) -> None:
    X = placement.by_rows(data.X)
    if isinstance(X, jax.Array):
        Y = placement.beside(data.Y, X)
        pairs = zip(placement.pieces(X), placement.pieces(Y), strict=True)
        lanes = [_in_place(data, x, y.values, kernel, least_rows) for x, y in pairs]
    else:
        lanes = [_sent(replace(data, X=X), kernel, least_rows)]
    shared: dict[Any, Any] = {}

    def launch(job: Job) -> tuple[Job, Any]:
        if (device := job.piece.X.device) not in shared:
            shared[device] = jax.device_put((kernel, data.expansion, data.features), device)
        return job, jax.copy_to_host_async(_run(job.piece, job.window, *shared[device]))

    in_turns = itertools.chain.from_iterable(itertools.zip_longest(*lanes))
    launched = map(launch, filter(None, in_turns))
    with progress(description, data.n_rows) as advance:
        queue = deque(itertools.islice(launched, IN_FLIGHT * len(lanes)))
        while queue:
            job, result = queue.popleft()
            take(job, jax.tree.map(lambda leaf: np.array(leaf)[()], jax.device_get(result)))
            advance(int(job.window.count or job.window.length))
            queue.extend(itertools.islice(launched, 1))


@jax.jit
def _run(
    piece: Block, window: Window, kernel: Kernel, expansion: Expansion, features: Array | None
) -> Any:
    X, weights = expansion(window.of(piece.X).astype(float)), piece.weights
    if window.count is not None:
        is_real = jnp.arange(window.length) < window.count
        weights = is_real.astype(float) if weights is None else is_real * weights
    return kernel(Block(X if features is None else X[:, features], window.of(piece.Y), weights))


def _in_place(
    data: "Dataset", X: placement.Piece, Y: jax.Array, kernel: Kernel, least_rows: int
) -> Iterator[Job]:
    """The blocks of the data set's rows that lie in this piece."""
    size, index = len(X.values), data.index()
    if isinstance(index, slice):
        first, stop = max(index.start, X.first), min(index.stop, X.first + size)
        total = stop - first
    else:
        positions = np.flatnonzero((index >= X.first) & (index < X.first + size))
        total = len(positions)
    numbers = numbers_a_block(X.values)
    for start, count, length in _cuts(total, _rows_a_block(data, numbers, kernel, least_rows)):
        length = size if count <= size < length else length
        if isinstance(index, slice):
            rows: Any = slice(first + start, first + start + count)
            where: Any = slice(rows.start - index.start, rows.stop - index.start)
            local: Any = np.int64(rows.start - X.first)
        else:
            rows = index[where := positions[start : start + count]]
            local = padded(rows - X.first, length)
        weights = None if data.weights is None else padded(data.weights[rows], length)
        yield Job(where, Block(X.values, Y, weights), _window(local, count, length))


def _sent(data: "Dataset", kernel: Kernel, least_rows: int) -> Iterator[Job]:
    """The host's rows, a block at a time. They cross unexpanded and in their own precision."""
    device = placement.default_device()
    numbers = ROOMY_BLOCK if device.platform == "cpu" else CARD_BLOCK
    step = _rows_a_block(data, numbers, kernel, least_rows)
    for start, count, length in _cuts(data.n_rows, step):
        X, Y, weights = data.raw_block(start, start + count)
        block = Block(np.asarray(X, np.float32 if X.dtype == np.float32 else float), Y, weights)
        block = jax.device_put(jax.tree.map(lambda a, n=length: padded(a, n), block), device)
        yield Job(slice(start, start + count), block, _window(np.int64(0), count, length))


def numbers_a_block(piece: Array) -> int:
    least = ROOMY_BLOCK if piece.device.platform == "cpu" else CARD_BLOCK
    return min(max(piece.size // BLOCKS_A_PIECE, least), DEVICE_BLOCK)


def _rows_a_block(data: "Dataset", numbers: int, kernel: Kernel, least_rows: int) -> int:
    width = data.expansion.n_terms(data.X.shape[1]) + data.n_targets
    return max(min(numbers // width, kernel.most_rows), min(least_rows, 4096), 1)


def _cuts(total: int, step: int) -> Iterator[tuple[int, int, int]]:
    """Each block's start, rows and padded length. All share a length, since each one compiles."""
    if total > 0:
        length = min(padded_size(-(-total // -(-total // step))), step)
        for start in range(0, total, length):
            yield start, min(length, total - start), length


def _window(rows: Array, count: int, length: int) -> Window:
    return Window(rows, None if count == length else np.int64(count), length)
