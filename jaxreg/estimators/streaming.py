"""`partial_fit` and `fit_stream`: fits that see each row once, in memory that does not grow."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np

from jaxreg._arrays import Array, full_precision
from jaxreg._checks import is_sparse, real_array
from jaxreg._progress import progress
from jaxreg.data.dataset import Dataset
from jaxreg.data.polynomial import Expansion
from jaxreg.data.threads import blas_for
from jaxreg.estimators.base import LinearModel
from jaxreg.estimators.failure import DivergenceError
from jaxreg.estimators.streams.checkpoint import Checkpoint
from jaxreg.estimators.streams.descent import Progress
from jaxreg.estimators.streams.state import Stream
from jaxreg.estimators.streams.summary import RowSummary
from jaxreg.estimators.streams.tally import Tally, Totals
from jaxreg.solvers.solution import Solution


class ChunkError(ValueError):
    """A chunk of a stream is unusable. `position` counts the chunks before it."""

    def __init__(self, message: str, position: int | None = None) -> None:
        super().__init__(message)
        self.position = position


class _Chunk(NamedTuple):
    data: Dataset
    is_column: bool
    has_weight: bool


class Streaming(LinearModel):
    """An estimator that can also take its rows a chunk at a time."""

    _stream: Stream | None

    def partial_fit(self, X: Array, y: Array, sample_weight: Array | None = None) -> Self:
        """Add these rows to those of earlier calls, or of `fit` or `fit_stream`, and fit them all.

        A call that fails leaves the estimator as it was.
        """
        with self._all_or_nothing(), full_precision():
            stream = self._carried_on()
            if (chunk := self._read_chunk(stream is None, X, y, sample_weight)) is not None:
                fresh = self._new_stream(chunk)
                _check_same_kind(stream or fresh, fresh)
                self._adopt_stream(self._plus(stream or fresh, chunk))
        return self

    def fit_stream(
        self,
        chunks: Iterable[tuple[Array, ...]],
        checkpoint: str | os.PathLike[str] | None = None,
        checkpoint_seconds: float = 60.0,
    ) -> Self:
        """Fit afresh to all rows of `chunks`, which is read once.

        If a chunk is bad, or reading it fails, the error says which one it is, and the estimator
        is left fitted to the chunks before it.

        Args:
            chunks: Yields `(X, y)` or `(X, y, sample_weight)`.
            checkpoint: A file to save progress in. If it exists, the fit resumes from it: pass
                the same chunks again, from their start.
            checkpoint_seconds: The time between saves.
        """
        failure = None
        with self._all_or_nothing():
            keeper = Checkpoint(checkpoint, checkpoint_seconds, self)
            has_columns = False

            def read(position: int, parts: Any) -> _Chunk | None:
                nonlocal has_columns
                chunk = self._read_at(position, parts, not has_columns)
                has_columns |= chunk is not None
                return chunk

            rest = keeper.remaining(chunks, lambda *args: _data_of(read(*args)))
            total = len(chunks) - keeper.mark.n_chunks if isinstance(chunks, Sized) else None
            try:
                with progress("chunks", total) as advance:
                    # The user's generator runs between these steps, with their own JAX settings.
                    for parts in rest:
                        chunk = read(keeper.mark.n_chunks, parts)
                        stream = self._took(keeper.mark.stream, chunk, keeper.mark.n_chunks)
                        keeper.record(stream, _data_of(chunk))
                        del parts, chunk  # Before the next one is made.
                        advance(1)
            except DivergenceError:
                raise
            except (Exception, KeyboardInterrupt) as error:
                if keeper.mark.stream is None or not keeper.mark.stream.has_weight:
                    raise
                failure = error
            stream = keeper.mark.stream
            if stream is None or not stream.has_weight:
                raise ValueError("chunks gave no row of positive weight. Is it a used generator?")
            keeper.save()
            with full_precision():
                self._adopt_stream(stream)
        if failure is not None:
            failure.add_note(
                f"The stream stopped at chunk {keeper.mark.n_chunks}, counting from 0. The "
                f"estimator is fitted to the {stream.n_rows:,} rows before it."
            )
            raise failure
        return self

    def _empty_state(self, data: Dataset) -> Tally | Progress:
        """Check the options, before a stream is spent on them, and say what it has to keep."""
        raise NotImplementedError

    def _fit_summaries(self, cells: Sequence[RowSummary]) -> Solution:
        raise NotImplementedError

    def _descend(self, state: Progress, data: Dataset, first_row: int) -> Progress:
        raise NotImplementedError

    def _fit_progress(self, state: Progress) -> Solution:
        raise NotImplementedError

    def _fit_with(
        self,
        fit: Callable[[Dataset], tuple[Solution, Sequence[Dataset]]],
        X: Any,
        y: Any,
        sample_weight: Any,
    ) -> Self:
        """`fit` also returns the parts of the data whose moments a stream could carry on from."""
        with self._all_or_nothing(), full_precision():
            X, y = self._check_X(X, reset=True), self._check_y(y)
            data = Dataset.checked(X, y, sample_weight, self.degree)
            with data.blas_threads():
                solution, cells = fit(data)
            is_column, is_float32 = y.shape[1:] == (1,), data.X.dtype == np.float32
            self._adopt(solution, data.expansion, is_float32, is_column)
            self._stream = (totals := Totals.of(cells, solution)) and Stream(
                totals, data.n_rows, data.n_targets, data.expansion.degree, is_column, is_float32
            )
        return self

    def _carried_on(self) -> Stream | None:
        stream = getattr(self, "_stream", None)
        remedy = "Give those rows to partial_fit or fit_stream, on a new estimator"
        if stream is None:
            if hasattr(self, "coef_") and not self._restarts_warm():
                raise ValueError(
                    "partial_fit cannot carry on from this fit, which kept no summary of its rows. "
                    f"{remedy}; or for SGD and MBGD, set warm_start=True to start from coef_"
                )
            return None
        if not isinstance(stream.learned, Totals):
            return stream
        if self._restarts_warm():
            return None
        if not stream.learned.has_enough_digits:
            raise ValueError(
                "partial_fit cannot carry on from this fit: the features are so nearly dependent "
                f"that the moments it kept hold too few digits. {remedy}, since those keep more"
            )
        return stream._replace(learned=stream.learned.tally(self.n_features_in_))

    def _restarts_warm(self) -> bool:
        """Whether a stream may start from `coef_`, with no memory of the rows behind it."""
        return False

    def _read_at(self, position: int, parts: Any, is_first: bool) -> _Chunk | None:
        with full_precision(), _blaming(position):
            return self._read_chunk(is_first, *_unpacked(parts))

    def _read_chunk(
        self, is_first: bool, X: Any, y: Any, sample_weight: Any = None
    ) -> _Chunk | None:
        if getattr(X, "shape", ())[:1] == (0,) and np.shape(y)[:1] == (0,):
            return None
        X, y = self._check_X(X, reset=is_first), self._check_y(y)
        X = X.tocsr() if is_sparse(X) else X  # A stream reads by rows.
        # A chunk may have no weight at all, as long as the stream has some.
        has_weight = sample_weight is None or bool(real_array("sample_weight", sample_weight).any())
        weights = sample_weight if has_weight else np.ones(np.shape(sample_weight))
        return _Chunk(Dataset.checked(X, y, weights, self.degree), y.shape[1:] == (1,), has_weight)

    def _new_stream(self, chunk: _Chunk) -> Stream:
        data = chunk.data
        state, degree = self._empty_state(data), data.expansion.degree
        return Stream(state, 0, data.n_targets, degree, chunk.is_column, True)

    def _took(self, stream: Stream | None, chunk: _Chunk | None, position: int) -> Stream | None:
        if chunk is None:
            return stream
        with full_precision():
            stream = stream or self._new_stream(chunk)
            with _blaming(position):
                return self._plus(stream, chunk)

    def _plus(self, stream: Stream, chunk: _Chunk) -> Stream:
        data, state = chunk.data, stream.learned
        if data.n_targets != stream.n_targets:
            raise ValueError(
                f"y has {data.n_targets} targets, but the rows before had {stream.n_targets}"
            )
        if not chunk.has_weight:
            data.check_values()
        elif isinstance(state, Tally):
            with np.errstate(all="ignore"):  # What overflows is found in the totals.
                state = state.plus(data, stream.n_rows)
        elif isinstance(state, Progress):
            with np.errstate(all="ignore"):
                state = self._descend(state, data, stream.n_rows)
        is_float32 = stream.is_float32 and data.X.dtype == np.float32
        return stream._replace(
            learned=state, n_rows=stream.n_rows + data.n_rows, is_float32=is_float32
        )

    def _adopt_stream(self, stream: Stream) -> None:
        """Set the fitted attributes from the state alone, wherever its rows were read."""
        self._stream, state = stream, stream.learned
        if not stream.has_weight:
            return
        if isinstance(state, Tally):
            with blas_for(len(state.cells[0].anchor) ** 2):
                solution = self._fit_summaries(state.cells)
        else:
            assert isinstance(state, Progress)
            solution = self._fit_progress(state)
        self._adopt(solution, Expansion(stream.degree), stream.is_float32, stream.is_column)


def _check_same_kind(stream: Stream, fresh: Stream) -> None:
    """Options such as alpha may change between calls, but not those that decide what is kept."""
    old, new = stream.learned, fresh.learned
    changed = None
    if stream.degree != fresh.degree:
        changed = "degree"
    elif type(old) is not type(new):
        changed = "solver"
    elif isinstance(old, Tally) and isinstance(new, Tally) and len(old.cells) != len(new.cells):
        changed = "cv"
    if changed:
        raise ValueError(f"partial_fit cannot carry on, since {changed} has changed. Fit afresh")


def _unpacked(parts: Any) -> Sequence[Any]:
    if not isinstance(parts, tuple | list) or len(parts) not in (2, 3):
        found = f"{len(parts)} items" if isinstance(parts, tuple | list) else type(parts).__name__
        raise ValueError(f"it must be (X, y) or (X, y, sample_weight), got {found}")
    return parts


def _data_of(chunk: _Chunk | None) -> Dataset | None:
    return None if chunk is None else chunk.data


@contextmanager
def _blaming(position: int) -> Iterator[None]:
    try:
        yield
    except DivergenceError as error:
        error.add_note(f"That was on chunk {position}, counting from 0.")
        raise
    except (TypeError, ValueError) as error:
        raise ChunkError(f"chunk {position}: {error}", position) from error
