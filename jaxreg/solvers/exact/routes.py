"""L1 terms and bounds on the host: which way to try first, and what finishes when it fails."""

from dataclasses import replace

import numpy as np

from jaxreg._arrays import Array
from jaxreg.data.dataset import Dataset
from jaxreg.solvers.exact.active_set import Fit
from jaxreg.solvers.exact.exchange import finish_stalled
from jaxreg.solvers.exact.screening import CHEAP_MOMENTS, by_screening
from jaxreg.solvers.exact.unscreened import by_homotopy, by_moments
from jaxreg.solvers.problem import Problem

SMALL_GRAM = 1500
"""Up to this many features, a single fit on known moments is quicker with no working set."""
DEAR_FEATURES = 160
"""The moments of so many take about eight reads of X."""
SAMPLED_RUN = 8
"""Neighbouring rows are cheap to read in any memory order."""


@np.errstate(over="ignore", invalid="ignore")
def solve_on_host(
    problem: Problem, alphas: np.ndarray, start: Array | None, tol: float, max_iter: int
) -> tuple[Fit, Array]:
    """The fit at each of the falling alphas, and its intercept."""
    fit, intercepts = _follow_or_solve(problem, alphas, start, tol, max_iter)
    if len(redone := finish_stalled(problem, alphas, fit, tol)):
        intercepts[redone] = problem.intercept(fit.coef[redone, None])[:, 0]
    return fit, intercepts


def _follow_or_solve(
    problem: Problem, alphas: np.ndarray, start: Array | None, tol: float, max_iter: int
) -> tuple[Fit, Array]:
    if start is not None or (followed := by_homotopy(problem, alphas)) is None:
        return _solve_from(problem, alphas, start, tol, max_iter)
    fit, intercepts = followed
    if (is_done := fit.gap <= tol)[first := is_done.argmin()]:
        return followed
    start = np.nan_to_num(fit.coef[max(first - 1, 0)], posinf=0, neginf=0)
    rest, intercepts[first:] = _solve_from(problem, alphas[first:], start, tol, max_iter)
    fit.fill(slice(first, None), rest)
    return fit, intercepts


def _solve_from(
    problem: Problem, alphas: np.ndarray, start: Array | None, tol: float, max_iter: int
) -> tuple[Fit, Array]:
    data, guess = problem.data, _guess_from_sample(problem, alphas[0])
    is_single = data.has_moments and len(alphas) == 1 and data.n_features <= SMALL_GRAM
    if guess is None and (is_single or (data.has_few_features and not _has_dear_moments(data))):
        return by_moments(problem, alphas, start, tol, max_iter)
    return by_screening(problem, alphas, start, guess, tol, max_iter)


def _has_dear_moments(data: Dataset) -> bool:
    """Whether they take so many reads' time that one read to look first is a small loss."""
    is_dear = data.n_features > DEAR_FEATURES and data.product_work > CHEAP_MOMENTS
    return is_dear and data.is_flat and not data.has_moments


def _guess_from_sample(problem: Problem, alpha: float) -> np.ndarray | None:
    """The features in a sample's model, where that saves reads of very tall data."""
    data, size = problem.data, problem.data.n_features
    if size < 48 or data.has_moments or data.rows is not None or not data.is_flat:
        return None
    # With few features, the guess has to beat a single pass for all their moments.
    n_rows = max(data.n_rows // 64, (40 if data.has_few_features else 3) * size)
    if data.n_rows < (64 if data.has_few_features else 12) * n_rows:
        return None
    starts = np.linspace(0, data.n_rows - SAMPLED_RUN, n_rows // SAMPLED_RUN).astype(int)
    rows = (starts[:, None] + np.arange(SAMPLED_RUN)).ravel()
    if (sample := Dataset(*data.subset(rows).block())).total_weight == 0:
        return None
    # A weaker penalty errs on the safe side.
    on_sample, alphas = replace(problem, data=sample), np.array([0.7 * alpha])
    coef = _solve_from(on_sample, alphas, None, 1e-4, 2)[0].coef[0]
    guess = np.flatnonzero(coef)
    if data.has_few_features:
        return guess if len(guess) <= size // 4 else None
    strength = np.abs(coef * sample.sample().X.std(axis=0))[guess]
    return guess[np.argsort(-strength)[: size // 6]]
