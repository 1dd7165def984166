"""The largest learning rate at which the textbook update on a squared loss stays stable."""

import numpy as np

from jaxreg._arrays import Array
from jaxreg.data.dataset import Block
from jaxreg.solvers.descent.setup import has_small_moments, penalty_curvature
from jaxreg.solvers.exact.hessians import Implicit
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.quadratic import largest_eigenvalue


def largest_stable_rate(problem: Problem, batch_size: int | None) -> float:
    """Two over the largest curvature. It is exact for all rows at once, and safe for batches."""
    l2, data = penalty_curvature(problem), problem.data
    stays_sparse = data.is_sparse and not has_small_moments(problem)
    hessian = Implicit(problem.columns()[0]) if stays_sparse else problem.quadratic().hessian
    mean = np.append(problem.marginals().x_mean, float(problem.fit_intercept))

    def times(vector: Array) -> Array:
        of_coef = hessian.times(vector[:-1]) + l2 * vector[:-1]
        return np.append(of_coef, 0) + (vector @ mean) * mean

    curvature = float(largest_eigenvalue(times, mean, steps=200))
    if batch_size is None or batch_size == data.n_rows:
        return 2 / curvature

    def steepest_row(block: Block) -> float:
        weights = 1 if block.weights is None else block.weights * data.n_rows / total_weight
        return float(np.max(weights * ((block.X**2).sum(axis=1) + problem.fit_intercept)))

    total_weight = data.total_weight
    of_row = data.map_blocks(steepest_row, max, "measuring rows") + l2.max()
    smallest_batch = data.n_rows % batch_size or batch_size
    return 2 / (curvature + max(of_row - curvature, 0) / smallest_batch)
