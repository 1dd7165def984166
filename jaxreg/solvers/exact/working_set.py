"""Run the active-set kernel from the host: on padded sizes, and on few features at a time."""

import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg._arrays import Array, ratio
from jaxreg._progress import progress
from jaxreg.solvers.exact.active_set import Fit, solve_path
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.quadratic import Gram, Quadratic, Root, Terms, duality_gap
from jaxreg.solvers.solution import Status

FEW_FEATURES = 256
"""Up to this many, the kernel takes them all."""
FIRST_WORKING_SET = 64


def padded_size(size: int) -> int:
    """The next of 16, 32, 48, 64, 96, 128, ..., so that the kernel compiles for few sizes."""
    granule = max(16, 2 ** int(size - 1).bit_length() // 4)
    return -(-size // granule) * granule


def solve_whole(
    quadratic: Quadratic, terms: Terms, alphas: np.ndarray, start: Array, tol: float, max_iter: int
) -> Fit:
    """Pad with features of zero variance, which stay at zero, and call the kernel."""
    size, (matrix,) = len(start), quadratic.hessian
    padded = np.zeros((padded_size(len(matrix)) + 7, padded_size(size)))
    padded[: len(matrix), :size] = matrix
    padded[-7:-1, :size] = *terms, quadratic.xy, start
    padded[-1, :3] = quadratic.yy, tol, max_iter
    fits = np.asarray(_packed_kernel(padded, alphas, type(quadratic.hessian)))
    return Fit(fits[:, :size], fits[:, -3], fits[:, -2].astype(int), fits[:, -1].astype(int))


@functools.partial(jax.jit, static_argnums=2)
def _packed_kernel(packed: Array, alphas: Array, hessian: type[Gram | Root]) -> Array:
    """One array in and one out, since each transfer costs as much as solving a small problem."""
    l1, l2, lower, upper, xy, start, numbers = packed[-7:]
    quadratic = Quadratic(hessian(packed[:-7]), xy, numbers[0])
    fit = solve_path(quadratic, Terms(l1, l2, lower, upper), alphas, start, numbers[1], numbers[2])
    return jnp.column_stack(fit)


def solve_in_parts(
    problem: Problem, alphas: np.ndarray, start: Array, tol: float, max_iter: int
) -> Fit:
    """Solve on a working set, check all features, and add those that want in, until none does."""
    terms, marginals = problem.terms(), problem.marginals()
    spread, yy = np.sqrt(marginals.variance), marginals.yy[0]
    coef = np.clip(np.where((spread > 0) & (yy > 0), start, 0), terms.lower, terms.upper)
    residual = problem.residual(coef)
    fits = []
    with progress("alphas", len(alphas)) as advance:
        for alpha in alphas:
            scaled, rounds, status = terms.scaled(alpha), 0, Status.CONVERGED
            chosen = np.zeros(len(coef), bool)
            # The kernel's sums round differently from these, so they get more slack.
            while (gap := duality_gap(coef, residual, scaled, spread, yy, slack=64)) > tol:
                pull = residual.correlation - scaled.l2 * coef
                wanted = (pull != scaled.resistance(coef, pull)) & (spread > 0)
                if rounds >= max_iter or (rounds and not np.any(wanted & ~chosen)):
                    status = Status.MAX_ITER if rounds >= max_iter else Status.STALLED
                    break
                chosen = _working_set(coef, pull, wanted, scaled, spread)
                part = _part(problem, np.flatnonzero(chosen))
                few_terms = Terms(*(values[chosen] for values in scaled))
                fit = solve_whole(part, few_terms, np.ones(1), coef[chosen], tol / 4, 1000)
                coef = np.zeros_like(coef)
                coef[chosen] = fit.coef[0]
                residual = problem.residual(coef)
                rounds += 1
                advance(0)
            fits.append((coef, gap, rounds, int(status)))
            advance(1)
    return Fit(*map(np.array, zip(*fits, strict=True)))


def _working_set(coef: Array, pull: Array, wanted: Array, terms: Terms, spread: Array) -> Array:
    """The support, and the features closest to joining it, up to twice its size."""
    support = np.count_nonzero(coef)
    newcomers = np.count_nonzero(wanted & (coef == 0))
    size = padded_size(max(FIRST_WORKING_SET, support + min(support, 2 * newcomers)))
    if size >= len(coef):
        return np.ones(len(coef), bool)
    can_move = np.where(pull > 0, terms.upper > 0, terms.lower < 0)
    eagerness = np.where(can_move, ratio(np.abs(pull) - terms.l1, spread, -np.inf), -np.inf)
    eagerness[coef != 0] = np.inf
    chosen = np.zeros(len(coef), bool)
    chosen[np.argpartition(eagerness, -size)[-size:]] = True
    return chosen


def _part(problem: Problem, features: np.ndarray) -> Quadratic:
    if problem.data.has_moments:
        (matrix,), xy, yy = problem.quadratic()
        return Quadratic(Gram(matrix.take(features, 0).take(features, 1)), xy[features], yy)
    part = replace(problem, data=problem.data.with_features(features))
    if len(features) <= max(FEW_FEATURES, 2 * problem.data.n_rows):
        part.data.moments()
    return part.quadratic()
