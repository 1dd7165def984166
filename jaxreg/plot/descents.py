"""How a descent went, and whether its gradient is right."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

import jaxreg
from jaxreg.plot._canvas import (
    BLUE,
    GREY,
    MARKERS,
    RED,
    axes,
    labelled,
    legend,
    line_style,
    thinned,
)

GRID = 80
MOST_NAMED_ENTRIES = 25


def convergence(solution: Any, *, optimum: float | None = None, ax: Axes | None = None) -> Axes:
    """The objective after each pass of a descent.

    Args:
        solution: A descent's `Solution`, an estimator that a descent fitted, or a dictionary of
            them by label.
        optimum: The least objective. If it is given, the distance from it is drawn.
        ax: Where to draw.
    """
    runs = {label: _objectives(each) for label, each in labelled(solution).items()}
    ax = axes(ax, "passes over the data", "objective" if optimum is None else "objective − optimum")
    lines = []
    for index, values in enumerate(runs.values()):
        steps = thinned(len(values))
        # Rounding can put an objective just below the optimum, where a logarithm has no place.
        floor = -np.inf if optimum is None else np.spacing(abs(optimum) or values.max(initial=1))
        heights = np.maximum(values[steps] - (optimum or 0), floor)
        marker = "." if len(steps) <= 50 else ""
        lines += ax.plot(steps + 1, heights, marker=marker, **line_style(index))
    if ax.dataLim.ymin > 0:
        ax.set_yscale("log")
    if ax.dataLim.xmax > 200:
        ax.set_xscale("log")
    else:
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    legend(ax, zip(lines, runs, strict=True))
    return ax


def comparison(
    result: "jaxreg.Comparison",
    *,
    against: Literal["passes", "seconds"] = "passes",
    ax: Axes | None = None,
) -> Axes:
    """Each solver's distance from the optimum, from `jaxreg.compare`. An exact solver is one point.

    Args:
        result: What `jaxreg.compare` returned.
        against: "passes" over the data, or "seconds" without the time to compile.
        ax: Where to draw.
    """
    if against not in ("passes", "seconds"):
        raise ValueError(f"against must be 'passes' or 'seconds', got {against!r}")
    xlabel = "passes over the data" if against == "passes" else "seconds, once compiled"
    ax = axes(ax, xlabel, "relative distance from the optimum")
    entries = []
    for index, (name, run) in enumerate(result.runs.items()):
        steps = thinned(len(run.gaps))
        gaps = np.maximum(run.gaps[steps], np.finfo(float).eps)
        (line,) = ax.plot(getattr(run, against)[steps], gaps, **line_style(index))
        line.set(marker=MARKERS[index % len(MARKERS)], markevery=[len(gaps) - 1])
        entries.append((line, name + " (diverged)" * (run.status == jaxreg.Status.DIVERGED)))
    ax.set_yscale("log")
    if ax.dataLim.ymin < 100 < ax.dataLim.ymax:  # A divergence should not flatten the others.
        ax.set_ylim(ax.dataLim.ymin / 2, 100)
    if against == "seconds":
        ax.set_xscale("log")
    else:
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    legend(ax, entries)
    return ax


def trajectory(
    f: Callable[[Any], Any],
    steps: Any,
    *,
    optimum: Any = None,
    names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The way down the curve of a function of one number, or the contour map of one of two.

    Args:
        f: The function, which JAX must be able to trace.
        steps: What `minimize` returned, or any pytree like f's argument with a first axis of
            steps, such as a solution's `history.params`.
        optimum: A point to mark, shaped like f's argument.
        names: What to call the one or two numbers.
        ax: Where to draw.
    """
    steps = jax.tree.map(np.asarray, getattr(steps, "trajectory", steps))
    points = np.hstack([leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(steps)])
    if points.shape[1] not in (1, 2):
        raise ValueError(f"steps must move in one or two numbers, got {points.shape[1]}")
    if names is None:
        names = ["x"] if points.shape[1] == 1 else ["x[0]", "x[1]"]
    if len(names) != points.shape[1]:
        raise ValueError(f"names must have one for each of {points.shape[1]} numbers, got {names}")
    points = points[thinned(len(points))]
    with jax.enable_x64():
        unravel = ravel_pytree(jax.tree.map(lambda leaf: leaf[0].astype(float), steps))[1]
        marked = points[:0] if optimum is None else np.array(ravel_pytree(optimum)[0])[None]

        def heights(at: np.ndarray) -> np.ndarray:
            # One point at a time, since f may read a million rows for each.
            return np.asarray(jax.lax.map(lambda point: f(unravel(point)), at))

        spans = [_span(values) for values in np.vstack([points, marked]).T]
        if len(spans) == 1:
            ax = axes(ax, names[0], "f")
            ax.plot(spans[0], heights(spans[0][:, None]), color=GREY)
            points, marked = (np.c_[each, heights(each)] for each in (points, marked))
        else:
            ax = axes(ax, names[0], names[1])
            grid = np.stack(np.meshgrid(*spans), axis=-1)
            _contours(ax, spans, heights(grid.reshape(-1, 2)).reshape(GRID, GRID))

    (way,) = ax.plot(*points.T, color=BLUE, marker="o", markersize=3.5, linewidth=1)
    (start,) = ax.plot(*points[0], "s", color=BLUE, markersize=8)
    entries = [(start, "start"), (way, "steps")]
    if len(marked):
        entries.append((ax.plot(*marked[0], "*", color=RED, markersize=14)[0], "optimum"))
    legend(ax, entries)
    return ax


def gradient_check(report: "jaxreg.GradientReport", *, ax: Axes | None = None) -> Axes:
    """The error of each entry in a report from `check_gradient`, against its tolerance."""
    ax = axes(ax, "entry of the gradient", "relative error against autodiff")
    errors = np.clip(report.errors, np.finfo(float).eps / 2, 10)
    positions, wrong = np.arange(len(errors)), report.errors > report.tol
    entries = [(ax.axhline(report.tol, color=GREY, linestyle="--"), "tolerance")]
    for chosen, marker, colour, label in (
        (~wrong, "o", BLUE, "agrees"),
        (wrong, "X", RED, "wrong"),
    ):
        if chosen.any():
            entries.append((ax.plot(positions[chosen], errors[chosen], marker, c=colour)[0], label))
    ax.set(yscale="log", ylim=(1e-17, 1e2))
    if len(errors) <= MOST_NAMED_ENTRIES:
        ax.set_xticks(positions, report.entries, rotation=90, parse_math=False)
    legend(ax, entries, loc="upper left")
    return ax


def _objectives(fitted: Any) -> np.ndarray:
    history = getattr(fitted, "history", getattr(fitted, "history_", None))
    if not isinstance(history, jaxreg.History):
        raise ValueError("solution must come from a descent on one target: only that has a history")
    return np.asarray(history.objective, float)


def _span(values: np.ndarray) -> np.ndarray:
    margin = np.ptp(values) / 4 or 1.0
    return np.linspace(values.min() - margin, values.max() + margin, GRID)


def _contours(ax: Axes, spans: list[np.ndarray], heights: np.ndarray) -> None:
    # Levels at quantiles stay evenly spread on the page, however steep the walls are.
    levels = np.unique(np.quantile(heights[np.isfinite(heights)], np.linspace(0.1, 0.98, 9) ** 2))
    lines = ax.contour(*spans, heights, levels=levels, colors=GREY, linewidths=0.7)
    ax.clabel(lines, fmt="%.4g", fontsize="x-small")
