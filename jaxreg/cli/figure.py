"""The figure that `jaxreg fit --plot` saves."""

import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import jaxreg
from jaxreg import plot
from jaxreg.cli.data import Data
from jaxreg.cli.report import printable

MOST_ROWS = 2_000_000


def draw(model: Any, data: Data, terms: list[str]) -> Figure:
    """The fit, its residuals, its coefficients, and how alpha was chosen or the descent went."""
    held_out = data.count(held_out=True) > 0
    step = math.ceil(data.count(held_out) / MOST_ROWS)
    parts = [
        np.array([X[::step, 0], y[::step], model.predict(X[::step])])
        for X, y, _ in data.chunks(held_out)
    ]
    first_feature, y, predicted = np.hstack(parts)

    has_fourth = hasattr(model, "cv_curve_") or model.history_ is not None
    figure = Figure(figsize=(11, 8.5), layout="constrained")
    panels = figure.subplot_mosaic("AB;CD" if has_fourth else "AB;CC")
    target, rows = printable(data.target), "held-out rows" if held_out else "fitted rows"
    # The predictions are already made, so the figures get a model that passes them on.
    given = jaxreg.Params(np.ones(1)), predicted[:, None], y
    if len(data.features) == 1:
        ax = plot.fit(model, first_feature, y, ax=panels["A"])
        ax.set(xlabel=printable(data.features[0]), ylabel=target, title=rows)
    else:
        ax = plot.predictions(*given, ax=panels["A"])
        ax.set(xlabel=f"true {target}", ylabel=f"predicted {target}", title=rows)
    plot.residuals(*given, ax=panels["B"]).set(xlabel=f"predicted {target}", title=rows)
    plot.coefficients(model, names=[printable(term)[:40] for term in terms], ax=panels["C"])
    if hasattr(model, "cv_curve_"):
        plot.cv_curve(model, ax=panels["D"])
    elif has_fourth:
        plot.convergence(model, ax=panels["D"])
    return figure
