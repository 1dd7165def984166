"""Proximal steps whose length is the inverse of the curvature that the last step met.

On weakly correlated features a few dozen of them reach the optimum, with no factor and no need of a
Gram matrix. Strong correlation shows in the first step or two, and then they give up.
"""

import math

import numpy as np

from jaxreg._arrays import Array, is_all, ratio
from jaxreg.penalties import soft_threshold
from jaxreg.solvers.exact.active_set import Fit
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.quadratic import Quadratic, Terms, duality_gap

STEPS_A_DIGIT = 1.2
"""For each unit of the largest curvature in standardised features, with rows to spare."""
FEWEST_STEPS, MOST_ALLOWED = 12, 90
"""More would admit features so correlated that few eager ones stay, and pivots are quick."""
PATIENCE, MOST_STEPS = 4, 400
"""Steps that looked worth taking may run this many times over their allowance, up to a limit."""


def allowance(problem: Problem, n_alphas: int, n_eager: int) -> float:
    """How many steps would beat a Gram matrix and pivots on so many features, or 0 if too few.

    The times are in nanoseconds, from fits to measurements on two cores.
    """
    data, size = problem.data, problem.data.n_features
    if n_alphas > 1:  # A path is quick to follow, unless an L2 term takes a factor at each alpha.
        if not (data.has_moments and np.any(problem.penalty.l2)):
            return 0
        rival = n_alphas * (15e3 + 600 * n_eager + 4 * n_eager**2)
        step = size**2 + n_alphas * size * (16 + size / 18)
    elif data.has_moments:
        rival, step = (15 + n_eager / 25) * n_eager**2, size**2 / 10
    elif data.is_sparse:
        entries = data.X.nnz * n_eager / size
        rival = 31 * n_eager**2 + entries * (15 + 3 * entries / data.n_rows)
        step = 25_000 + 3 * data.X.nnz + 12 * data.n_rows
    elif data.expansion.degree == 1 and not data.runs_on_devices:
        rival, step = (25 + data.n_rows / 65) * n_eager**2, 100_000 + 0.65 * data.size
    else:
        return 0
    # The least curvature falls as the features near the rows in number.
    steps = rival / (35_000 + step) * (1 - n_eager / data.n_rows)
    return min(steps, MOST_ALLOWED) if steps >= FEWEST_STEPS else 0


@np.errstate(all="ignore")
def take_steps(
    quadratic: Quadratic, terms: Terms, alphas: np.ndarray, start: Array, tol: float, allowed: float
) -> Fit | None:
    """Fits at all alphas at once, or `None` if they would take more steps than are `allowed`."""
    hessian, variance = quadratic.hessian, quadratic.hessian.diagonal()
    terms = terms.scaled(alphas[:, None])
    if not (0 < tol < 1 and quadratic.yy > 0 and is_all(terms.l1 > 0)):
        return None
    shortest = STEPS_A_DIGIT * -math.log10(tol) / allowed
    is_bounded, has_l2 = terms.is_bounded, terms.l2.any()
    curvature = variance + terms.l2
    unit = ratio(variance > 0, curvature)

    def times(coef: Array) -> Array:
        return hessian.times(coef) + terms.l2 * coef if has_l2 else hessian.times(coef)

    coef = quadratic.usable(start, terms)[None]
    pull = quadratic.xy - (times(coef) if coef.any() else 0)
    length, small_enough = np.ones((len(alphas), 1)), (tol / 4) ** 2 * quadratic.yy
    for _ in range(min(int(PATIENCE * allowed), MOST_STEPS)):
        ahead = soft_threshold(coef * curvature / length + pull, terms.l1)
        ahead *= length * unit
        if is_bounded:
            ahead = terms.clip(ahead)
        move, coef = ahead - coef, ahead
        pull = pull - (change := times(move))
        size = np.vecdot(move * curvature, move)
        # The gap costs several steps, and falls as the moves do.
        if (largest := size.max()) <= small_enough:
            gaps = duality_gap(coef, quadratic.residual(coef), terms, variance**0.5, quadratic.yy)
            if is_all(gaps <= tol):
                return Fit.presumed(coef, gaps)
            if not (small_enough := largest * (tol / gaps.max() / 2) ** 2) > 0:
                break
        length = ratio(size, np.vecdot(move, change), 1.0)[:, None]
        if not length.min() >= shortest:
            break
    return None
