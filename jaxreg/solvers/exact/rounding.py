"""A second opinion on a fit whose duality gap is held up by rounding alone.

That gap grows with the rounding in the correlations, and the distance from the optimum only with
its square. Large coefficients that cancel make the difference matter.
"""

import numpy as np

from jaxreg._arrays import Array, epsilon
from jaxreg.solvers.exact.active_set import Fit
from jaxreg.solvers.exact.factor import cholesky
from jaxreg.solvers.exact.hessians import Factored
from jaxreg.solvers.quadratic import Quadratic, Terms
from jaxreg.solvers.solution import Status

WORST_CONDITION = 1e14


def reconsidered(
    fit: Fit, quadratic: Quadratic, terms: Terms, alphas: np.ndarray, tol: float
) -> Fit:
    for index in (fit.status == int(Status.STALLED)).nonzero()[0]:
        gap = _curvature_gap(fit.coef[index], quadratic, terms.scaled(alphas[index]))
        fit.gap[index] = min(fit.gap[index], gap)
        if gap <= tol:
            fit.status[index] = Status.CONVERGED
    return fit


def _curvature_gap(coef: Array, quadratic: Quadratic, terms: Terms) -> float:
    """gᵀH⁻¹g over the features that are not clearly held, for the worst g that rounding hides."""
    if not (isinstance(hessian := quadratic.hessian, Factored) and quadratic.yy > 0):
        return np.inf
    spread = np.sqrt(hessian.diagonal())
    rounding = 2 * epsilon(coef) * spread * (spread @ abs(coef) + quadratic.yy**0.5)
    pull = quadratic.residual(coef).correlation - terms.l2 * coef
    unmet = [
        abs(each - terms.resistance(coef, each)) for each in (pull - rounding, pull + rounding)
    ]
    loose = np.flatnonzero(worst := np.maximum(*unmet))
    if len(loose) == 0:
        return 0.0
    factor = cholesky(hessian.block(loose), WORST_CONDITION, terms.l2[loose])
    if factor is None:
        return np.inf
    inverse = factor.solve(np.eye(len(loose)))
    return float(worst[loose] @ abs(inverse) @ worst[loose] / quadratic.yy)
