"""The rows that a fit uses: features, target and weights, less any that are dropped or held out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from types import SimpleNamespace
from typing import Any, NamedTuple

import click
import numpy as np

from jaxreg.cli.errors import BadInput
from jaxreg.cli.scores import Scores, on_rows
from jaxreg.cli.tables.cells import SUMMARY, marks_totals, tidy
from jaxreg.cli.tables.delimited import Format
from jaxreg.cli.tables.rows import Column, Rows, read_rows
from jaxreg.cli.tables.source import Table

MOST_BYTES_IN_MEMORY = 128 << 20


class Choice(NamedTuple):
    """Columns by name."""

    features: list[str]
    roles: list[str]
    """The target, and then any weights."""
    categorical: list[str]


class Chunk(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None

    @classmethod
    def of(cls, block: np.ndarray, width: int) -> "Chunk":
        weights = block[:, -1] if block.shape[1] > width + 1 else None
        return cls(block[:, :width], block[:, width], weights)


@dataclass(frozen=True)
class Data:
    rows: Rows
    columns: list[Column]
    """Those of the features. In `rows`, the target comes after them, and then any weights."""
    held_out: np.ndarray
    """Whether each complete row is."""

    @property
    def features(self) -> list[str]:
        return [name for column in self.columns for name in column.features]

    @property
    def target(self) -> str:
        return self.rows.columns[len(self.columns)].name

    @property
    def n_dropped(self) -> int:
        return self.rows.n_rows - self.rows.n_empty - self.rows.n_complete

    @property
    def is_large(self) -> bool:
        """Whether the rows should be streamed. The moments of a wide table are larger still."""
        n_rows, width = self.count(), len(self.features)
        return 8 * n_rows * width > MOST_BYTES_IN_MEMORY and n_rows > width

    def count(self, held_out: bool = False) -> int:
        n_held_out = int(np.count_nonzero(self.held_out))
        return n_held_out if held_out else len(self.held_out) - n_held_out

    def chunks(self, held_out: bool = False) -> Iterator[Chunk]:
        width, n_read, n_complete = len(self.features), 0, 0
        has_weights = len(self.rows.columns) > len(self.columns) + 1
        for block in self.rows.blocks():
            kept = np.ones(len(block), bool)
            if self.rows.n_complete < self.rows.n_rows:
                kept = ~np.isnan(block).any(axis=1)
            if has_weights and (negative := kept & (block[:, -1] < 0)).any():
                name, row = self.rows.columns[-1].name, n_read + negative.argmax() + 1
                raise BadInput(f"column {name!r}, row {row}: a weight cannot be negative.")
            sides = self.held_out[n_complete : n_complete + np.count_nonzero(kept)]
            n_read, n_complete = n_read + len(block), n_complete + len(sides)
            kept[kept.copy()] = sides == held_out
            if kept.any():
                yield Chunk.of(block if kept.all() else block[kept], width)

    def scores(self, model: Any) -> dict[str, Scores]:
        sides = {"train": False, "test": True} if self.count(held_out=True) else {"train": False}
        return {name: on_rows(model, self.chunks(side)) for name, side in sides.items()}

    def whole(self) -> Chunk:
        """All the rows to fit, in memory."""
        X, start = np.empty((self.count(), len(self.features))), 0
        y, weights = np.empty((2, len(X)))
        for chunk in self.chunks():
            rows = slice(start, start := start + len(chunk.y))
            X[rows], y[rows], weights[rows] = chunk
        return Chunk(X, y, None if chunk.weights is None else weights)


def table_format(given: SimpleNamespace) -> Format:
    return Format(**{option.name: getattr(given, option.name) for option in fields(Format)})


def column_names(table: Table, values: Sequence[str]) -> list[str]:
    """The columns that an option lists. A value is split at commas unless it is itself a name."""
    names = table.layout.names
    parts = [part for v in values for part in ([v] if tidy(v) in names else v.split(","))]
    return [tidy(part) for part in parts]


def missing_values(rows: Rows) -> str:
    return ", ".join(f"{count:,} in {name!r}" for name, count in rows.missing.items())


def choose_columns(table: Table, given: SimpleNamespace) -> Choice:
    roles = [tidy(name) for name in (given.target, given.weights) if name is not None]
    categorical = column_names(table, given.categories)
    features = _features(table, given, roles, categorical)
    # A row of totals has its label in the first column, which the fit may not read at all.
    if (first := table.layout.names[0]) not in [*features, *roles]:
        is_vouched_for = first in column_names(table, given.exclude)
        for label, count in table.count(0, SUMMARY.pattern).items():
            if marks_totals(label, is_alone=count == 1 and not is_vouched_for):
                other = "" if marks_totals(label, is_alone=False) else f", or --exclude {first!r}"
                raise BadInput(
                    f"column 1 holds {label!r}, which may mark a row of totals. "
                    f"Delete that row{other}."
                )
    return Choice(features, roles, categorical)


def read_data(table: Table, choice: Choice, given: SimpleNamespace, test_size: float = 0) -> Data:
    features, roles, categorical = choice
    rows = read_rows(
        table, [*features, *roles], {name: Column(name) for name in roles}, categorical
    )
    if not rows.n_complete:
        raise BadInput(
            f"no row is complete. Missing values: {missing_values(rows) or 'no rows at all'}. "
            "Leave an empty column out with --exclude."
        )
    if rows.missing and not given.drop_missing:
        raise BadInput(
            f"values are missing: {missing_values(rows)}. Use --drop-missing to fit the other "
            f"{rows.n_complete:,} rows, or leave a column out with --exclude."
        )
    data = Data(rows, rows.columns[: len(features)], _held_out(rows, test_size, given.seed))
    if len(set(data.features)) < len(data.features):
        raise BadInput("a column has the same name as another's category. Rename it.")
    return data


def _features(
    table: Table, given: SimpleNamespace, roles: list[str], categorical: list[str]
) -> list[str]:
    chosen, excluded = (column_names(table, each) for each in (given.features, given.exclude))
    for name in [*roles, *chosen, *excluded, *categorical]:
        if name not in excluded or name not in table.layout.names:
            table.position(name)
    listed = [name for j, name in enumerate(table.layout.names) if j not in table.layout.unlisted]
    for j in sorted(table.layout.unlisted):
        if not chosen and table.layout.names[j] not in roles and any(row[j] for row in table.head):
            click.echo(f"Note: column {j + 1} has no name, and is left out.", err=True)
    features = chosen or [name for name in listed if name not in roles]
    features = [name for name in dict.fromkeys(features) if name not in excluded]
    if len({*features, *roles}) < len(features) + len(roles):
        raise click.UsageError(
            "the target, the weights and the features must be different columns."
        )
    if strangers := [name for name in categorical if name not in features]:
        raise click.UsageError(f"--categories names {strangers[0]!r}, which is not a feature.")
    if not features:
        raise BadInput("there is no column to use as a feature.")
    return features


def _held_out(rows: Rows, share: float, seed: int) -> np.ndarray:
    held_out = np.zeros(rows.n_complete, bool)
    if share:
        held_out[: max(1, round(share * len(held_out)))] = True
        np.random.default_rng(seed).shuffle(held_out)
    if held_out.all():
        raise BadInput(f"--test-size {share} leaves none of the {len(held_out)} rows to fit.")
    return held_out
