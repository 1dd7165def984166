"""Solve on a working set, check all features, and add those that want in, until none does.

A read of X is the dear step, so along a path one read checks several alphas.
"""

from dataclasses import replace

import numpy as np

from jaxreg._arrays import Array, ratio
from jaxreg._progress import progress
from jaxreg.data.dataset import Dataset
from jaxreg.solvers.exact.active_set import Fit, solve_path
from jaxreg.solvers.exact.padded import solve_whole
from jaxreg.solvers.exact.working_set import WorkingSet
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.quadratic import Residual, Terms, duality_gap
from jaxreg.solvers.solution import Status

LEAST_GROWTH = 64
LIKELY, UNLIKELY = 0.9, 0.75
"""A feature joins the set, or may leave it, at these ratios of its correlation to its L1 weight."""
MOST_ALPHAS_A_READ, WIDEST_STRIDE = 8, 0.82
KERNEL_ROUNDS = 1000
SAMPLED_SHARE = 64


def solve_on_host(
    problem: Problem, alphas: np.ndarray, start: Array, tol: float, max_iter: int
) -> tuple[Fit, Array]:
    """The fit at each alpha, and its intercept."""
    data, terms = problem.data, problem.terms()
    guess = _guess_from_sample(problem, alphas[0]) if _is_worth_sampling(data) else None
    if guess is not None and len(guess) > _room(data):
        guess = None
        data.moments()
    if guess is None and data.has_few_features:
        moments = problem.moments()
        fit = solve_whole(moments, terms, alphas, start, tol, max_iter)
        return fit, moments.y_mean[0] - fit.coef @ moments.x_mean
    search = _Search(problem, np.clip(start, terms.lower, terms.upper), tol)
    if guess is None:
        search.look(alphas[:1], search.coef[None, search.set.features])
    else:
        search.set.add(np.setdiff1d(guess, search.set.features))
    fits: list[tuple[Array, ...]] = []
    rounds = 0
    with progress("alphas" if len(alphas) > 1 else "rounds", len(alphas) - 1 or None) as advance:
        while len(fits) < len(alphas):
            ahead = alphas[len(fits) :][:MOST_ALPHAS_A_READ]
            rounds += 1
            new = search.advance(ahead[ahead >= WIDEST_STRIDE * ahead[0]], rounds >= max_iter)
            fits += [(*fit[:2], rounds if fit[2] else rounds - 1, *fit[3:]) for fit in new]
            rounds = 0 if new else rounds
            advance(len(new) if len(alphas) > 1 else 1)
    *fields, intercepts = map(np.array, zip(*fits, strict=True))
    return Fit(*fields), intercepts


class _Search:
    def __init__(self, problem: Problem, coef: Array, tol: float) -> None:
        self.problem, self.terms, self.coef, self.tol = problem, problem.terms(), coef, tol
        self.set = WorkingSet(problem)
        self.set.add(np.flatnonzero(coef))
        self.seen: list[tuple[float, Array]] = []
        """The latest alphas, each with the correlations of all features."""

    def look(self, alphas: np.ndarray, coefs: Array) -> Array:
        correlations = self.set.correlations(coefs)
        earlier = [entry for entry in self.seen if entry[0] > alphas[0]][-1:]
        self.seen = earlier + list(zip(alphas, correlations, strict=True))
        return correlations

    def advance(self, alphas: np.ndarray, is_last_round: bool) -> list[tuple[Array, ...]]:
        """Solve at these alphas, and return the fits up to the first that misses a feature."""
        if self.seen:
            self._choose_features(alphas)
        features, quadratic = self.set.features, self.set.quadratic()
        terms = Terms(*(values[features] for values in self.terms))
        if len(features):
            fits = solve_path(
                quadratic, terms, alphas, self.coef[features], self.tol / 4, KERNEL_ROUNDS
            )
        else:
            fits = Fit(np.zeros((len(alphas), 0)), *np.zeros((3, len(alphas)), int))
        done = []
        for alpha, fit, correlation in zip(
            alphas, zip(*fits, strict=True), self.look(alphas, fits.coef), strict=True
        ):
            coef, gap, rounds, status = fit
            self.coef = np.zeros_like(self.coef)
            self.coef[features] = coef
            eagerness = self._eagerness(alpha, correlation)
            eagerness[features] = 0
            if len(missed := np.flatnonzero(eagerness > 1)) and self.set.yy > 0:
                gap = self._gap_with(missed, alpha, correlation)
                if gap > self.tol and not is_last_round:
                    break
                status = Status.MAX_ITER
            status = Status.CONVERGED if gap <= self.tol else status
            done.append(
                (self.coef, gap, rounds, int(status), self.set.y_mean - coef @ self.set.x_mean)
            )
            if len(missed) and gap > self.tol:
                break
        return done

    def _eagerness(self, alpha: float, correlation: Array) -> Array:
        """Above 1 for a coefficient at zero that would move."""
        terms = self.terms
        if self.problem.bounds is not None:
            correlation = correlation * np.where(correlation > 0, terms.upper > 0, terms.lower < 0)
        # Among features with no L1 weight, the larger correlations still come first.
        size = np.abs(correlation)
        return ratio(size, np.maximum(alpha * terms.l1, 1e-300 + 1e-30 * size.max()))

    def _choose_features(self, alphas: np.ndarray) -> None:
        eagerness = np.max(
            [self._eagerness(*entry) for entry in self.seen if entry[0] <= alphas[0]] or [0], 0
        )
        (before, earlier), (last, correlation) = self.seen[-2:][0], self.seen[-1]
        if last > alphas[-1]:  # Between kinks, correlations are linear in alpha.
            reach = (
                min((last - alphas[-1]) / (before - last), 2 * MOST_ALPHAS_A_READ)
                if before > last
                else 0
            )
            expected = self._eagerness(alphas[-1], correlation + reach * (correlation - earlier))
            eagerness = np.maximum(eagerness, expected)
        features = self.set.features
        is_needed = self.coef[features] != 0
        is_useful = is_needed | (eagerness[features] > UNLIKELY)
        eagerness[features] = 0
        new = np.flatnonzero(eagerness > LIKELY)
        growth = max(LEAST_GROWTH, is_needed.sum())
        if self.set.moments is None and len(features) + min(len(new), growth) > (
            room := _room(self.problem.data)
        ):
            is_useful, growth = is_needed, min(growth, room - is_needed.sum())
            if growth < min(np.count_nonzero(eagerness > 1), max(1, room // 8)):
                self.problem.data.moments()
                self.set = WorkingSet(self.problem)
                self.set.add(features)
                growth = max(LEAST_GROWTH, is_needed.sum())
            else:
                self.set.keep(is_useful)
        elif np.count_nonzero(~is_useful) > max(LEAST_GROWTH, len(features) // 4):
            self.set.keep(is_useful)
        self.set.add(np.sort(new[np.argsort(-eagerness[new])[:growth]]))

    def _gap_with(self, missed: np.ndarray, alpha: float, correlation: Array) -> float:
        """The whole problem's gap, which no feature affects that is content at zero."""
        quadratic, features = self.set.quadratic(), self.set.features
        own = quadratic.residual(self.coef[features])
        residual = Residual(np.append(own.correlation, correlation[missed]), own.mean_square)
        spread = np.append(np.sqrt(quadratic.hessian.diagonal()), np.zeros(len(missed)))
        both = np.append(features, missed)
        terms = Terms(*(values[both] for values in self.terms)).scaled(alpha)
        return float(duality_gap(self.coef[both], residual, terms, spread, quadratic.yy))


def _room(data: Dataset) -> int:
    """How many features may be copied out of X before the Gram matrix of all is the better way."""
    if data.is_sparse or not data.is_tall:
        return data.n_features
    return max(data.n_features // 5, 2 * data.n_features**2 // data.n_rows)


def _is_worth_sampling(data: Dataset) -> bool:
    is_very_tall = data.n_rows >= 40 * SAMPLED_SHARE * data.n_features
    return is_very_tall and data.n_features >= 48 and data.is_flat and not data.has_moments


def _guess_from_sample(problem: Problem, alpha: float) -> np.ndarray:
    """The features that are in or near the model of a small sample of the rows."""
    rows = np.asarray(
        (range(problem.data.n_rows) if problem.data.rows is None else problem.data.rows)[
            ::SAMPLED_SHARE
        ]
    )
    sample = replace(problem, data=problem.data.subset(rows))
    if sample.data.total_weight == 0:
        return np.arange(problem.data.n_features)
    sample.data.moments()
    start = np.zeros(problem.data.n_features)
    return np.flatnonzero(
        solve_on_host(sample, np.array([LIKELY * alpha]), start, 1e-6, 20)[0].coef
    )
