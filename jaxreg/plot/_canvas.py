"""What all the figures share: colours, labels that stay text, and ways to draw many points."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

# Okabe and Ito's palette, which colour-blind readers can tell apart, without its faint yellow.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, RED = COLOURS[:2]
GREY = "#8C8C8C"
DASHES = ("-", "--", "-.", ":")
MARKERS = ("o", "s", "^", "D", "v", "P")
MOST_POINTS = 5000
"""Past this many, points hide each other and are slow to draw."""

_DENSITY = LinearSegmentedColormap.from_list("density", ["#A9CFE8", BLUE, "#00243A"])


def axes(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # It picks a backend, which a caller's own axes do not need.

        ax = pyplot.subplots(layout="constrained")[1]
    # A name such as "$ per m^2 ($)" is not a formula.
    ax.set_xlabel(xlabel, parse_math=False)
    ax.set_ylabel(ylabel, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def line_style(index: int, first_colour: int = 0) -> dict[str, Any]:
    """Series differ in their dashes too, so that no reading rests on colour alone."""
    colour = COLOURS[(first_colour + index) % len(COLOURS)]
    return {"color": colour, "linestyle": DASHES[index % len(DASHES)]}


def legend(ax: Axes, entries: Iterable[tuple[Any, Any]], **options: Any) -> None:
    """A legend of (artist, label) pairs, in which any label is shown as it is."""
    if pairs := [(artist, str(label)) for artist, label in entries if label is not None]:
        artists, labels = zip(*pairs, strict=True)
        for text in ax.legend(artists, labels, fontsize="small", **options).get_texts():
            text.set_parse_math(False)


def cloud(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    """Points, or their density where there are many. A lone outlier shows in both."""
    if len(x) <= MOST_POINTS:
        size = np.clip(4000 / len(x), 4, 20)
        ax.scatter(x, y, s=size, color=BLUE, alpha=0.6, linewidths=0)
    else:
        cells = ax.hexbin(x, y, gridsize=70, bins="log", mincnt=1, cmap=_DENSITY, linewidths=0.2)
        ax.figure.colorbar(cells, ax=ax, label="rows")


def thinned(n_steps: int) -> np.ndarray:
    """The steps of a long run to draw: the first, the last, and most where it moves fastest."""
    if n_steps <= MOST_POINTS:
        return np.arange(n_steps)
    return np.unique(np.geomspace(1, n_steps, MOST_POINTS).round().astype(int)) - 1


def labelled(items: Any) -> Mapping[Any, Any]:
    return items if isinstance(items, Mapping) else {None: items}
