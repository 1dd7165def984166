"""`jaxreg fit`."""

import copy
import json
import warnings
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import click
import numpy as np
from sklearn.preprocessing import PolynomialFeatures

import jaxreg
from jaxreg.cli.data import Chunk, Data, open_data
from jaxreg.cli.errors import BadInput, FitFailed
from jaxreg.cli.report import printable, table

MOST_BYTES_IN_MEMORY = 128 << 20
RIDGE_ALPHAS = np.logspace(-6, 8, 57)
ESTIMATORS = {
    "ols": "LinearRegression",
    "ridge": "Ridge",
    "lasso": "Lasso",
    "elastic-net": "ElasticNet",
}


def run(given: SimpleNamespace) -> None:
    with open_data(given, given.test_size) as data:
        model, shortfalls = fitted(given, data)
        result = _result(given, data, model)
        result["converged"] = not shortfalls
        click.echo(json.dumps(result, indent=2) if given.as_json else _summary(result))
        if given.save:
            _save(model, data, given.save)
        if given.plot:
            from jaxreg.cli.figure import draw

            draw(model, data, list(result["coef"])).savefig(given.plot)
    if shortfalls:
        raise FitFailed(" ".join(shortfalls))


def fitted(given: SimpleNamespace, data: Data) -> tuple[Any, list[str]]:
    """The estimator that the options ask for, and what it said if it did not converge."""
    n_rows, width = data.count(), len(data.features)
    too_large = 8 * n_rows * width > MOST_BYTES_IN_MEMORY
    streams = too_large and n_rows > width and given.solver == "auto"
    model = _estimator(given, streams)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", jaxreg.ConvergenceWarning)
        try:
            model.fit_stream(data.chunks()) if streams else model.fit(*data.whole())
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


def _result(given: SimpleNamespace, data: Data, model: Any) -> dict[str, Any]:
    terms = PolynomialFeatures(given.degree, include_bias=False)
    names = terms.fit(np.zeros((1, len(data.features)))).get_feature_names_out(data.features)
    if len(set(names)) < len(names):
        raise BadInput("a column has the same name as a term of the polynomial. Rename it.")
    sides = {"train": False, "test": True} if data.count(held_out=True) else {"train": False}
    return {
        "model": given.model,
        "target": data.target,
        "alpha": getattr(model, "alpha_", given.alpha),
        "alpha_by_cv": hasattr(model, "alpha_"),
        "l1_ratio": model.l1_ratio if given.model == "elastic-net" else None,
        "degree": given.degree,
        "coef": dict(zip(names, model.coef_.tolist(), strict=True)),
        "intercept": float(model.intercept_),
        "scores": {name: _scores(model, data.chunks(side)) for name, side in sides.items()},
        "dropped_rows": data.n_dropped,
        "solver": model.solver_,
        "gap": None if model.gap_ is None else float(model.gap_),
    }


def _scores(model: Any, chunks: Iterable[Chunk]) -> dict[str, Any]:
    n_rows, origin, sums = 0, None, np.zeros(5)
    for X, y, weights in chunks:
        origin = y[0] if origin is None else origin  # So that a large mean cancels no digits.
        shifted, errors = y - origin, y - model.predict(X)
        terms = np.array([np.ones(len(y)), shifted, shifted**2, errors**2, np.abs(errors)])
        n_rows, sums = (
            n_rows + len(y),
            sums + (terms if weights is None else terms * weights).sum(1),
        )
    with np.errstate(all="ignore"):
        mean, mean_square, squared_error, absolute_error = sums[1:] / sums[0]
        r2 = 1 - squared_error / (mean_square - mean**2)
    scores = {"r2": r2, "rmse": np.sqrt(squared_error), "mae": absolute_error}
    return {"rows": n_rows} | {k: float(v) if np.isfinite(v) else None for k, v in scores.items()}


def _summary(result: dict[str, Any]) -> str:
    title = f"{result['model']} for {printable(result['target'])}"
    if result["alpha"] is not None:
        title += f", alpha = {result['alpha']:.6g}" + " by cross-validation" * result["alpha_by_cv"]
    if result["l1_ratio"] is not None:
        title += f", l1_ratio = {result['l1_ratio']:g}"
    terms = [("term", "coefficient"), ("(intercept)", result["intercept"]), *result["coef"].items()]
    scores = [[name, *each.values()] for name, each in result["scores"].items()]
    parts = [title, table(terms), table([["", "rows", "R²", "RMSE", "MAE"], *scores])]
    if result["dropped_rows"]:
        parts.append(f"Rows dropped for missing values: {result['dropped_rows']:,}")
    return "\n\n".join(parts)


def _save(model: Any, data: Data, file: str) -> None:
    model = copy.copy(model)
    model.feature_names_in_ = np.array(data.features, object)
    model.categories_ = {
        column.name: list(column.categories)
        for column in data.columns
        if column.categories is not None
    }
    jaxreg.save(model, file)
