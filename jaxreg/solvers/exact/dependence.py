"""Columns that depend on others exactly, as every level of a category does, with no QR of the rows.

The Gram matrix cannot tell exact dependence from near dependence. It can propose the relations,
though, and one read of the rows shows whether they hold to the last digit.
"""

import numpy as np
from scipy.linalg import lapack

from jaxreg._arrays import Array, epsilon, namespace, ratio
from jaxreg.data.blocks import Block, Kernel
from jaxreg.solvers.exact.factor import solve_upper
from jaxreg.solvers.problem import Problem

CHEAP_QR = 2**24
"""In operations."""
LEAST_SHARE = 1e-7
"""Of its variance, that the columns before it must leave to an independent column."""


def root_of_moments(problem: Problem, noise: Array) -> tuple[Array, Array, float] | None:
    """Rows and targets that stand for all, and the condition number of the independent columns.

    `noise` is each column's rounding in units of epsilon. `None` if a relation is off by more.
    """
    data = problem.data
    if data.product_work <= CHEAP_QR or "matrix" not in data.known:
        return None
    moments = problem.moments()
    unit = ratio(1.0, spread := np.sqrt(moments.variance))
    scaled = moments.xx * unit * unit[:, None]
    norm = lapack.dlange("1", scaled.T)
    upper, order, rank, _ = lapack.dpstrf(scaled.T, LEAST_SHARE, overwrite_a=True)
    (kept, others), leading = np.split(order - 1, [rank]), np.triu(upper[:rank, :rank])
    if rank == 0 or (inverse := lapack.dpocon(leading, norm)[0]) < LEAST_SHARE:
        return None
    A, B = np.zeros_like(scaled), np.zeros_like(moments.xy)
    A[:rank, kept] = leading
    B[:rank] = solve_upper(leading, (unit[:, None] * moments.xy)[kept], transposed=True)
    varies = spread[others] > 0
    if len(others := others[varies]):
        A[:rank, others] = proposed = upper[:rank, rank:][:, varies]
        relations = np.zeros((len(unit), len(others)))
        relations[others, np.arange(len(others))] = 1
        relations[kept] = -solve_upper(leading, proposed)
        squares, products = _leftovers(problem, unit[:, None] * relations)
        # One Newton step takes out what the Gram matrix's rounding put in.
        step = solve_upper(leading, (unit[:, None] * products)[kept], transposed=True)
        A[:rank, others] += step
        unexplained = abs(squares - (step**2).sum(axis=0)) + LEAST_SHARE * squares
        if (unexplained > (epsilon(unit) * noise * unit)[others] ** 2).any():
            return None
    return A * spread, B, 1 / inverse


def _leftovers(problem: Problem, relations: Array) -> tuple[Array, Array]:
    """The mean squares of values that should be zero, and their covariances with the features."""
    moments = problem.moments()
    kernel = Kernel(_sums, (moments.x_mean, relations))
    sums = problem.data.map_blocks(kernel, np.add, "checking columns") / moments.weight
    # The means have rounding of their own.
    return sums[1] - problem.fit_intercept * sums[0] ** 2, sums[2:]


def _sums(block: Block, means: Array, relations: Array) -> Array:
    centred = block.X - means[None]
    values = centred @ relations
    weighted = values if block.weights is None else block.weights[:, None] * values
    parts = weighted.sum(axis=0), (weighted * values).sum(axis=0), (weighted.T @ centred).T
    return namespace(values).vstack(parts)
