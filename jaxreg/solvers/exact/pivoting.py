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
    coef = np.minimum(np.maximum(coef, terms.lower), terms.upper)

    if len(alphas) == 1 and coef.any():  # A warm start may be done already.
        gap = duality_gap(
            coef, quadratic.residual(coef), terms.scaled(alphas), spread, quadratic.yy
        )
        if gap <= tol:
            return Fit(coef[None], np.array([gap]), 0 * rounds, np.array([int(Status.CONVERGED)]))

    def by_kernel(index: Array, start: Array) -> Fit:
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
    # Broadcasting costs more than the arithmetic, so one alpha goes without its axis.
    points, scales = (coefs[0], alphas[0]) if len(alphas) == 1 else (coefs, alphas[:, None])
    residuals, scaled = quadratic.residual(points), terms.scaled(scales)
    gaps = np.atleast_1d(duality_gap(points, residuals, scaled, spread, quadratic.yy))
    statuses = np.full(len(alphas), int(Status.CONVERGED))
    for index in (~(gaps <= tol)).nonzero()[0]:
        fit = by_kernel(index, coefs[index])
        gaps[index], statuses[index] = fit.gap[0], fit.status[0]
    return Fit(coefs, gaps, rounds, statuses)


class _Guesser:
    def __init__(self, quadratic: Quadratic, terms: Terms) -> None:
        assert isinstance(quadratic.hessian, Factored)
        self.matrix, self.xy, self.terms = quadratic.hessian.matrix, quadratic.xy, terms
        variance = quadratic.hessian.diagonal()
        self.damped, self.varies = self.matrix + np.diag(rounding_of(variance) / 16), variance > 0
        self.has_l2 = terms.l2.any()
        self.is_bounded = terms.lower.max() > -np.inf or terms.upper.min() < np.inf

    def run(self, coef: Array, alphas: np.ndarray) -> np.ndarray | None:
        """The optima at the first few alphas, or `None` if the guesses do not settle."""
        lower, upper = self.terms.lower, self.terms.upper
        held, signs, free = coef, np.sign(coef), self.varies & (coef != 0)
        if self.is_bounded:
            free &= (lower < coef) & (coef < upper)
        scaled = self.terms.scaled(alphas[:, None])
        for _ in range(MOST_GUESSES):
            if self.has_l2 and np.count_nonzero(free) > 2 * LONGEST_RUN:
                scaled = self.terms.scaled(alphas[:1, None])  # Each alpha needs its own factor.
            if (coefs := self._solve(free, signs, held, scaled)) is None:
                return None
            wrong, landed, pushed = self._review(coefs, free, signs, scaled)
            if not wrong[0].any():
                return coefs[: wrong.any(axis=1).argmax() or None]
            held, signs, free = landed[0], np.where(free, signs, pushed), free ^ wrong[0]
        return None

    def _solve(self, free: Array, signs: Array, held: Array, terms: Terms) -> np.ndarray | None:
        index, coefs = free.nonzero()[0], np.zeros(terms.l1.shape)
        targets = self.xy - terms.l1 * signs
        if self.is_bounded:
            coefs += held * ~free
            targets -= coefs[0] @ self.matrix
        if len(index) == 0:
            return coefs
        system, targets = self.damped.take(index, 0).take(index, 1), targets.take(index, 1)
        if self.has_l2 and len(coefs) > 1:
            systems = system + terms.l2[:, index, None] * np.eye(len(index))
            coefs[:, index] = np.linalg.solve(systems, targets[:, :, None])[:, :, 0]
            return coefs
        if self.has_l2:
            system += np.diag(terms.l2[0, index])
        _, solutions, failed = dposv(system.T, targets.T, overwrite_a=True, overwrite_b=True)
        coefs[:, index] = solutions.T
        return None if failed else coefs

    def _review(
        self, coefs: Array, free: Array, signs: Array, terms: Terms
    ) -> tuple[Array, Array, Array]:
        """Which guesses are wrong, where a free one has to stop, and the sign a held one takes."""
        pull, crossed = self.xy - coefs @ self.matrix, coefs * (signs * self.terms.l1) < 0
        if not self.is_bounded:
            wants_out = np.abs(pull) > ENTRY * terms.l1
            return np.where(free, crossed, wants_out & self.varies), coefs, np.sign(pull[0])
        landed = np.where(crossed, 0, coefs).clip(terms.lower, terms.upper)
        pull -= terms.l2 * coefs
        pull -= terms.scaled(ENTRY).resistance(coefs, pull)
        pushed = np.sign(np.where(coefs[0] == 0, pull[0], coefs[0]))
        return np.where(free, landed != coefs, (pull != 0) & self.varies), landed, pushed
