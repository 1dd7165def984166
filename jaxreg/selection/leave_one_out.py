"""Ridge's leave-one-out residuals, from the leverages in place of one refit a row."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from jaxreg._arrays import Array, namespace, ratio
from jaxreg._checks import check_memory
from jaxreg._progress import progress
from jaxreg.data.blocks import Block, Kernel
from jaxreg.data.columns import less_outer
from jaxreg.data.dataset import Dataset
from jaxreg.selection.folds import split_folds
from jaxreg.selection.paths import solve_in_any_order
from jaxreg.selection.recipe import Recipe
from jaxreg.solvers.exact.factor import cholesky
from jaxreg.solvers.exact.method import Exact
from jaxreg.solvers.exact.spectrum import SAFE_SPREAD, tall_spectrum, wide_spectrum
from jaxreg.solvers.problem import Problem

MOST_REFITS = 50_000
NEARLY_ALONE = 1e-7
"""A row whose leverage is this near 1 decides its own fit, and the formula divides 0 by 0."""
FEW_ALPHAS = 4
"""Up to here, a factor for each costs less than one spectrum."""


def leave_one_out(recipe: Recipe, data: Dataset, alphas: np.ndarray) -> np.ndarray:
    """The residuals, as rows × alphas × targets.

    `recipe` must weigh its penalty against the sum of the losses, so that no row changes it.
    """
    if not _has_formula(recipe, data):
        return _by_refits(recipe, data, alphas, np.arange(data.n_rows))
    if data.is_tall:
        in_basis, formula = _TallFormula.of(recipe.on(data), alphas)
        residuals = in_basis.map_rows(Kernel(_residuals, (formula,)), "leaving rows out")
    else:
        residuals = _wide_formula(recipe.on(data), alphas)
    if len(doubtful := np.flatnonzero(np.isnan(residuals).any(axis=(1, 2)))):
        residuals[doubtful] = _by_refits(recipe, data, alphas, doubtful)
    return residuals


def leave_one_out_sums(
    recipe: Recipe, data: Dataset, alphas: np.ndarray, *, per_target: bool
) -> np.ndarray:
    """The `error_sums` of `leave_one_out`, which on tall data need only a block at a time."""
    if _has_formula(recipe, data) and data.is_tall:
        in_basis, formula = _TallFormula.of(recipe.on(data), alphas)
        kernel = Kernel(_sums_per_target if per_target else _sums, (formula,))
        if np.isfinite(sums := in_basis.map_blocks(kernel, np.add, "leaving rows out")).all():
            return sums
    return error_sums(leave_one_out(recipe, data, alphas), data.weights, per_target=per_target)


def error_sums(residuals: Array, weights: Array | None, *, per_target: bool) -> Array:
    """The sums of the rows' errors and of their squares."""
    xp, errors = namespace(residuals), weighted_squares(residuals, weights).transpose(1, 2, 0)
    if not per_target and errors.shape[1] > 1:
        errors = errors.mean(axis=1, keepdims=True)
    return xp.array([errors.sum(axis=2), xp.vecdot(errors, errors)])


def weighted_squares(residuals: Array, weights: Array | None) -> Array:
    return residuals**2 if weights is None else residuals**2 * weights[:, None, None]


def _has_formula(recipe: Recipe, data: Dataset) -> bool:
    if data.n_rows < 2 or (data.weights is not None and np.count_nonzero(data.weights) < 2):
        raise ValueError(f"leave-one-out needs 2 rows of positive weight; n_samples={data.n_rows}")
    needs_refits = recipe.standardize or recipe.bounds is not None
    if needs_refits and data.n_rows > MOST_REFITS:
        raise ValueError(
            "leave-one-out with standardize, bounds or positive refits once a row, and is "
            f"limited to {MOST_REFITS:,} rows. For these {data.n_rows:,}, pass cv=10"
        )
    return not needs_refits


class _TallFormula(NamedTuple):
    """A residual grows by 1 / (1 − leverage) when its row is left out."""

    x_mean: Array
    y_mean: Array
    vectors: Array
    amounts: Array
    inverses: Array
    of_intercept: Array

    @classmethod
    def of(cls, problem: Problem, alphas: np.ndarray) -> "tuple[Dataset, _TallFormula]":
        problem, spectrum = tall_spectrum(problem, alphas)
        means = problem.marginals()
        return problem.data, cls(
            means.x_mean,
            means.y_mean,
            spectrum.vectors,
            spectrum.amounts(alphas),
            spectrum.inverses(alphas) / means.weight,
            problem.fit_intercept / means.weight,
        )

    def on(self, block: Block) -> tuple[Array, Array]:
        """The residuals, and the 1 − leverage that they have been divided by."""
        # With the rows along the last axis, every step runs over long stretches of memory.
        scores = self.vectors.T @ (block.X - self.x_mean[None]).T
        residuals = (-self.amounts @ scores).reshape(len(self.inverses), -1, len(block.X))
        residuals += (block.Y.T - self.y_mean[:, None])[None]
        scores *= scores
        weights = 1.0 if block.weights is None else block.weights[None]
        if block.weights is not None:
            scores *= weights
        room = -self.inverses @ scores
        room += 1 - weights * self.of_intercept
        residuals /= room[:, None]
        return residuals.transpose(2, 0, 1), room.T


def _residuals(block: Block, formula: _TallFormula) -> Array:
    residuals, room = formula.on(block)
    return namespace(room).where(room[:, :, None] < NEARLY_ALONE, np.nan, residuals)


def _sums(block: Block, formula: _TallFormula, *, per_target: bool = False) -> Array:
    residuals, room = formula.on(block)
    sums = error_sums(residuals, block.weights, per_target=per_target)
    return namespace(room).where(room.min() < NEARLY_ALONE, np.nan, sums)


def _sums_per_target(block: Block, formula: _TallFormula) -> Array:
    return _sums(block, formula, per_target=True)


def _wide_formula(problem: Problem, alphas: np.ndarray) -> np.ndarray:
    """A residual is its row's dual coefficient over that row's diagonal of the inverse kernel."""
    dual, diagonal, room = _by_factors(problem, alphas) or _by_spectrum(problem, alphas)
    scale = problem.columns()[0].root * (room > NEARLY_ALONE)
    return ratio(dual, (scale[:, None] * diagonal)[:, :, None], np.nan)


class _Inverses(NamedTuple):
    """What is needed of the inverse kernel at each alpha. Axes: rows, alphas, then targets."""

    dual: np.ndarray
    diagonal: np.ndarray
    room: np.ndarray
    """How much of each row the intercept and the unpenalised features leave."""


def _by_spectrum(problem: Problem, alphas: np.ndarray) -> _Inverses:
    spectrum = wide_spectrum(problem, alphas)[2]
    dual, reach = spectrum.vectors @ spectrum.amounts(alphas).T, spectrum.vectors**2
    diagonal = reach @ spectrum.inverses(alphas).T
    return _Inverses(dual.reshape(*diagonal.shape, -1), diagonal, reach.sum(axis=1))


def _by_factors(problem: Problem, alphas: np.ndarray) -> _Inverses | None:
    """A Cholesky factor for each alpha, or `None` if the spectrum is quicker or safer."""
    l2, (A, B) = problem.terms().l2, problem.columns()
    # Centring leaves this direction empty. It is filled, and then taken out of each inverse,
    # which would cancel the digits of a row that has most of the weight.
    empty, size = problem.fit_intercept * A.root, len(A.root)
    if len(alphas) > FEW_ALPHAS or not l2.all() or (room := 1 - empty**2).min() < 0.5:
        return None
    check_memory(f"the products of {size:,} rows", 6 * size**2)
    kernel, targets = A.kernel(1 / np.sqrt(l2)), B.dense()
    filling = kernel.diagonal().mean()
    kernel, duals, diagonals = less_outer(kernel, empty, -filling * empty), [], []
    for alpha in alphas:
        if (factor := cholesky(kernel, SAFE_SPREAD, alpha)) is None:
            return None
        duals.append(factor.solve(targets))
        inverse = lapack.dtrtri(factor.upper, overwrite_c=True)[0]
        of_inverse = np.einsum("ij,ij->i", inverse, inverse) / factor.scale**2
        diagonals.append(of_inverse - empty**2 / (filling + alpha))
    return _Inverses(np.stack(duals, axis=1), np.stack(diagonals, axis=1), room)


def _by_refits(recipe: Recipe, data: Dataset, alphas: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Rows of no weight change no fit, so one serves them all."""
    counts = np.ones(len(rows), bool) if data.weights is None else data.weights[rows] > 0
    groups = [
        *np.flatnonzero(counts)[:, None],
        *([] if counts.all() else [np.flatnonzero(~counts)]),
    ]
    splits = ((np.delete(np.arange(data.n_rows), rows[group]), rows[group]) for group in groups)
    residuals = np.empty((len(rows), len(alphas), data.n_targets))
    with progress("leaving rows out", len(groups)) as advance:
        for group, (train, test) in zip(groups, split_folds(data, splits), strict=True):
            coef, intercept = solve_in_any_order(Exact(), recipe.on(train), alphas).params
            X, Y, _ = test.block()
            residuals[group] = Y[:, None] - np.tensordot(X, coef, (1, 2)) - intercept
            advance(1)
    return residuals
