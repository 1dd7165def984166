"""The model that the options ask for, and its fit."""

import warnings
from types import SimpleNamespace
from typing import Any

import click
import numpy as np

import jaxreg
from jaxreg.cli.data import Chunk, Data
from jaxreg.cli.errors import FitFailed
from jaxreg.cli.plain import PlainData

RIDGE_ALPHAS = np.logspace(-6, 8, 57)
ESTIMATORS = {
    "ols": "LinearRegression",
    "ridge": "Ridge",
    "lasso": "Lasso",
    "elastic-net": "ElasticNet",
}


def fitted(given: SimpleNamespace, data: Data | PlainData) -> tuple[Any, list[str]]:
    """The fitted model, and what it said if it did not converge."""
    whole = None
    if isinstance(data, Data) and not (data.is_large and given.solver == "auto"):
        whole = data.whole()
        if not _needs_estimator(given) and (model := _solved(given, whole)):
            return model, []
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


def _needs_estimator(given: SimpleNamespace) -> bool:
    """Importing one takes as long as all else in a small fit, since it brings scikit-learn."""
    chooses_alpha = given.model != "ols" and given.alpha is None
    if chooses_alpha or given.solver != "auto" or given.standardize or given.degree > 1:
        return True
    return any(option is not None for option in (given.tol, given.max_iter, given.save, given.plot))


def _solved(given: SimpleNamespace, rows: Chunk) -> SimpleNamespace | None:
    """What a report reads of an estimator, or `None` if one has to say why the fit failed."""
    X, y, weights = rows
    found = jaxreg.solve(X, y, penalty=penalty(given, given.alpha, rows), sample_weight=weights)
    coef, intercept = found.params
    if not (found.converged and np.isfinite(np.append(coef, intercept)).all()):
        return None
    return SimpleNamespace(
        coef_=coef,
        intercept_=intercept,
        solver_=found.solver,
        gap_=found.gap,
        predict=lambda X: X @ coef + intercept,
    )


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


def penalty(given: SimpleNamespace, alpha: float | None, rows: Chunk) -> Any:
    """The penalty that the estimator for these options minimises with."""
    if alpha is None:
        return None
    X, y, weights = rows
    if given.model == "ridge":
        chosen = jaxreg.penalties.l2(alpha / (len(y) if weights is None else weights.sum() or 1))
    elif given.model == "lasso":
        chosen = jaxreg.penalties.l1(alpha)
    else:
        chosen = jaxreg.penalties.elastic_net(alpha, l1_ratio(given))
    if not given.standardize:
        return chosen
    deviations = X - np.average(X, axis=0, weights=weights)
    return chosen.standardised(np.sqrt(np.average(deviations**2, axis=0, weights=weights)))


def l1_ratio(given: SimpleNamespace) -> float | None:
    """The elastic net's, which alone has one."""
    return 0.5 if given.l1_ratio is None and given.model == "elastic-net" else given.l1_ratio
