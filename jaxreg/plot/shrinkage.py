"""What a penalty does to the coefficients, and how its strength was chosen."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

import jaxreg
from jaxreg.plot._canvas import (
    BLUE,
    COLOURS,
    GREY,
    MARKERS,
    RED,
    axes,
    labelled,
    legend,
    line_style,
)

MOST_NAMED_PATHS = 10
MOST_COEFFICIENTS = 30
BESIDE: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "frameon": False}


def coefficients(model: Any, *, names: Sequence[str] | None = None, ax: Axes | None = None) -> Axes:
    """Coefficients side by side, with exact zeros hollow. Of more than 30, the largest are drawn.

    Args:
        model: A fitted estimator, a `Solution` or `Params`, or a dictionary of them by label.
        names: One for each coefficient. By default, those that the estimator was fitted with.
        ax: Where to draw.
    """
    models = labelled(model)
    coefs = np.array([_coef(each) for each in models.values()])
    own = [list(each) for each in map(_term_names, models.values()) if each is not None]
    if names is None and any(each != own[0] for each in own):
        raise ValueError("the models must be fitted to the same columns, in the same order")
    names = _names(own[0] if names is None and own else names, coefs.shape[1])
    shown = np.sort(_largest(coefs, MOST_COEFFICIENTS))
    ylabel = "feature" if len(shown) == len(names) else f"largest {len(shown)} of {len(names):,}"
    ax = axes(ax, "coefficient", ylabel)
    ax.axvline(0, color=GREY, linewidth=0.7)
    entries = []
    for index, (label, coef) in enumerate(zip(models, coefs[:, shown], strict=True)):
        rows = np.arange(len(shown)) + 0.7 * ((index + 0.5) / len(models) - 0.5)
        colour, marker = COLOURS[index % len(COLOURS)], MARKERS[index % len(MARKERS)]
        style: dict[str, Any] = {"color": colour, "marker": marker, "ms": 5, "linestyle": ""}
        ax.hlines(rows, 0, coef, color=colour, linewidth=1)
        entries.append((ax.plot(coef[coef != 0], rows[coef != 0], **style)[0], label))
        ax.plot(coef[coef == 0], rows[coef == 0], markerfacecolor="white", **style)
    if (coefs[:, shown] == 0).any():
        hollow = Line2D([], [], color=GREY, marker="o", markerfacecolor="white", linestyle="")
        entries.append((hollow, "exactly zero"))
    ax.set_yticks(range(len(shown)), [names[j] for j in shown], parse_math=False)
    ax.yaxis.set_inverted(True)
    legend(ax, entries, **BESIDE)
    return ax


def coefficient_path(
    path: "jaxreg.Path", *, names: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Each coefficient against alpha. The ten that grow largest are named, and the rest are grey.

    Args:
        path: What `jaxreg.path` returned, for one target.
        names: One for each coefficient, such as a data frame's `columns`.
        ax: Where to draw.
    """
    alphas, coefs = np.asarray(path.alphas), np.asarray(path.coefs)
    if coefs.ndim != 2:
        raise ValueError(f"path must be that of one target, got coefs of shape {coefs.shape}")
    names = _names(names, coefs.shape[1])
    named = _largest(coefs, MOST_NAMED_PATHS)
    others = np.setdiff1d(np.flatnonzero(coefs.any(axis=0)), named)
    ax = axes(ax, "alpha", "coefficient")
    _alpha_scale(ax, alphas)
    curves = [np.c_[alphas, coefs[:, j]] for j in others]
    ax.add_collection(LineCollection(curves, colors=GREY, linewidths=0.5, alpha=0.5))
    lines = [ax.plot(alphas, coefs[:, j], **line_style(rank))[0] for rank, j in enumerate(named)]
    entries = zip(lines, [names[j] for j in named], strict=True)
    legend(ax, entries, **BESIDE)
    return ax


def cv_curve(model: Any, *, ax: Axes | None = None) -> Axes:
    """The cross-validated error of a fitted `RidgeCV`, `LassoCV` or `ElasticNetCV` against alpha.

    The band is one standard error wide on each side. The marks are the alpha of least error, and
    the largest alpha within one standard error of it.
    """
    if not hasattr(model, "cv_curve_"):
        raise ValueError("model must be a fitted RidgeCV, LassoCV or ElasticNetCV")
    curve = model.cv_curve_
    if isinstance(curve, list):
        raise ValueError("model must have one alpha for all targets, without alpha_per_target")
    order = np.argsort(curve.alphas)
    alphas, error, spread = (np.asarray(values)[order] for values in curve[:3])
    ax = axes(ax, "alpha", f"cross-validated {_error_name(model)}")
    _alpha_scale(ax, alphas)
    band = ax.fill_between(alphas, error - spread, error + spread, color=BLUE, alpha=0.2, lw=0)
    (line,) = ax.plot(alphas, error, color=BLUE, marker="." if len(alphas) <= 30 else "")
    least = ax.axvline(curve.alpha_min, color=RED, linestyle="--")
    simplest = ax.axvline(curve.alpha_1se, color="black", linestyle=":")
    entries = [
        ((band, line), "mean ± standard error"),
        (least, f"minimum: {curve.alpha_min:.3g}"),
        (simplest, f"one standard error: {curve.alpha_1se:.3g}"),
    ]
    legend(ax, entries, loc="upper left")
    return ax


def _error_name(model: Any) -> str:
    if model.scoring is not None:
        return "error (minus the score)"
    scores_r2 = isinstance(model, jaxreg.RidgeCV) and model.cv is not None
    return "−R²" if scores_r2 else "mean squared error"


def _alpha_scale(ax: Axes, alphas: np.ndarray) -> None:
    if alphas.min() > 0:
        ax.set_xscale("log")
    elif alphas.max() > 0:
        ax.set_xscale("symlog", linthresh=alphas[alphas > 0].min())


def _coef(model: Any) -> np.ndarray:
    if hasattr(model, "fit") and not hasattr(model, "coef_"):
        raise ValueError("model is not fitted yet: call fit first")
    coef = np.asarray(model.coef_ if hasattr(model, "fit") else getattr(model, "params", model)[0])
    if coef.size != coef.shape[-1]:
        raise ValueError(f"model must have one target, got coefficients of shape {coef.shape}")
    return coef.ravel()


def _term_names(model: Any) -> Sequence[str] | None:
    names = getattr(model, "feature_names_in_", None)
    if getattr(model, "degree", 1) == 1:
        return names
    from sklearn.preprocessing import PolynomialFeatures

    terms = PolynomialFeatures(model.degree, include_bias=False)
    return terms.fit(np.zeros((1, model.n_features_in_))).get_feature_names_out(names)


def _names(names: Sequence[str] | None, count: int) -> list[str]:
    if names is None:
        return [f"x{j}" for j in range(count)]
    if len(names) != count:
        raise ValueError(f"names must have one for each of {count} coefficients, got {len(names)}")
    return [str(name) for name in names]


def _largest(coefs: np.ndarray, count: int) -> np.ndarray:
    return np.argsort(-np.abs(coefs).max(axis=0), kind="stable")[:count]
