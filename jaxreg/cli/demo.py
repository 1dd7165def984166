"""`jaxreg demo`: four models by three descents, on scikit-learn's copy of the diabetes data."""

import itertools
from typing import Any

import click
import jax
import numpy as np
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale
from tqdm import tqdm

import jaxreg
from jaxreg.cli.report import table

SOLVERS = {"exact": "auto", "BGD": "bgd", "SGD": "sgd", "MBGD": jaxreg.MBGD(batch_size=32)}
MODELS = {
    "least squares": jaxreg.LinearRegression(),
    "ridge": jaxreg.Ridge(alpha=50),
    "lasso": jaxreg.Lasso(alpha=3),
    "elastic net": jaxreg.ElasticNet(alpha=0.5, l1_ratio=0.8),
}


def run(figure_file: str) -> None:
    diabetes = load_diabetes()
    X, X_test, y, y_test = train_test_split(
        scale(diabetes.data), diabetes.target, test_size=0.25, random_state=1
    )
    device = jax.devices()[0]
    click.echo(f"Device: {device.device_kind} ({device}), JAX {jax.__version__}")
    click.echo(f"Data: diabetes (Efron et al., 2004), {len(y)} rows of {X.shape[1]} features\n")

    fits: dict[str, dict[str, Any]] = {name: {} for name in MODELS}
    jobs = list(itertools.product(MODELS, SOLVERS))
    for name, label in tqdm(jobs, "compiling and fitting", leave=False, disable=None):
        fits[name][label] = clone(MODELS[name]).set_params(solver=SOLVERS[label]).fit(X, y)
    scores = [
        [name, *(f"{fit.score(X_test, y_test):.4f}" for fit in each.values())]
        for name, each in fits.items()
    ]
    click.echo(table([[f"R² on {len(y_test)} held-out rows", *SOLVERS], *scores]))

    point = jaxreg.Params(np.ones(X.shape[1]), 0.0)
    report = jaxreg.check_gradient(jaxreg.objective, jaxreg.analytic.gradient, point, X, y)
    click.echo(f"\nThe hand-derived gradient (yours), against autodiff:\n{report}")

    figure = Figure(figsize=(13, 3.8), layout="constrained")
    left, middle, right = figure.subplots(1, 3, width_ratios=[1, 1.1, 1])
    descents = fits["lasso"].copy()
    exact = descents.pop("exact")
    best = jaxreg.Params(exact.coef_, exact.intercept_)
    optimum = jaxreg.objective(best, X, y, penalty=jaxreg.penalties.l1(exact.alpha))
    jaxreg.plot.convergence(descents, optimum=optimum, ax=left).set_title(
        "Three descents, one lasso"
    )
    models = {name: each["exact"] for name, each in fits.items()}
    jaxreg.plot.coefficients(models, names=diabetes.feature_names, ax=middle).set_title(
        "Four models"
    )
    jaxreg.plot.predictions(exact, X_test, y_test, ax=right).set(
        title="The lasso on held-out patients", xlabel="true progression", ylabel="predicted"
    )
    figure.savefig(figure_file)
    click.echo(f"\nSaved {figure_file}")
