"""Solve on a working set, check all features, and add those that want in, until none does.

A read of X is the dear step, so along a path one read checks several alphas.
"""

from dataclasses import replace

import numpy as np

from jaxreg._arrays import Array, ratio
from jaxreg._progress import progress
from jaxreg.data.dataset import Dataset
from jaxreg.data.threads import blas_for
from jaxreg.solvers.exact.active_set import Fit, solve_path
from jaxreg.solvers.exact.hessians import Factored
from jaxreg.solvers.exact.pivoting import MOST_FREE, solve_few
from jaxreg.solvers.exact.rounding import reconsidered
from jaxreg.solvers.exact.working_set import FromPasses, working_set
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.quadratic import Quadratic, Residual, Terms, duality_gap
from jaxreg.solvers.solution import Status

LEAST_GROWTH, GROWTH = 96, 1.2
"""A round adds at most this many features, or this many times the support."""
LIKELY = 0.97
"""A feature joins the set when its correlation reaches this share of its L1 weight."""
MOST_ALPHAS_A_READ, WIDEST_STRIDE = 8, 0.82
FIRST_STRIDE, STRIDE, LAST_STAGE = 0.03, 0.6, 1e-7
"""Of a lead-in, as shares of the alpha that it starts from."""
KERNEL_ROUNDS = 1000
WORTH_A_PASS = 0.4
"""Past this share of the features, one pass for all their moments is the cheaper way."""
SAMPLED_RUN = 8
"""Neighbouring rows are cheap to read in any memory order."""


def solve_on_host(
    problem: Problem, alphas: np.ndarray, start: Array, tol: float, max_iter: int
) -> tuple[Fit, Array]:
    """The fit at each alpha, and its intercept."""
    data, terms = problem.data, problem.terms()
    guess = _guess_from_sample(problem, alphas[0])
    if guess is None and data.has_few_features:
        return _solve_whole(problem, terms, alphas, start, tol, max_iter)
    start = np.clip(start, terms.lower, terms.upper)
    search = _Search(problem, start, tol)
    if guess is None:
        search.look(alphas[:1], start[None, search.set.features])
    else:
        search.set.add(np.setdiff1d(guess, search.set.features))
    fits: list[tuple[Array, ...]] = []
    rounds = 0
    with progress("alphas" if len(alphas) > 1 else "rounds", len(alphas) - 1 or None) as advance:
        while len(fits) < len(alphas):
            if rounds == 0 and not data.is_tall:
                rounds = search.lead_in(alphas[len(fits)], max_iter // 2)
            ahead = alphas[len(fits) :][:MOST_ALPHAS_A_READ]
            rounds += 1
            new = search.advance(ahead[ahead >= WIDEST_STRIDE * ahead[0]], rounds >= max_iter)
            fits += [(coef, gap, rounds, *rest) for coef, gap, *rest in new]
            rounds = 0 if new else rounds
            advance(len(new) if len(alphas) > 1 else 1)
    *fields, intercepts = map(np.array, zip(*fits, strict=True))
    return Fit(*fields), intercepts


def _solve_whole(
    problem: Problem, terms: Terms, alphas: np.ndarray, start: Array, tol: float, max_iter: int
) -> tuple[Fit, Array]:
    moments = problem.moments()
    quadratic = Quadratic(Factored(moments.xx), moments.xy[:, 0], moments.yy[0])
    fit = _solve_quadratic(quadratic, terms, alphas, start, tol, max_iter, problem.data.n_rows)
    return fit, moments.y_mean[0] - fit.coef @ moments.x_mean


def _solve_quadratic(
    quadratic: Quadratic,
    terms: Terms,
    alphas: np.ndarray,
    start: Array,
    tol: float,
    max_iter: int,
    n_rows: int,
) -> Fit:
    if isinstance(quadratic.hessian, Factored) and np.count_nonzero(start) < MOST_FREE:
        fit = solve_few(quadratic, terms, alphas, start, tol, max_iter, n_rows)
    else:
        fit = solve_path(quadratic, terms, alphas, start, tol, max_iter)
    return reconsidered(fit, quadratic, terms, alphas, tol)


class _Search:
    def __init__(self, problem: Problem, coef: Array, tol: float) -> None:
        self.problem, self.terms, self.coef, self.tol = problem, problem.terms(), coef, tol
        self.set = working_set(problem)
        self.set.add(np.flatnonzero(coef))
        self.seen: list[tuple[float, Array]] = []
        """The latest alphas, each with the correlations of all features."""

    def look(self, alphas: np.ndarray, coefs: Array) -> Array:
        correlations = self.set.correlations(coefs)
        earlier = [entry for entry in self.seen if entry[0] > alphas[0]][-1:]
        self.seen = earlier + list(zip(alphas, correlations, strict=True))
        return correlations

    def lead_in(self, alpha: float, most_rounds: int) -> int:
        """Come down to a small alpha by stages, and count the rounds that takes.

        All at once, more features would enter than the rows can tell apart.
        """
        limits = np.abs([self.terms.lower, self.terms.upper]) if self.problem.bounds else 0
        if np.any((limits > 0) & (limits < np.inf)):
            return 0  # Features that are held at a bound need no row.
        # The most eager feature at zero enters just below the alpha that was last fitted.
        is_waiting = (self.terms.l1 > 0) & (self.coef == 0)
        level = self._eagerness(1.0, self.seen[-1][1])[is_waiting].max(initial=0)
        stage, rounds = level * (STRIDE if self.coef.any() else FIRST_STRIDE), 0
        while stage > max(alpha / STRIDE**0.5, LAST_STAGE * level) and rounds < most_rounds:
            stage *= STRIDE if self.advance(np.array([stage]), False) else 1
            rounds += 1
        return rounds

    def advance(self, alphas: np.ndarray, is_last_round: bool) -> list[tuple[Array, ...]]:
        """Solve at these alphas, and return the fits up to the first that is not finished."""
        # While features are still queueing, a rough fit shows well enough which are next.
        is_rough = bool(self.seen) and self._choose_features(alphas) and not is_last_round
        alphas = alphas[:1] if is_rough else alphas
        features, fits = self.set.features, self._solve(alphas, 1 if is_rough else KERNEL_ROUNDS)
        done: list[tuple[Array, ...]] = []
        for index, correlation in enumerate(self.look(alphas, fits.coef)):
            coef, gap, _, status = (field[index] for field in fits)
            self.coef = np.zeros_like(self.coef)
            self.coef[features] = coef
            eagerness = self._eagerness(alphas[index], correlation)
            eagerness[features] = 0
            if len(missed := np.flatnonzero(eagerness > 1)):
                gap, status = self._gap_with(missed, alphas[index], correlation), Status.MAX_ITER
            elif status == Status.MAX_ITER and not is_rough:
                status = (
                    Status.STALLED
                )  # The kernel's rounds are not the ones that max_iter counts.
            if gap <= self.tol:
                status = Status.CONVERGED
            elif is_rough or (len(missed) and (done or not is_last_round)):
                break
            intercept = self.set.y_mean - coef @ self.set.x_mean
            done.append((self.coef, gap, int(status), intercept))
        return done

    def _solve(self, alphas: np.ndarray, most_rounds: int) -> Fit:
        features = self.set.features
        if len(features) == 0:
            return Fit(np.zeros((len(alphas), 0)), *np.zeros((3, len(alphas)), int))
        terms = Terms(*(values[features] for values in self.terms))
        quadratic = self.set.quadratic()
        start, n_rows = self.coef[features], self.problem.data.n_rows
        with blas_for(4 * len(features) ** 2):
            return _solve_quadratic(
                quadratic, terms, alphas, start, self.tol / 4, most_rounds, n_rows
            )

    def _eagerness(self, alpha: float, correlation: Array) -> Array:
        """Above 1 for a coefficient at zero that would move."""
        terms, size = self.terms, np.abs(correlation)
        if self.problem.bounds is not None:
            size *= np.where(correlation > 0, terms.upper > 0, terms.lower < 0)
        # Among features with no L1 weight, the larger correlations still come first.
        return size / np.maximum(alpha * terms.l1, 1e-300 + 1e-30 * size.max())

    def _expected_eagerness(self, alphas: np.ndarray) -> Array:
        """The most that each feature has shown, or will show, at these alphas."""
        known = [entry for entry in self.seen if entry[0] <= alphas[0]]
        (before, earlier), (last, correlation) = self.seen[-2:][0], self.seen[-1]
        if last > alphas[-1]:  # Between its kinks, a path's correlations are linear in alpha.
            steps = min(ratio(last - alphas[-1], before - last), 2 * MOST_ALPHAS_A_READ)
            known.append((alphas[-1], correlation + steps * (correlation - earlier)))
        return np.max([self._eagerness(*entry) for entry in known], axis=0)

    def _choose_features(self, alphas: np.ndarray) -> bool:
        """Add the likeliest features. Returns whether some that surely want in must wait."""
        eagerness, features = self._expected_eagerness(alphas), self.set.features
        is_needed, of_members = self.coef[features] != 0, eagerness[features]
        eagerness[features] = 0
        likely, n_sure = np.flatnonzero(eagerness > LIKELY), np.count_nonzero(eagerness > 1)
        growth = min(len(likely), max(LEAST_GROWTH, int(GROWTH * is_needed.sum())))
        is_spare = ~is_needed & (of_members < LIKELY)
        if not isinstance(self.set, FromPasses):
            is_spare[self.set.gram.base] = False  # Giving these away would cost the factor.
        elif np.count_nonzero(~is_spare) + growth > WORTH_A_PASS * len(eagerness):
            self.problem.data.moments()
            self.set = working_set(self.problem)
            self.set.add(features)
        new = np.sort(likely[np.argsort(-eagerness[likely])[:growth]])
        self.set.add(new, np.flatnonzero(is_spare))
        return bool(n_sure > growth and self.seen[-1][0] <= alphas[0])

    def _gap_with(self, missed: np.ndarray, alpha: float, correlation: Array) -> float:
        """The whole problem's gap, which no feature affects that is content at zero."""
        quadratic, features = self.set.quadratic(), self.set.features
        own = quadratic.residual(self.coef[features])
        residual = Residual(np.append(own.correlation, correlation[missed]), own.mean_square)
        spread = np.append(np.sqrt(quadratic.hessian.diagonal()), np.zeros(len(missed)))
        both = np.append(features, missed)
        terms = Terms(*(values[both] for values in self.terms)).scaled(alpha)
        return float(duality_gap(self.coef[both], residual, terms, spread, quadratic.yy))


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
    alphas, start = np.array([0.7 * alpha]), np.zeros(size)
    coef = solve_on_host(replace(problem, data=sample), alphas, start, 1e-4, 2)[0].coef[0]
    guess = np.flatnonzero(coef)
    if data.has_few_features:
        return guess if len(guess) <= size // 4 else None
    strength = np.abs(coef * sample.sample().X.std(axis=0))[guess]
    return guess[np.argsort(-strength)[: size // 6]]
