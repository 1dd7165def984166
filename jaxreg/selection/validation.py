"""Held-out errors over a grid of alphas, and the alpha that they point to."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jaxreg._arrays import Array, is_all, namespace, ratio
from jaxreg._progress import progress
from jaxreg.data.blocks import Block, Kernel
from jaxreg.data.dataset import Dataset
from jaxreg.model import Params
from jaxreg.selection.folds import Fold
from jaxreg.selection.paths import solve_in_any_order
from jaxreg.selection.recipe import Recipe
from jaxreg.solvers.problem import Problem, Solver
from jaxreg.solvers.solution import Solution

CANCELLED = 1e-7
"""An error this far below its terms has too few digits left, and is taken from the rows."""

Measure = Callable[[Dataset, Params], np.ndarray]
"""The error on test rows of each model on a path. Less is better."""


class Curve(NamedTuple):
    """The mean held-out error at each alpha, and the two usual choices."""

    alphas: np.ndarray
    error: np.ndarray
    standard_error: np.ndarray
    alpha_min: float
    alpha_1se: float
    """The largest alpha whose error is within one standard error of the least."""

    @classmethod
    def of(cls, alphas: np.ndarray, error: np.ndarray, standard_error: np.ndarray) -> "Curve":
        if math.isnan(least := np.fmin.reduce(error)):
            raise ValueError("the score is NaN at every alpha, so none can be chosen")
        best = (error == least).argmax()
        near = error <= least + np.fmax(standard_error[best], 0)
        return cls(alphas, error, standard_error, float(alphas[best]), float(alphas[near].max()))

    @classmethod
    def of_folds(cls, alphas: np.ndarray, errors: np.ndarray) -> "Curve":
        """From errors shaped alphas × folds."""
        variance = ratio(errors.var(axis=1), errors.shape[1] - 1)
        return cls.of(alphas, errors.mean(axis=1), np.sqrt(variance))

    def choice(self, rule: str) -> float:
        return self.alpha_min if rule == "min" else self.alpha_1se

    def error_at(self, alpha: float) -> float:
        return float(self.error[np.argmax(self.alphas == alpha)])


def cross_validate(
    folds: Iterable[Fold],
    recipes: Sequence[Recipe],
    grids: Sequence[np.ndarray],
    solver: Solver,
    measure: Measure,
    inspect: Callable[[Problem, Solution], None],
    n_folds: int | None = None,
) -> np.ndarray:
    """Errors shaped recipes × alphas × folds. `inspect` sees each path, and may object to it."""
    errors = []
    with progress("folds", n_folds) as advance:
        for train, test in folds:
            if test.total_weight > 0:  # Rows of no weight count as absent.
                for recipe, alphas in zip(recipes, grids, strict=True):
                    problem = recipe.on(train)
                    solution = solve_in_any_order(solver, problem, alphas)
                    inspect(problem, solution)
                    errors.append(measure(test, solution.params))
            advance(1)
    if not errors:
        raise ValueError("cv gave no split with a test row of positive weight")
    return np.moveaxis(np.reshape(errors, (-1, len(recipes), len(grids[0]))), 0, -1)


def mean_squared_error(test: Dataset, params: Params) -> np.ndarray:
    return squared_errors(test, params).sum(axis=1) / test.n_targets


def negated_r2(test: Dataset, params: Params) -> np.ndarray:
    """Minus R², averaged over targets. A constant target scores 1 if it is met and 0 if not."""
    if test.rows is not None and test.n_rows == 1:
        raise ValueError("R² needs two test rows a fold: pass scoring='neg_mean_squared_error'")
    errors, variance = squared_errors(test, params), test.marginals().yy
    return (ratio(errors, variance, errors > 0) - 1).mean(axis=1)


def squared_errors(test: Dataset, params: Params) -> np.ndarray:
    """The weighted mean squared error of each model, as alphas × targets."""
    coef = params.coef.reshape(-1, test.n_features)
    if test.has_moments:
        moments = test.moments()
        offset = params.intercept + np.vecdot(params.coef, moments.x_mean) - moments.y_mean
        spread = (coef @ moments.xx).reshape(params.coef.shape) - 2 * moments.xy.T
        errors = moments.yy + np.vecdot(spread, params.coef) + offset**2
        terms = moments.yy + np.vecdot(abs(params.coef), np.sqrt(moments.variance)) ** 2
        if is_all(errors >= CANCELLED * terms):
            return errors
    used = np.flatnonzero(coef.any(axis=0))
    of_block = Kernel(_summed_squares, (used, coef[:, used], params.intercept))
    if test.is_sparse:
        rows = test.index()
        weights = None if test.weights is None else test.weights[rows]
        return of_block(Block(test.X[rows], test.Y[rows], weights)) / test.total_weight
    return test.map_blocks(of_block, np.add, "scoring") / test.total_weight


def _summed_squares(block: Block, used: Array, coef: Array, intercept: Array) -> Array:
    fitted = (block.X[:, used] @ coef.T).reshape(-1, *intercept.shape)
    squares = (fitted + intercept[None] - block.Y[:, None]) ** 2
    if block.weights is None:
        return squares.sum(axis=0)
    return namespace(squares).tensordot(block.weights, squares, 1)
