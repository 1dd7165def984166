"""`jaxreg predict`."""

import csv
from types import SimpleNamespace
from typing import Any

import click
import numpy as np

import jaxreg
from jaxreg.cli.data import column_names, missing_values, table_format
from jaxreg.cli.errors import BadInput
from jaxreg.cli.tables.rows import Column, read_rows
from jaxreg.cli.tables.source import Table, open_table


def run(given: SimpleNamespace) -> None:
    model = jaxreg.load(given.model)
    if not hasattr(model, "coef_"):
        raise BadInput("the model was saved before it was fitted.")
    with open_table(given.file, table_format(given)) as table:
        columns = _columns(model, table, given.features)
        vars(model).pop("feature_names_in_", None)  # They are matched, and the rows come bare.
        rows = read_rows(table, [c.name for c in columns], {c.name: c for c in columns})
        # To skip a row of bare separators would shift every later prediction up by one.
        if rows.n_complete < rows.n_rows and not given.allow_missing:
            empty = f"{rows.n_empty:,} in rows that are wholly empty" * bool(rows.n_empty)
            raise BadInput(
                f"values are missing: {', '.join(filter(None, [missing_values(rows), empty]))}. "
                "Use --allow-missing to write an empty cell for those rows."
            )
        n_targets = len(np.atleast_2d(model.coef_))
        numbered = [f"prediction{index + 1}" for index in range(n_targets)]
        with click.open_file(given.output or "-", "w") as output:
            writer = csv.writer(output, lineterminator="\n")
            writer.writerow(numbered if n_targets > 1 else ["prediction"])
            for X in rows.blocks():
                complete = ~np.isnan(X).any(axis=1)
                cells = np.full((len(X), n_targets), None)
                if complete.any():
                    cells[complete] = model.predict(X[complete]).reshape(-1, n_targets)
                writer.writerows(cells.tolist())
            writer.writerows([[None] * n_targets] * (rows.n_trailing * given.allow_missing))


def _columns(model: Any, table: Table, listed: tuple[str, ...]) -> list[Column]:
    """The table's columns that make the model's features, in the model's order."""
    if not hasattr(model, "feature_names_in_"):
        names = column_names(table, listed)
        if not len(names) == len(set(names)) == model.n_features_in_:
            raise click.UsageError(
                "the model was fitted without column names. "
                f"List its {model.n_features_in_} columns, in order, with --features."
            )
        return [Column(name) for name in names]
    if listed:
        raise click.UsageError("--features is only for a model that has no column names.")
    encoded = [Column(*pair) for pair in getattr(model, "categories_", {}).items()]
    owners = {feature: column for column in encoded for feature in column.features}
    found = [owners.get(feature, Column(feature)) for feature in model.feature_names_in_]
    columns = list({column.name: column for column in found}.values())
    if [name for column in columns for name in column.features] != list(model.feature_names_in_):
        raise BadInput("the model's categories do not match its features: it was fitted again.")
    return columns
