"""`jaxreg fit`."""

import copy
import json
import warnings
from contextlib import closing, suppress
from types import SimpleNamespace
from typing import Any

import click
import numpy as np

import jaxreg
from jaxreg.cli import report
from jaxreg.cli.data import Data, choose_columns, read_data, table_format
from jaxreg.cli.errors import BadInput, FitFailed
from jaxreg.cli.plain import NotPlain, PlainData
from jaxreg.cli.tables.source import open_table

RIDGE_ALPHAS = np.logspace(-6, 8, 57)
ESTIMATORS = {
    "ols": "LinearRegression",
    "ridge": "Ridge",
    "lasso": "Lasso",
    "elastic-net": "ElasticNet",
}


def run(given: SimpleNamespace) -> None:
    with open_table(given.file, table_format(given)) as table:
        choice = choose_columns(table, given)
        needs_rows_again = (
            given.test_size or given.plot or given.degree > 1 or given.solver != "auto"
        )
        if not needs_rows_again:
            with suppress(NotPlain), closing(PlainData(table, choice)) as plain:
                return _fit_and_report(given, plain)
        return _fit_and_report(given, read_data(table, choice, given, given.test_size))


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


def fitted(given: SimpleNamespace, data: Data | PlainData) -> tuple[Any, list[str]]:
    """The estimator that the options ask for, and what it said if it did not converge."""
    whole = None
    if isinstance(data, Data) and not (data.is_large and given.solver == "auto"):
        whole = data.whole()
    model = _estimator(given, streams=whole is None)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", jaxreg.ConvergenceWarning)
        try:
            model.fit_stream(data.chunks()) if whole is None else model.fit(*whole)
        except jaxreg.DivergenceError as error:
            raise FitFailed(str(error)) from error
    shortfalls = []
    for warning in caught:
        if warning.category is jaxreg.ConvergenceWarning:
            shortfalls.append(str(warning.message))
        else:
            click.echo(f"Warning: {warning.message}", err=True)
    return model, shortfalls


def _estimator(given: SimpleNamespace, streams: bool) -> Any:
    shared = (
        "alpha",
        "l1_ratio",
        "cv",
        "rule",
        "degree",
        "standardize",
        "solver",
        "tol",
        "max_iter",
    )
    parameters = {
        name: value for name in shared if (value := getattr(given, name, None)) is not None
    }
    name = ESTIMATORS[given.model] + "CV" * (given.model != "ols" and given.alpha is None)
    if name == "RidgeCV":
        parameters["alphas"] = RIDGE_ALPHAS
        if streams:  # Leave-one-out would need the rows twice.
            parameters.setdefault("cv", 5)
    return getattr(jaxreg, name)(random_state=given.seed, **parameters)


def _result(given: SimpleNamespace, data: Data | PlainData, model: Any) -> dict[str, Any]:
    from sklearn.preprocessing import PolynomialFeatures  # Late, so that reading starts sooner.

    terms = PolynomialFeatures(given.degree, include_bias=False)
    names = terms.fit(np.zeros((1, len(data.features)))).get_feature_names_out(data.features)
    if len(set(names)) < len(names):
        raise BadInput("a column has the same name as a term of the polynomial. Rename it.")
    return {
        "model": given.model,
        "target": data.target,
        "alpha": getattr(model, "alpha_", given.alpha),
        "alpha_by_cv": hasattr(model, "alpha_"),
        "l1_ratio": model.l1_ratio if given.model == "elastic-net" else None,
        "degree": given.degree,
        "coef": dict(zip(names, model.coef_.tolist(), strict=True)),
        "intercept": float(model.intercept_),
        "scores": data.scores(model),
        "dropped_rows": data.n_dropped,
        "solver": model.solver_,
        "gap": None if model.gap_ is None else float(model.gap_),
    }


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
