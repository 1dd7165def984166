"""Solve on a working set, check all features, and add those that want in, until none does.

A read of X is the dear step, so along a path one read checks several alphas.
"""

import numpy as np

from jaxreg._arrays import Array, ratio
from jaxreg._progress import progress
from jaxreg.data.threads import blas_for
from jaxreg.solvers.exact.active_set import Fit
from jaxreg.solvers.exact.exchange import can_exchange
from jaxreg.solvers.exact.hessians import Factored, Implicit
from jaxreg.solvers.exact.homotopy import follow, has_straight_path
from jaxreg.solvers.exact.pivoting import EXACT, LIGHT
from jaxreg.solvers.exact.unscreened import by_moments, by_steps, solve_quadratic
from jaxreg.solvers.exact.working_set import FromPasses, working_set
from jaxreg.solvers.problem import DEFAULT_TOL, Problem
from jaxreg.solvers.quadratic import Residual, Terms, duality_gap
from jaxreg.solvers.solution import Status

LEAST_GROWTH, GROWTH = 96, 1.2
"""A round adds at most this many features, or this many times the support."""
LIKELY = 0.97
"""A feature joins the set when its correlation reaches this share of its L1 weight."""
NEARLY_CONTENT = 1.01
"""A feature that is more eager than this earns another round, whatever the gap."""
MOST_ALPHAS_A_READ = 16
SMALL_SUPPORT, LONG_STRETCH, SHORT_STRETCH = 200, 0.55, 0.82
"""How far alpha falls between reads of X. With a large support, a wrong guess costs more."""
MOST_FOLLOWED = 2**18
"""Up to this support × working set, the homotopy beats the kernel, though it factorises afresh."""
FIRST_STRIDE, STRIDE, LAST_STAGE = 0.03, 0.6, 1e-7
"""Of a lead-in, as shares of the alpha that it starts from."""
KERNEL_ROUNDS, BEFORE_EXCHANGES = 1000, 30
"""A fit that needs more than the second is lost in its Gram matrix's rounding."""
ROUGH_GAP = 1e-3
"""About what one round of the kernel reaches."""
WORTH_A_PASS = 0.4
"""Past this share of the features, one pass for all their moments is the cheaper way."""
CHEAP_MOMENTS = 2**28
"""Operations that cost less than the rounds which a light penalty takes."""


def by_screening(
    problem: Problem,
    alphas: np.ndarray,
    start: Array | None,
    guess: np.ndarray | None,
    tol: float,
    max_iter: int,
) -> tuple[Fit, Array]:
    """A `guess` at the features in use saves the first read of X."""
    data, search = problem.data, _Search(problem, alphas, start, tol)
    if guess is None or search.coef.any():
        (correlation,) = search.look(alphas[:1], search.coef[None, search.set.features])
        if stepped := by_steps(problem, alphas, search.coef, tol, correlation):
            return stepped
    else:
        search.set.add(np.setdiff1d(guess, search.set.features))
    fits: list[tuple[Array, ...]] = []
    rounds = 0
    with progress("alphas" if len(alphas) > 1 else "rounds", len(alphas) - 1 or None) as advance:
        while len(fits) < len(alphas):
            ahead = alphas[len(fits) :][:MOST_ALPHAS_A_READ]
            is_leap = not fits or ahead[0] < STRIDE * alphas[len(fits) - 1]
            if rounds == 0 and is_leap and not data.is_tall:
                rounds = search.lead_in(ahead[0], max_iter // 2)
            reach = LONG_STRETCH if np.count_nonzero(search.coef) < SMALL_SUPPORT else SHORT_STRETCH
            if search.outgrows_passes(ahead[0]):
                # Only a single fit lacks the moments. Pivots are as quick from zero as from here.
                return by_moments(problem, alphas, None, tol, max_iter)
            rounds += 1
            new = search.advance(ahead[ahead >= reach * ahead[0]], rounds >= max_iter)
            fits += [(coef, gap, rounds, *rest) for coef, gap, *rest in new]
            rounds = 0 if new else rounds
            advance(len(new) if len(alphas) > 1 else 1)
    *fields, intercepts = map(np.array, zip(*fits, strict=True))
    return Fit(*fields), intercepts


class _Search:
    def __init__(
        self, problem: Problem, alphas: np.ndarray, start: Array | None, tol: float
    ) -> None:
        self.problem, self.terms, self.tol = problem, problem.terms(), tol
        self.coef = self.terms.clip(0.0 if start is None else start)
        self.set = working_set(problem)
        self.set.add(np.flatnonzero(self.coef))
        self.seen: list[tuple[float, Array]] = []
        """The latest alphas, each with the correlations of all features."""
        self.can_exchange = can_exchange(problem.data)
        self.is_straight = has_straight_path(problem, alphas[-1])
        self.finished = self.coef if start is None and len(alphas) > 1 else None
        """The last optimum, which a straight path can be followed from."""

    def look(self, alphas: np.ndarray, coefs: Array) -> Array:
        correlations = self.set.correlations(coefs)
        earlier = [entry for entry in self.seen if entry[0] > alphas[0]][-1:]
        self.seen = earlier + list(zip(alphas, correlations, strict=True))
        return correlations

    def lead_in(self, alpha: float, most_rounds: int) -> int:
        """Come down to a small alpha by stages, and count the rounds that takes.

        All at once, more features would enter than the rows can tell apart.
        """
        # The most eager feature at zero enters just below the alpha that was last fitted.
        is_waiting = (self.terms.l1 > 0) & (self.coef == 0)
        level = self._eagerness(1.0, self.seen[-1][1])[is_waiting].max(initial=0)
        stage, rounds = level * (STRIDE if self.coef.any() else FIRST_STRIDE), 0
        while stage > max(alpha / STRIDE**0.5, LAST_STAGE * level) and rounds < most_rounds:
            stage *= STRIDE if self.advance(np.array([stage]), False) else 1
            rounds += 1
            is_held = (self.coef <= self.terms.lower) | (self.coef >= self.terms.upper)
            if 2 * np.count_nonzero(is_held * self.coef) > self.problem.data.n_rows:
                break  # Features that are held at a bound need no row.
        return rounds

    def outgrows_passes(self, alpha: float) -> bool:
        """Whether the next round would hold so many features that all moments cost less."""
        data = self.problem.data
        if data.has_moments or not data.suits_moments or not self.seen:
            return False
        eagerness = self._eagerness(alpha, self.seen[-1][1])
        if LIGHT * eagerness.max() > 1 and data.product_work <= CHEAP_MOMENTS:
            return True
        n_likely = np.count_nonzero(eagerness > LIKELY)
        size = min(n_likely, np.count_nonzero(self.coef) + _most_growth(self.coef))
        return bool(size > WORTH_A_PASS * data.n_features)

    def advance(self, alphas: np.ndarray, is_last_round: bool) -> list[tuple[Array, ...]]:
        """Solve at these alphas, and return the fits up to the first that is not finished."""
        # While features are still queueing, a rough fit shows well enough which are next.
        is_rough = bool(self.seen) and self._choose_features(alphas) and not is_last_round
        alphas = alphas[:1] if is_rough else alphas
        features, fits = self.set.features, self._solve(alphas, is_rough)
        done: list[tuple[Array, ...]] = []
        lost_gap = max(self.tol, DEFAULT_TOL)
        for index, correlation in enumerate(self.look(alphas, fits.coef)):
            coef, gap, _, status = (field[index] for field in fits)
            self.coef = np.zeros_like(self.coef)
            self.coef[features] = coef
            eagerness = self._eagerness(alphas[index], correlation)
            eagerness[features] = 0
            # Further rounds would only chase rounding.
            is_lost = self.can_exchange and not (is_rough or is_last_round) and gap > lost_gap
            if len(missed := np.flatnonzero(eagerness > 1)):
                may_be_done = self._may_be_done(missed, eagerness, gap)
                gap, status = np.inf, Status.STALLED if is_lost else Status.MAX_ITER
                if is_last_round or is_lost or may_be_done:
                    gap = self._gap_with(missed, alphas[index], correlation)
            elif status == Status.MAX_ITER and not is_rough:
                status = Status.STALLED  # The kernel's rounds are not those that max_iter counts.
            if gap <= self.tol:
                status = Status.CONVERGED
            elif is_rough or (len(missed) and not is_lost and (done or not is_last_round)):
                break
            intercept = self.set.y_mean - coef @ self.set.x_mean
            done.append((self.coef, gap, int(status), intercept))
            self.finished = self.coef
        return done

    def _solve(self, alphas: np.ndarray, is_rough: bool) -> Fit:
        features = self.set.features
        if len(features) == 0:
            return Fit(np.zeros((len(alphas), 0)), *np.zeros((3, len(alphas)), int))
        terms = Terms(*(values[features] for values in self.terms))
        quadratic = self.set.quadratic()
        start, n_rows, tol = self.coef[features], self.problem.data.n_rows, self.tol / 4
        most_rounds = 1 if is_rough else BEFORE_EXCHANGES if self.can_exchange else KERNEL_ROUNDS
        if is_rough and isinstance(quadratic.hessian, Implicit):  # Its steps count as one round.
            tol = max(tol, ROUGH_GAP)
        with blas_for(len(features) ** 2 // 4):
            if (origin := self._origin()) is not None and isinstance(quadratic.hessian, Factored):
                fit = follow(quadratic, terms, alphas, origin[features], n_rows)
                if (fit.gap <= tol).all():
                    return fit
            return solve_quadratic(quadratic, terms, alphas, start, tol, most_rounds, n_rows)

    def _origin(self) -> Array | None:
        """Where the homotopy starts, if that is the way to solve."""
        if self.finished is None or not self.is_straight:
            return None
        size = np.count_nonzero(self.finished) * len(self.set.features)
        return self.finished if size <= MOST_FOLLOWED else None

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
        if (origin := self._origin()) is not None:
            is_needed |= origin[features] != 0
        eagerness[features] = 0
        likely, n_sure = np.flatnonzero(eagerness > LIKELY), np.count_nonzero(eagerness > 1)
        if self._wants_all(int(n_sure)):
            self.set.add(np.setdiff1d(np.arange(len(eagerness)), features))
            return False
        growth = min(len(likely), _most_growth(is_needed))
        is_spare = ~is_needed & (of_members < LIKELY)
        if not isinstance(self.set, FromPasses):
            is_spare[self.set.gram.base] = False  # Giving these away would cost the factor.
        if growth < len(likely):
            likely = np.sort(likely[np.argpartition(-eagerness[likely], growth)[:growth]])
        self.set.add(likely, np.flatnonzero(is_spare))
        return bool(n_sure > growth and self.seen[-1][0] <= alphas[0])

    def _wants_all(self, n_eager: int) -> bool:
        """A bounded ridge keeps most that want in, and sparse products beat their Gram matrix."""
        data, is_ridge = self.problem.data, self.terms.l2.any() and not self.terms.l1.any()
        return bool(is_ridge and data.is_sparse and n_eager > 2 * data.n_rows)

    def _may_be_done(self, missed: np.ndarray, eagerness: Array, own_gap: float) -> bool:
        """With no L1 weight, the least error in a near-perfect fit makes a feature eager."""
        if eagerness.max() < NEARLY_CONTENT:
            return True
        is_inexact, unweighted = EXACT < own_gap <= self.tol, missed[self.terms.l1[missed] == 0]
        return len(unweighted) > 0 and (is_inexact or not self.terms.l2[unweighted].all())

    def _gap_with(self, missed: np.ndarray, alpha: float, correlation: Array) -> float:
        """The whole problem's gap, which no feature affects that is content at zero."""
        quadratic, features = self.set.quadratic(), self.set.features
        own = quadratic.residual(self.coef[features])
        residual = Residual(np.append(own.correlation, correlation[missed]), own.mean_square)
        spread = np.append(np.sqrt(quadratic.hessian.diagonal()), np.zeros(len(missed)))
        both = np.append(features, missed)
        terms = Terms(*(values[both] for values in self.terms)).scaled(alpha)
        return float(duality_gap(self.coef[both], residual, terms, spread, quadratic.yy))


def _most_growth(support: Array) -> int:
    return max(LEAST_GROWTH, int(GROWTH * np.count_nonzero(support)))
