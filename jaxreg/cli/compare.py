"""`jaxreg compare`."""

import json
from types import SimpleNamespace
from typing import Any

import click

import jaxreg
from jaxreg.cli.data import Chunk, choose_columns, read_data, table_format
from jaxreg.cli.models import fitted, penalty
from jaxreg.cli.tables.source import open_table


def run(given: SimpleNamespace) -> None:
    with open_table(given.file, table_format(given)) as table:
        data = read_data(table, choose_columns(table, given), given)
        alpha = given.alpha
        if alpha is None and given.model != "ols":
            alpha = fitted(SimpleNamespace(**vars(given), solver="auto"), data)[0].alpha_
        X, y, weights = data.whole()
    X = jaxreg.polynomial_features(X, given.degree) if given.degree > 1 else X
    result = jaxreg.compare(
        X,
        y,
        {
            name: _solver(name, given.seed)
            for name in given.solvers or ("auto", "bgd", "sgd", "mbgd")
        },
        passes=given.passes,
        penalty=penalty(given, alpha, Chunk(X, y, weights)),
        sample_weight=weights,
    )
    if given.as_json:
        runs = {name: _plain(each) for name, each in result.runs.items()}
        click.echo(json.dumps({"alpha": alpha, "optimum": result.optimum, "runs": runs}, indent=2))
    else:
        title = given.model + ("" if alpha is None else f", alpha = {alpha:.6g}")
        click.echo(f"{title}: the distance from the optimum, over that of the best constant\n")
        click.echo(result)
    if given.plot:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(11, 4.2), layout="constrained")
        left, right = figure.subplots(1, 2)
        jaxreg.plot.comparison(result, ax=left)
        jaxreg.plot.comparison(result, against="seconds", ax=right)
        figure.savefig(given.plot)


def _solver(name: str, seed: int) -> Any:
    return name if name in ("auto", "bgd") else getattr(jaxreg, name.upper())(seed=seed)


def _plain(run: Any) -> dict[str, Any]:
    series = {name: getattr(run, name).tolist() for name in ("passes", "seconds", "gaps")}
    return series | {"compile_seconds": float(run.compile_seconds), "status": str(run.status)}
