"""R² and the root mean squared error, added up block by block."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

Scores: TypeAlias = dict[str, int | float | None]


def from_sums(n_rows: int, weight: float, total: float, squares: float, errors: float) -> Scores:
    """From weighted sums of 1, y, y² and the squared error. A score that has no value is `None`."""
    with np.errstate(all="ignore"):
        scores = {
            "r2": 1 - errors / (squares - total**2 / weight),
            "rmse": np.sqrt(errors / weight),
        }
    return {"rows": n_rows} | {k: float(v) if np.isfinite(v) else None for k, v in scores.items()}


def on_rows(model: Any, chunks: Iterable[tuple[np.ndarray, np.ndarray, Any]]) -> Scores:
    n_rows, origin, sums = 0, None, np.zeros(4)
    for X, y, weights in chunks:
        origin = y[0] if origin is None else origin  # So that a large mean cancels no digits.
        terms = np.array(
            [np.ones(len(y)), y - origin, (y - origin) ** 2, (y - model.predict(X)) ** 2]
        )
        sums += (terms if weights is None else terms * weights).sum(axis=1)
        n_rows += len(y)
    return from_sums(n_rows, *sums)
