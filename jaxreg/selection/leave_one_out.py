"""Ridge's leave-one-out residuals, from the leverages in place of one refit a row."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from jaxreg._arrays import ratio
from jaxreg._progress import progress
from jaxreg.data.dataset import Block, Dataset
from jaxreg.selection.folds import split_folds
from jaxreg.selection.paths import solve_in_any_order
from jaxreg.selection.recipe import Recipe
from jaxreg.solvers.exact.method import Exact
from jaxreg.solvers.exact.spectrum import tall_spectrum, wide_spectrum
from jaxreg.solvers.problem import Problem

Result = TypeVar("Result")

MOST_REFITS = 50_000
NEARLY_ALONE = 1e-7
"""A row whose leverage is this near 1 decides its own fit, and the formula divides 0 by 0."""


def leave_one_out(
    recipe: Recipe,
    data: Dataset,
    alphas: np.ndarray,
    digest: Callable[[np.ndarray, np.ndarray | None], Result],
    combine: Callable[[Result, Result], Result],
) -> Result:
    """Digest the residuals (rows × alphas × targets) with their weights, a block at a time.

    `recipe` must weigh its penalty against the sum of the losses, so that no row changes it.
    """
    if data.n_rows < 2 or (data.weights is not None and np.count_nonzero(data.weights) < 2):
        raise ValueError(f"leave-one-out needs 2 rows of positive weight; n_samples={data.n_rows}")
    if recipe.standardize or recipe.bounds is not None:
        if data.n_rows > MOST_REFITS:
            raise ValueError(
                "leave-one-out with standardize, bounds or positive refits once a row, and is "
                f"limited to {MOST_REFITS:,} rows. For these {data.n_rows:,}, pass cv=10"
            )
        return digest(_by_refits(recipe, data, alphas, np.arange(data.n_rows)), data.weights)
    problem = recipe.on(data)
    if data.is_tall:
        in_basis, residuals_of = _tall_formula(problem, alphas)

        def of_block(block: Block) -> Result | None:
            residuals = residuals_of(block)
            return digest(residuals, block.weights) if np.isfinite(residuals.sum()) else None

        def both(first: Result | None, second: Result | None) -> Result | None:
            return None if first is None or second is None else combine(first, second)

        if (total := in_basis.map_blocks(of_block, both, "leaving rows out")) is not None:
            return total
        parts = in_basis.map_blocks(lambda block: [residuals_of(block)], list.__add__, "leaving")
        residuals = np.concatenate(parts)
    else:
        residuals = _wide_formula(problem, alphas)
    if len(doubtful := np.flatnonzero(np.isnan(residuals).any(axis=(1, 2)))):
        residuals[doubtful] = _by_refits(recipe, data, alphas, doubtful)
    return digest(residuals, data.weights)


def _tall_formula(
    problem: Problem, alphas: np.ndarray
) -> tuple[Dataset, Callable[[Block], np.ndarray]]:
    """A residual grows by 1 / (1 − leverage) when its row is left out."""
    problem, spectrum = tall_spectrum(problem, alphas)
    means = problem.marginals()
    amounts = spectrum.amounts(alphas).reshape(-1, len(spectrum.of_loss)).T
    inverses = spectrum.inverses(alphas).T / means.weight

    def residuals_of(block: Block) -> np.ndarray:
        scores = (block.X - means.x_mean) @ spectrum.vectors
        residuals = (scores @ amounts).reshape(len(scores), len(alphas), -1)
        np.subtract((block.Y - means.y_mean)[:, None], residuals, out=residuals)
        room = np.square(scores, out=scores) @ -inverses
        weights = 1.0 if block.weights is None else block.weights[:, None]
        if block.weights is not None:
            room *= weights
        room += 1 - weights * problem.fit_intercept / means.weight
        if room.min() < NEARLY_ALONE:
            room[room < NEARLY_ALONE] = np.nan
        residuals /= room[:, :, None]
        return residuals

    return problem.data, residuals_of


def _wide_formula(problem: Problem, alphas: np.ndarray) -> np.ndarray:
    """A residual is its row's dual coefficient over that row's diagonal of the inverse kernel."""
    spectrum = wide_spectrum(problem, alphas)[2]
    dual = np.moveaxis(spectrum.amounts(alphas) @ spectrum.vectors.T, -1, 0)
    reach, data = spectrum.vectors**2, problem.data
    shares = (np.ones(data.n_rows) if data.weights is None else data.weights) / data.total_weight
    scale = np.sqrt(shares) * (reach.sum(axis=1) > NEARLY_ALONE)
    return ratio(dual, (scale[:, None] * reach @ spectrum.inverses(alphas).T)[:, :, None], np.nan)


def _by_refits(recipe: Recipe, data: Dataset, alphas: np.ndarray, rows: np.ndarray) -> np.ndarray:
    splits = ((np.delete(np.arange(data.n_rows), row), [row]) for row in rows)
    residuals = []
    with progress("leaving rows out", len(rows)) as advance:
        for train, test in split_folds(data, splits):
            params = solve_in_any_order(Exact(), recipe.on(train), alphas).params
            X, Y, _ = test.block()
            residuals.append(Y[0] - params.coef @ X[0] - params.intercept)
            advance(1)
    return np.array(residuals)
