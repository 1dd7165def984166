"""One model from several processes of `jax.distributed`, which exchange only their summaries."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from jaxreg._arrays import Array, full_precision
from jaxreg.estimators.streaming import Streaming
from jaxreg.estimators.streams.checkpoint import describe_options
from jaxreg.estimators.streams.exchange import HostError, exchange, wait_for_all
from jaxreg.estimators.streams.state import Stream
from jaxreg.estimators.streams.summary import merged
from jaxreg.estimators.streams.tally import Tally

__all__ = ["HostError", "fit_across_hosts"]

Model = TypeVar("Model", bound=Streaming)

ROLL_CALL_SECONDS = 5.0
"""The processes meet this often while they read, so that one's failure soon ends them all."""


def fit_across_hosts(model: Model, chunks: Iterable[tuple[Array, ...]]) -> Model:
    """Fit `model` to the rows of all processes. Every process calls this, and gets the same fit.

    It is the fit of `model.fit_stream` on the chunks of process 0, then of process 1, and so on.
    If any process fails, it raises its own error and the others raise `HostError`.

    Args:
        model: The same in each process, with a squared loss and the exact solver or BGD.
        chunks: This process's own rows, as `(X, y)` or `(X, y, sample_weight)`. There may be none.
    """
    if not isinstance(model, Streaming):
        raise TypeError(f"model must be one of jaxreg's estimators, got {model!r:.60}")
    wait_for_all()
    with model._all_or_nothing():
        _check_same(exchange(describe_options(model)))
        stream = _read_in_step(_states(model, chunks))
        found = exchange((stream, _columns(model)) if stream else None)
        parts = {process: part for process, part in enumerate(found) if part}
        if not any(stream.has_weight for stream, _ in parts.values()):
            raise ValueError("no process has a row of positive weight")
        _check_same([part and _layout(*part) for part in found])
        model.__dict__.pop("feature_names_in_", None)
        model.__dict__.update(next(iter(parts.values()))[1])
        with full_precision():
            model._adopt_stream(_one_after_another([stream for stream, _ in parts.values()]))
    return model


def _states(model: Streaming, chunks: Iterable[Any]) -> Iterator[Stream | None]:
    """What this process knows after each of its chunks."""
    stream = None
    for position, parts in enumerate(chunks):
        stream = model._took(stream, model._read_at(position, parts, stream is None), position)
        if stream is not None and not isinstance(stream.learned, Tally):
            raise ValueError(
                "SGD and MBGD take their rows in turn, so hosts cannot share them out. "
                "Use solver='auto' or 'bgd'"
            )
        del parts  # Before the next one is made.
        yield stream


def _read_in_step(states: Iterator[Stream | None]) -> Stream | None:
    stream, is_done = None, False
    while True:
        due = time.monotonic() + ROLL_CALL_SECONDS
        try:
            for stream in states:  # noqa: B007
                if time.monotonic() >= due:
                    break
            else:
                is_done = True
        except Exception as error:
            exchange(f"{type(error).__name__}: {error}")
            raise
        reports = exchange(is_done)
        for process, report in enumerate(reports):
            if isinstance(report, str):
                raise HostError(f"process {process} failed with {report}")
        if all(reports):
            return stream


def _columns(model: Streaming) -> dict[str, Any]:
    names = ("n_features_in_", "feature_names_in_")
    return {name: vars(model)[name] for name in names if name in vars(model)}


def _layout(stream: Stream, columns: dict[str, Any]) -> dict[str, Any]:
    return {
        "the number of columns": columns["n_features_in_"],
        "the list of column names": np.asarray(columns.get("feature_names_in_", ())).tolist(),
        "the number of targets": stream.n_targets,
    }


def _check_same(descriptions: Sequence[dict[str, Any] | None]) -> None:
    (first, expected), *others = ((i, each) for i, each in enumerate(descriptions) if each)
    for process, description in others:
        for name, value in expected.items():
            if description.get(name) != value:
                raise ValueError(
                    f"{name} differs between processes {first} and {process}: "
                    f"{value!s:.200} and {description.get(name)!s:.200}"
                )


def _one_after_another(streams: Sequence[Stream]) -> Stream:
    """Each process has dealt its rows to the folds from its own row 0, so its folds are turned."""
    n_rows, turned = 0, []
    for stream in streams:
        assert isinstance(stream.learned, Tally)
        cells = stream.learned.cells
        turned.append([cells[(fold - n_rows) % len(cells)] for fold in range(len(cells))])
        n_rows += stream.n_rows
    return streams[0]._replace(
        learned=Tally(tuple(map(merged, zip(*turned, strict=True)))),
        n_rows=n_rows,
        is_float32=all(stream.is_float32 for stream in streams),
    )
