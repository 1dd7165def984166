"""Win back the digits that a factorisation lost, by correcting its answer against the rows."""

import numpy as np

from jaxreg._arrays import Array, epsilon, namespace, ratio
from jaxreg.data.blocks import Block, Kernel
from jaxreg.solvers.exact.extended import Pair, power_of_two, product, split
from jaxreg.solvers.exact.factor import Factor
from jaxreg.solvers.problem import Problem

MOST_PASSES = 8


def refine(
    problem: Problem, factor: Factor, ridge_root: np.ndarray | None, start: np.ndarray
) -> tuple[Pair, np.ndarray, int]:
    """Take Newton steps from `start`, which stacks the intercepts on top of the coefficients.

    Returns the solution in extended precision, the drop in the objective that the last step
    promised, and the number of passes over the rows.
    """
    moments = problem.marginals()
    mean, spread = moments.x_mean[:, None], np.sqrt(moments.variance)[:, None]
    solution = Pair(start, np.zeros_like(start))
    eps, previous = epsilon(start), np.inf
    drop = np.full(start.shape[1], np.inf)
    for passes in range(1, MOST_PASSES + 1):  # noqa: B007
        pull = _correlations(problem, solution)
        of_intercept = pull[:1] * problem.fit_intercept
        centred = pull[1:] - mean * of_intercept
        if ridge_root is not None:
            centred -= ridge_root.T @ (ridge_root @ solution.rounded()[1:])
        step = factor.solve(centred)
        size = ratio(np.abs(spread * step).max(0), np.abs(spread * solution.head[1:]).max(0)).max()
        drop = 0.5 * (np.abs((centred * step).sum(axis=0)) + of_intercept[0] ** 2)
        if size > previous:
            break
        step = np.vstack([of_intercept - mean.T @ step, step])
        solution = solution.plus(Pair(step, np.zeros_like(step)))
        # Each step shrinks the error by about eps·condition. Stop when the next would not show.
        if size * min(eps * factor.condition, 1) < 1e-3 * eps or size > previous / 4:
            break
        previous = size
    return solution, drop, passes


def _correlations(problem: Problem, solution: Pair) -> np.ndarray:
    """The residual's mean product with a constant and with each feature."""
    moments = problem.marginals()
    scale = power_of_two(np.append(0.5, np.sqrt(moments.variance + moments.x_mean**2)))[:, None]
    negated = Pair(-scale * solution.head, -scale * solution.tail)
    totals = problem.data.map_blocks(Kernel(_of_block, (scale, negated)), Pair.plus, "refining")
    return totals.rounded() * scale / moments.weight


def _of_block(block: Block, scale: Array, negated: Pair) -> Pair:
    X, Y, weights = block
    xp = namespace(X)
    design = xp.concatenate([xp.ones((len(X), 1)), X], axis=1)
    design /= scale.T
    if weights is not None:  # A wild row of no weight must not coarsen the split.
        design = xp.where(weights[:, None] == 0, 0, design)
    rows = split(design, None)
    residual = product(rows, negated).plus(Pair(Y, xp.zeros_like(Y))).normalised()
    if weights is not None:
        residual = Pair(weights[:, None] * residual.head, weights[:, None] * residual.tail)
    return product(rows.T, residual)
