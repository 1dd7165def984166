"""How well a model fits its data. A model is an estimator, a `Solution` or `Params`."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxreg.plot._canvas import RED, axes, cloud, labelled, legend, line_style


def fit(model: Any, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """The data of one feature, with the fitted line or curve through it.

    Args:
        model: A fitted model, or a dictionary of them by label.
        X: One column.
        y: One value a row.
        ax: Where to draw.
    """
    x = _one_column("X", X, "; for several features, use plot.predictions")
    grid = np.linspace(x.min(), x.max(), 400)[:, None]
    # An estimator that was fitted on a data frame expects the same column name.
    rows = type(X)({X.columns[0]: grid[:, 0]}) if hasattr(X, "columns") else grid
    curves = {label: _predict(each, rows) for label, each in labelled(model).items()}
    target = _target(y, len(x))
    ax = axes(ax, _name(X, "x"), _name(y, "y"))
    cloud(ax, x, target)
    lines = [
        ax.plot(grid, curve, linewidth=2, **line_style(index, first_colour=1))[0]
        for index, curve in enumerate(curves.values())
    ]
    # A curve that overfits can leave the data far behind, and should not take the view along.
    if reach := np.ptp(target) / 4:
        low, high = ax.get_ylim()
        ax.set_ylim(max(low, target.min() - reach), min(high, target.max() + reach))
    legend(ax, zip(lines, curves, strict=True), loc="best" if len(x) < 1000 else "upper left")
    return ax


def predictions(model: Any, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """Predicted against true values, with the diagonal on which a perfect model lies."""
    predicted = _predict(model, X)
    target = _target(y, len(predicted))
    ax = axes(ax, f"true {_name(y, 'y')}", f"predicted {_name(y, 'y')}")
    cloud(ax, target, predicted)
    ends = [min(target.min(), predicted.min()), max(target.max(), predicted.max())]
    ax.plot(ends, ends, color=RED, linestyle="--")
    return ax


def residuals(model: Any, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """True minus predicted values, against the predicted. A pattern is something the fit missed."""
    predicted = _predict(model, X)
    target = _target(y, len(predicted))
    ax = axes(ax, f"predicted {_name(y, 'y')}", "residual (true − predicted)")
    cloud(ax, predicted, target - predicted)
    ax.axhline(0, color=RED, linestyle="--")
    return ax


def _predict(model: Any, X: Any) -> np.ndarray:
    if hasattr(model, "predict"):
        return _one_column("the model's prediction", model.predict(X))
    coef, intercept = getattr(model, "params", model)
    return _one_column("the model's prediction", np.asarray(X) @ np.asarray(coef).T + intercept)


def _target(y: Any, n_rows: int) -> np.ndarray:
    target = _one_column("y", y)
    if len(target) != n_rows:
        raise ValueError(f"y must have one value for each of X's {n_rows} rows, got {len(target)}")
    return target


def _one_column(name: str, values: Any, advice: str = "") -> np.ndarray:
    array = np.asarray(values, float)
    if array.ndim == 0 or array.size != len(array) or not array.size:
        raise ValueError(f"{name} must be one column, got shape {array.shape}{advice}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN or infinity")
    return array.ravel()


def _name(column: Any, otherwise: str) -> str:
    name = column.columns[0] if hasattr(column, "columns") else getattr(column, "name", None)
    return otherwise if name is None or name == "" else str(name)
