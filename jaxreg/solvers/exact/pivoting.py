"""Guess which coefficients are free, solve for them, and correct the guess.

That takes a handful of solves, and one guess often serves a run of alphas. It can cycle, so the
active-set kernel takes over wherever it fails.
"""

import numpy as np
from scipy.linalg.lapack import dposv

from jaxreg._arrays import Array, is_all
from jaxreg.solvers.exact.active_set import Fit, solve_path
from jaxreg.solvers.exact.hessians import Factored
from jaxreg.solvers.quadratic import Quadratic, Terms, doubt_of, duality_gap, rounding_of

MOST_GUESSES = 60
CHEAP_RUN = 300
"""Trying a guess on this many alphas times features costs little more than on one."""
CHEAP_FACTORS = 24
"""Up to this many free features, a factor for each alpha of a run is worth making in advance."""
FRESH_FACTORS = 160
"""Up to this many, a new factor costs less than updating one."""
FACTORS_ALONG_A_PATH = 600
"""Past this many, a factor for each L2 weight costs more than the kernel's reuse of one."""
FIRST_RELEASE = 128
"""Correlated features are all eager at first, and most would only be dropped again."""
LIGHT = 0.01
"""As a share of the least L1 weight that zeroes every coefficient."""
EXACT = 1e-12
"""A gap this small is only rounding."""
ENTRY = 1 + 1e-12
"""At exactly the alpha where a feature would enter, rounding must not let it."""


def solve_by_pivots(
    quadratic: Quadratic,
    terms: Terms,
    alphas: np.ndarray,
    start: Array,
    tol: float,
    max_iter: int,
    n_rows: int,
) -> Fit:
    """As `active_set.solve_path`, for a Hessian that is `Factored` and a target that varies."""
    guess = _Guess(quadratic, terms, n_rows)
    guess.start_from(start)
    if len(alphas) == 1 and not np.count_nonzero(start):
        guess.start_cold(alphas[0])
    coefs, by_kernel, done, length = np.empty((len(alphas), len(start))), [], 0, 12
    while done < len(alphas):
        length = max(length, CHEAP_RUN // len(start))
        is_too_large = len(alphas) > 1 and guess.takes_factors_over(FACTORS_ALONG_A_PATH)
        if is_too_large or (found := guess.run(alphas[done : done + length])) is None:
            # A support that is too large only grows along a path.
            rest = slice(done, None if is_too_large else done + 1)
            fit = solve_path(quadratic, terms, alphas[rest], guess.best, tol, max_iter)
            by_kernel.append((rest, fit))
            guess.start_from((found := fit.coef)[-1])
        coefs[done : done + len(found)] = found
        done, length = done + len(found), (length + 3 * len(found)) // 2

    # A right guess is optimal up to the rounding of a new factor. An updated one may lose more.
    fits = Fit.presumed(coefs, doubt_of(coefs, guess.variance) / quadratic.yy)
    if guess.hessian.factor is not None:
        scaled, spread = terms.scaled(alphas[:, None]), np.sqrt(guess.variance)
        fits.gap[:] = duality_gap(coefs, quadratic.residual(coefs), scaled, spread, quadratic.yy)
    if is_all(is_closed := fits.gap <= tol) and not by_kernel:
        return fits
    for rest, fit in by_kernel:
        is_closed[rest] = True
        fits.fill(rest, fit)
    for index in np.flatnonzero(~is_closed):
        one = slice(index, index + 1)
        fits.fill(one, solve_path(quadratic, terms, alphas[one], coefs[index], tol, max_iter))
    return fits._replace(n_iter=np.maximum(fits.n_iter, 1))


class _Guess:
    """Which coefficients are free, their signs under an L1 weight, and where others are held."""

    def __init__(self, quadratic: Quadratic, terms: Terms, n_rows: int) -> None:
        assert isinstance(quadratic.hessian, Factored)
        self.hessian, self.xy, self.terms = quadratic.hessian, quadratic.xy, terms
        self.variance, self.yy = self.hessian.diagonal(), quadratic.yy
        self.varies, self.n_rows = self.variance > 0.0, n_rows
        self.damping, self.has_l2 = rounding_of(self.variance, 1), np.count_nonzero(terms.l2) > 0
        self.is_bounded = terms.is_bounded

    def takes_factors_over(self, size: int) -> bool:
        """Whether each alpha would take a factor of its own, of more than this size."""
        return bool(self.has_l2 and np.count_nonzero(self.free) > size)

    def start_from(self, coef: Array) -> None:
        coef = coef * self.varies
        self.free = coef != 0
        if self.is_bounded:
            coef = self.terms.clip(coef)
            self.free &= (self.terms.lower < coef) & (coef < self.terms.upper)
        self.best = self.held = coef
        """The last optimum, or a later guess with a lower objective. The kernel starts there."""
        self.signs = np.sign(coef * self.terms.l1)

    def start_cold(self, alpha: float) -> None:
        """A light penalty changes few of the signs that the fit has with none."""
        l1, size = alpha * self.terms.l1, len(self.xy)
        if self.is_bounded or self.n_rows < 2 * size:
            return
        if np.count_nonzero(LIGHT * abs(self.xy) > l1):
            self.free = self.varies
            coef = self._solve(l1, alpha * self.terms.l2 if self.has_l2 else None)
            self.start_from(self.best if coef is None else coef)

    def run(self, alphas: np.ndarray) -> np.ndarray | None:
        """The optima at the first few alphas, or `None` if the guesses do not settle."""
        if len(alphas) > 1 and self.takes_factors_over(CHEAP_FACTORS):
            alphas = alphas[:1]
        scales = _scales(alphas)
        l1, l2 = scales * self.terms.l1, scales * self.terms.l2 if self.has_l2 else None
        caution, record = 1, -np.inf
        for count in range(MOST_GUESSES):
            if (coefs := self._solve(l1, l2)) is None:
                return None
            pulls = self.xy - self.hessian.times(coefs)
            excess = self._excess(coefs, pulls, l1, l2)
            wrong = excess > 0 if coefs.ndim == 1 else (excess > 0) | self._blocked(coefs)
            if not np.count_nonzero(wrong):
                coefs = coefs.reshape(len(alphas), -1)
                self.best = coefs[-1]
                return coefs
            if coefs.ndim == 2 and (row := wrong.argmax() // wrong.shape[1]):
                self._hold(wrong[row] & self.free, coefs[row])
                self._release(excess[row], coefs[row], pulls[row], 1)
                self.best = coefs[row - 1]
                return coefs[:row]
            coef, pull = _first(coefs), _first(pulls)
            if count > 2:
                gain = coef.dot(self.xy + pull - 2 * _first(l1) * np.sign(coef))
                gain -= 0 if l2 is None else _first(l2).dot(coef**2)
                if self.yy - gain <= doubt_of(coef, self.variance) <= 100 * EXACT * self.yy:
                    self.best = coef
                    return coef[None]  # No objective is below zero.
                if gain > record:
                    caution, record, self.best = 1, gain, coef
                elif (caution := 4 * caution) > 4**4:
                    return None
            self._release(_first(excess), coef, pull, caution)
        return None

    def _solve(self, l1: Array, l2: Array | None) -> np.ndarray | None:
        """The optima on this guess, less the coefficients that are blocked at the first alpha."""
        targets = self.xy - l1 * self.signs
        ridges = self.damping if l2 is None else self.damping + l2
        while True:
            index, coefs, rest = self.free.nonzero()[0], np.zeros(l1.shape), targets
            if self.is_bounded:
                coefs += self.held * ~self.free
                rest = targets - self.hessian.times(_first(coefs))
            if len(index) == 0:
                return coefs
            if ridges.ndim == 2:
                systems = self.hessian.block(index) + ridges[:, index, None] * np.eye(len(index))
                coefs[:, index] = np.linalg.solve(systems, rest[:, index, None])[:, :, 0]
            elif len(index) > FRESH_FACTORS:
                coefs += self.hessian.solve(self.free, self.terms.l2 if l2 is None else l2, rest, 1)
            else:
                system = self.hessian.block(index)
                system.ravel()[:: len(index) + 1] += ridges[index]
                _, coefs.T[index], failed = dposv(
                    system.T, rest.take(index, -1).T, lower=True, overwrite_a=True
                )
                if failed:
                    return None
            if not np.count_nonzero(blocked := self._blocked(coef := _first(coefs))):
                return coefs
            self._hold(blocked, coef)

    def _blocked(self, coefs: Array) -> Array:
        """The free coefficients that have crossed zero or a bound."""
        crossed = coefs * self.signs < 0
        if not self.is_bounded:
            return crossed
        return self.free & (crossed | (coefs < self.terms.lower) | (coefs > self.terms.upper))

    def _hold(self, blocked: Array, coef: Array) -> None:
        self.free = self.free ^ blocked
        if self.is_bounded:
            stops = np.where(coef * self.signs < 0, 0, coef)
            self.held = np.where(blocked, self.terms.clip(stops), self.held)

    def _excess(self, coefs: Array, pulls: Array, l1: Array, l2: Array | None) -> Array:
        """Positive for a held coefficient that wants to move."""
        if not self.is_bounded:
            return (abs(pulls) - ENTRY * l1) * (self.varies ^ self.free)
        pulls = pulls if l2 is None else pulls - l2 * coefs
        resisted = self.terms._replace(l1=ENTRY * l1).resistance(coefs, pulls)
        return abs(pulls - resisted) * (self.varies & ~self.free)

    def _release(self, excess: Array, coef: Array, pull: Array, caution: int) -> None:
        """Free the most eager. Many at once are quickest, until they near the number of rows."""
        new, n_free = (excess > 0).nonzero()[0], int(np.count_nonzero(self.free))
        most: int = max((self.n_rows - n_free) // 4, n_free // 2 if self.has_l2 else 0)
        most = max(1, min(most, len(new), max(FIRST_RELEASE, 3 * n_free)) // caution)
        if len(new) > most:
            new = new[(excess[new] / np.sqrt(self.variance[new])).argsort()[-most:]]
        self.free[new] = True
        if self.is_bounded:
            pull = np.where(coef == 0, pull, coef)
        self.signs[new] = np.sign((pull * self.terms.l1)[new])


def _scales(alphas: np.ndarray) -> Array:
    """Broadcasting costs more than the arithmetic, so one alpha goes without its axis."""
    return alphas[0] if len(alphas) == 1 else alphas[:, None]


def _first(values: np.ndarray) -> np.ndarray:
    return values if values.ndim == 1 else values[0]
