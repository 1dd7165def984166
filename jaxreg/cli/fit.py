"""`jaxreg fit`."""

import copy
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from types import SimpleNamespace
from typing import Any

import click
import numpy as np

import jaxreg
from jaxreg.cli import report
from jaxreg.cli.data import Data, choose_columns, read_data, table_format
from jaxreg.cli.errors import BadInput, FitFailed
from jaxreg.cli.models import fitted, l1_ratio
from jaxreg.cli.plain import NotPlain, PlainData
from jaxreg.cli.tables.source import open_table


def run(given: SimpleNamespace) -> None:
    with open_table(given.file, table_format(given)) as table:
        choice = choose_columns(table, given)
        needs_rows_again = (
            given.test_size or given.plot or given.degree > 1 or given.solver != "auto"
        )
        if not needs_rows_again:
            with suppress(NotPlain), closing(PlainData(table, choice)) as plain:
                return _fit_and_report(given, plain)
        with ThreadPoolExecutor(1) as importer:  # DuckDB leaves Python free while it works.
            importer.submit(getattr, jaxreg, "solve")
            data = read_data(table, choice, given, given.test_size)
        return _fit_and_report(given, data)


def _fit_and_report(given: SimpleNamespace, data: Data | PlainData) -> None:
    model, shortfalls = fitted(given, data)
    result = _result(given, data, model)
    result["converged"] = not shortfalls
    click.echo(json.dumps(result, indent=2) if given.as_json else _summary(result))
    is_last_alpha = hasattr(model, "alphas_") and model.alpha_ == model.alphas_.min()
    if is_last_alpha and not given.standardize:
        click.echo(
            "Note: the least alpha that was tried fits best. If the columns' units differ, "
            "--standardize may fit far better.",
            err=True,
        )
    if given.save:
        _save(model, data, given.save)
    if given.plot and isinstance(data, Data):
        from jaxreg.cli.figure import draw

        draw(model, data, list(result["coef"])).savefig(given.plot)
    if shortfalls:
        raise FitFailed(" ".join(shortfalls))


def _result(given: SimpleNamespace, data: Data | PlainData, model: Any) -> dict[str, Any]:
    names = data.features if given.degree == 1 else _terms(data.features, given.degree)
    return {
        "model": given.model,
        "target": data.target,
        "alpha": getattr(model, "alpha_", given.alpha),
        "alpha_by_cv": hasattr(model, "alpha_"),
        "l1_ratio": l1_ratio(given),
        "degree": given.degree,
        "coef": dict(zip(names, model.coef_.tolist(), strict=True)),
        "intercept": float(model.intercept_),
        "scores": data.scores(model),
        "dropped_rows": data.n_dropped,
        "solver": model.solver_,
        "gap": None if model.gap_ is None else float(model.gap_),
    }


def _terms(columns: list[str], degree: int) -> list[str]:
    from sklearn.preprocessing import PolynomialFeatures

    terms = PolynomialFeatures(degree, include_bias=False).fit(np.zeros((1, len(columns))))
    names = list(terms.get_feature_names_out(columns))
    if len(set(names)) < len(names):
        raise BadInput("a column has the same name as a term of the polynomial. Rename it.")
    return names


def _summary(result: dict[str, Any]) -> str:
    title = f"{result['model']} for {report.printable(result['target'])}"
    if result["alpha"] is not None:
        title += f", alpha = {result['alpha']:.6g}" + " by cross-validation" * result["alpha_by_cv"]
    if result["l1_ratio"] is not None:
        title += f", l1_ratio = {result['l1_ratio']:g}"
    terms = [("term", "coefficient"), ("(intercept)", result["intercept"]), *result["coef"].items()]
    scores = [[name, *each.values()] for name, each in result["scores"].items()]
    parts = [title, report.table(terms), report.table([["", "rows", "R²", "RMSE"], *scores])]
    if result["dropped_rows"]:
        parts.append(f"Rows dropped for missing values: {result['dropped_rows']:,}")
    return "\n\n".join(parts)


def _save(model: Any, data: Data | PlainData, file: str) -> None:
    model = copy.copy(model)
    model.feature_names_in_ = np.array(data.features, object)
    model.categories_ = {
        column.name: list(column.categories)
        for column in data.columns
        if column.categories is not None
    }
    jaxreg.save(model, file)
