"""For few features: guess which coefficients are free, solve for them, and correct the guess.

That takes a handful of small solves, which is less than calling compiled code, and one guess often
serves a run of alphas. It can cycle, so the active-set kernel takes over wherever it fails.
"""

import numpy as np
from scipy.linalg.lapack import dposv

from jaxreg._arrays import Array
from jaxreg.solvers.exact.active_set import Fit, solve_path
from jaxreg.solvers.exact.hessians import Factored
from jaxreg.solvers.quadratic import Quadratic, Terms, duality_gap, rounding_of
from jaxreg.solvers.solution import Status

MOST_GUESSES, LONGEST_RUN = 12, 12
ENTRY = 1 + 1e-12
"""At exactly the alpha where a feature would enter, rounding must not let it."""


def solve_few(
    quadratic: Quadratic, terms: Terms, alphas: np.ndarray, start: Array, tol: float, max_iter: int
) -> Fit:
    """As `active_set.solve_path`, for a Hessian that is `Factored`."""
    spread = np.sqrt(quadratic.hessian.diagonal())
    coefs, rounds = np.empty((len(alphas), len(start))), np.ones(len(alphas), int)
    guesser, coef, done = _Guesser(quadratic, terms), start * (spread * quadratic.yy > 0), 0
    coef = coef.clip(terms.lower, terms.upper)

    def by_kernel(index: int, start: Array) -> Fit:
        fit = solve_path(quadratic, terms, alphas[index : index + 1], start, tol, max_iter)
        coefs[index], rounds[index] = fit.coef[0], max(fit.n_iter[0], 1)
        return fit

    with np.errstate(all="ignore"):
        while done < len(alphas):
            found = guesser.run(coef, alphas[done : done + LONGEST_RUN])
            if found is None:
                found = by_kernel(done, coef).coef
            coefs[done : done + len(found)] = found
            coef, done = found[-1], done + len(found)
    scaled = terms.scaled(alphas[:, None])
    gaps = duality_gap(coefs, quadratic.residual(coefs), scaled, spread, quadratic.yy)
    statuses = np.full(len(alphas), int(Status.CONVERGED))
    for index in np.flatnonzero(~(gaps <= tol)):
        fit = by_kernel(index, coefs[index])
        gaps[index], statuses[index] = fit.gap[0], fit.status[0]
    return Fit(coefs, gaps, rounds, statuses)


class _Guesser:
    def __init__(self, quadratic: Quadratic, terms: Terms) -> None:
        assert isinstance(quadratic.hessian, Factored)
        self.matrix, self.xy, self.terms = quadratic.hessian.matrix, quadratic.xy, terms
        variance = quadratic.hessian.diagonal()
        self.damping, self.varies = rounding_of(variance), variance > 0
        self.has_l2 = terms.l2.any()
        self.is_bounded = np.isfinite(terms.lower).any() or np.isfinite(terms.upper).any()

    def run(self, coef: Array, alphas: np.ndarray) -> np.ndarray | None:
        """The optima at the first few alphas, or `None` if the guesses do not settle."""
        alphas = alphas[:, None]
        held, signs = coef, np.sign(coef)
        free = self.varies & (coef != 0) & (self.terms.lower < coef) & (coef < self.terms.upper)
        for _ in range(MOST_GUESSES):
            if (coefs := self._solve(free, signs, held * ~free, alphas)) is None:
                return None
            wrong, landed, pushed = self._review(coefs, free, signs, alphas[: len(coefs)])
            is_wrong = wrong.any(axis=1)
            if not is_wrong[0]:
                return coefs[: is_wrong.argmax() or None]
            held, signs = landed[0], np.where(wrong[0] & ~free, pushed[0], signs)
            free = free ^ wrong[0]
        return None

    def _solve(self, free: Array, signs: Array, held: Array, alphas: Array) -> np.ndarray | None:
        index = free.nonzero()[0]
        if self.has_l2 and len(index) > 2 * LONGEST_RUN:  # Each alpha needs its own factor.
            alphas = alphas[:1]
        coefs = held + 0 * alphas
        if len(index) == 0:
            return coefs
        rows = self.matrix.take(index, axis=0)
        targets = self.xy[index] - alphas * (self.terms.l1 * signs)[index]
        if self.is_bounded:
            targets -= rows @ held
        system = rows.take(index, axis=1)
        system.flat[:: len(index) + 1] += self.damping[index]
        if self.has_l2:
            systems = system + alphas[:, :, None] * np.diag(self.terms.l2[index])
            coefs[:, index] = np.linalg.solve(systems, targets[:, :, None])[:, :, 0]
            return coefs
        _, solutions, failed = dposv(system.T, targets.T, overwrite_a=True, overwrite_b=True)
        coefs[:, index] = solutions.T
        return None if failed else coefs

    def _review(
        self, coefs: Array, free: Array, signs: Array, alphas: Array
    ) -> tuple[Array, Array, Array]:
        """Which guesses are wrong, where a wrongly free one stops, and a held one's sign."""
        l1, l2, lower, upper = self.terms
        pull, limit = self.xy - coefs @ self.matrix, ENTRY * alphas * l1
        landed = coefs * (coefs * signs * l1 >= 0)
        if self.is_bounded:
            landed = landed.clip(lower, upper)
            pull -= alphas * l2 * coefs
            pull -= self.terms.scaled(ENTRY * alphas).resistance(coefs, pull)
            wants_out, pushed = pull != 0, np.sign(np.where(coefs == 0, pull, coefs))
        else:
            wants_out, pushed = np.abs(pull) > limit, np.sign(pull)
        return np.where(free, landed != coefs, wants_out & self.varies), landed, pushed
