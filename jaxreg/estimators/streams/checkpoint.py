"""Checkpoints: a stream's state on disk, with enough to recognise its options and its rows."""

import dataclasses
import functools
import itertools
import os
import time
import types
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg._checks import check_range
from jaxreg.data.dataset import Dataset
from jaxreg.estimators import archive
from jaxreg.estimators.streams.state import STATE_TYPES, Stream

KIND = "checkpoint"
CHECKSUM_ROWS = 2**14


class Mark(NamedTuple):
    """How far a fit has come."""

    options: dict[str, str]
    stream: Stream | None = None
    n_chunks: int = 0
    first: int = 0
    last: int = 0
    chain: int = 0
    """The checksums of the first chunk, of the last, and of all in their order."""

    def after(self, checksum: int) -> "Mark":
        first = self.first if self.n_chunks else checksum
        chain = zlib.crc32(checksum.to_bytes(4), self.chain)
        return self._replace(n_chunks=self.n_chunks + 1, first=first, last=checksum, chain=chain)


class Checkpoint:
    """Follows one call of `fit_stream`. With no path it only counts the chunks."""

    def __init__(self, path: str | os.PathLike[str] | None, seconds: float, estimator: Any) -> None:
        self.path, self.seconds = path, check_range("checkpoint_seconds", seconds)
        self.due = (
            0.0  # The first chunk is saved at once, which shows that the path can be written.
        )
        self.mark = self.saved = Mark({})
        if path is None:
            return
        options = describe_options(estimator)
        self.mark = self.saved = Mark(options)
        if os.path.exists(path):
            self.mark = self.saved = archive.read(path, KIND, (Mark, *STATE_TYPES))
            for name, value in options.items():
                if self.mark.options.get(name) != value:
                    raise self._refusal(f"{name} differs")

    def remaining(
        self, chunks: Iterable[Any], read: Callable[[int, Any], Dataset | None]
    ) -> Iterator[Any]:
        """The chunks that are still to be fitted, once those before are seen to be the same."""
        mark, done, found = self.mark, self.mark.n_chunks, Mark({})
        if done == 0:
            return iter(chunks)
        if isinstance(chunks, Sequence) and not isinstance(chunks, list | tuple):
            # Such a sequence makes its chunks on demand, and making all again would save nothing.
            found = found._replace(n_chunks=min(len(chunks), done))
            is_same = len(chunks) >= done and (mark.first, mark.last) == tuple(
                checksum(read(position, chunks[position])) for position in (0, done - 1)
            )
            rest: Iterator[Any] = map(chunks.__getitem__, range(done, len(chunks)))
        else:
            rest = iter(chunks)
            for position, chunk in enumerate(itertools.islice(rest, done)):
                found = found.after(checksum(read(position, chunk)))
                if found.first != mark.first:
                    raise self._refusal("chunk 0 differs, and the stream must start from there")
            is_same = found.chain == mark.chain
        if found.n_chunks < done:
            raise self._refusal(f"it holds {done} chunks, and this stream has {found.n_chunks}")
        if not is_same:
            raise self._refusal(f"its {done} chunks differ from those that start this stream")
        return rest

    def record(self, stream: Stream | None, data: Dataset | None) -> None:
        summed = 0 if self.path is None else checksum(data)
        self.mark = self.mark.after(summed)._replace(stream=stream)
        if time.monotonic() >= self.due:
            self.save()

    def save(self) -> None:
        if self.path is not None and self.mark is not self.saved:
            self.saved = self.mark
            archive.write(self.path, KIND, self.mark, (Mark, *STATE_TYPES))
        self.due = time.monotonic() + self.seconds

    def _refusal(self, cause: str) -> ValueError:
        return ValueError(
            f"the checkpoint {self.path} belongs to a different fit: {cause}. "
            "Remove it, or name another file"
        )


def describe_options(estimator: Any) -> dict[str, str]:
    options = {name: _describe(value) for name, value in estimator.get_params(False).items()}
    return {"the estimator": type(estimator).__name__} | options


def checksum(data: Dataset | None) -> int:
    total = 0
    for values in () if data is None else jax.tree.leaves((data.X, data.Y, data.weights)):
        for start in range(0, values.shape[0], CHECKSUM_ROWS):
            rows = values[start : start + CHECKSUM_ROWS]
            for part in (rows.data, rows.indices, rows.indptr) if hasattr(rows, "nnz") else [rows]:
                total = zlib.crc32(np.ascontiguousarray(part).data, total)
    return total


def _describe(value: Any, depth: int = 16) -> str:
    """Text that is the same for the same option in any process, which a function's repr is not."""
    inner = functools.partial(_describe, depth=depth - 1)
    if isinstance(value, np.ndarray | np.generic | jax.Array | range):
        value = np.asarray(value).tolist()
    if isinstance(value, int | float):
        return repr(float(value) if abs(value) < 2**53 else value)
    if isinstance(value, str | None):
        return repr(value)
    parts: Any = None
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(inner, value))}]" if depth > 0 else "..."
    if isinstance(value, types.FunctionType):
        enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
        code, defaults = value.__code__, value.__defaults__
        is_ours = (value.__module__ or "").partition(".")[0] in ("jaxreg", "optax", "jax")
        # A library's function stays the same one when an update rewrites it.
        parts = [value.__qualname__, enclosed, defaults, None if is_ours else code]
    elif isinstance(value, types.CodeType):
        parts = [value.co_code.hex(), value.co_consts, value.co_names]
    elif isinstance(value, functools.partial):
        parts = [value.func, value.args, value.keywords]
    elif isinstance(value, Mapping):
        parts = list(value.items())
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        parts = [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif hasattr(value, "__wrapped__"):
        parts = value.__wrapped__
    elif hasattr(value, "to_numpy"):
        return inner(value.to_numpy())
    elif not isinstance(value, type | types.ModuleType):
        parts = getattr(value, "__dict__", None)
    return f"{type(value).__name__}({inner(parts) if depth > 0 else ''})"
