"""The bootstrap: how a fit varies when its rows are drawn again, with replacement."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from jaxreg._arrays import Array, full_precision, tracing
from jaxreg._checks import check_count, check_range
from jaxreg._progress import progress
from jaxreg.data.dataset import Dataset
from jaxreg.losses import Loss, half_squared_error
from jaxreg.model import Params
from jaxreg.penalties import Penalty
from jaxreg.solvers.api import checked_problem, choose_solver, like_data
from jaxreg.solvers.exact.method import Exact
from jaxreg.solvers.problem import Problem, Solver
from jaxreg.solvers.solution import Solution
from jaxreg.solvers.transforms import differentiable

NUMBERS_AT_ONCE = 2**22
"""Weights and Gram matrices in one batch of resamples."""
SMALLEST_BATCH, LARGEST_BATCH = 32, 250
WORTH_COMPILING = 100
"""Resamples."""


class Bootstrap(NamedTuple):
    """With several targets, every field has an axis of targets, after any of resamples."""

    params: Params
    """The fit to the rows as given."""
    coefs: Array
    """Resamples by features."""
    intercepts: Array
    lower: Params
    upper: Params
    """The ends of the percentile intervals."""
    selection_frequency: Array
    """The share of resamples in which each coefficient is not zero."""
    converged: Array
    """For each resample. Those that did not converge count in the rest too."""


def bootstrap(
    X: Array,
    y: Array,
    n_resamples: int = 1000,
    *,
    level: float = 0.95,
    seed: int = 0,
    loss: Loss = half_squared_error,
    penalty: Penalty | None = None,
    solver: str | Solver = "auto",
    sample_weight: Array | None = None,
    fit_intercept: bool = True,
    bounds: tuple[Array | None, Array | None] | None = None,
) -> Bootstrap:
    """Refit to resamples of the rows. The other arguments are those of `solve`.

    Resamples are drawn and fitted a batch at a time, so only their coefficients add up in memory.

    Args:
        X: Rows by features.
        y: One value a row, or one column for each target.
        n_resamples: How many. More resamples from one seed begin with the same ones.
        level: The share of the resamples that each interval holds.
        seed: Seeds the draws.
        sample_weight: A row keeps its weight each time it is drawn. One of weight 0 never is.

    >>> found = bootstrap(np.arange(20.0)[:, None], 3 * np.arange(20.0) + 1, n_resamples=10)
    >>> found.lower.coef.round(9), found.upper.coef.round(9)
    (array([3.]), array([3.]))
    """
    if tracing():
        raise TypeError("bootstrap cannot be traced; vmap solve over sample_weight instead")
    check_count("n_resamples", n_resamples)
    tail = (1 - check_range("level", level, most=1, positive=True)) / 2
    rng = np.random.default_rng(check_count("seed", seed, least=0))
    with full_precision():
        problem = checked_problem(X, y, loss, penalty, sample_weight, fit_intercept, bounds)
        chosen = choose_solver(solver, loss, problem.penalty)
        whole = chosen.solve(problem)
        coefs = np.empty((n_resamples, *whole.params.coef.shape))
        intercepts, converged = np.empty(coefs.shape[:2]), np.empty(coefs.shape[:2], bool)
        done = 0
        with progress("resamples", n_resamples) as advance:
            for fits in _refits(chosen, problem, whole, n_resamples, rng):
                count = min(len(fits[0]), n_resamples - done)
                for kept, new in zip((coefs, intercepts, converged), fits, strict=True):
                    kept[done : done + count] = new[:count]
                done += count
                advance(count)

        params = whole.params
        if problem.data.n_targets == 1:
            params = whole.only_target().params
            coefs, intercepts, converged = coefs[:, 0], intercepts[:, 0], converged[:, 0]
        ends = (np.quantile(values, [tail, 1 - tail], axis=0) for values in (coefs, intercepts))
        lower, upper = map(Params, *ends)
        found = params, coefs, intercepts, lower, upper, (coefs != 0).mean(axis=0)
        return Bootstrap._make((*like_data(found, X, y), converged))


def _refits(
    solver: Solver, problem: Problem, whole: Solution, count: int, rng: np.random.Generator
) -> Iterator[tuple[Array, Array, Array]]:
    """At least `count` fits, in batches of coefficients, intercepts, and whether they converged."""
    data = problem.data
    # Steps that end on a count, and not at an optimum, must start where those of the fit did.
    init = None if solver.tol is None else whole.params
    size = min(NUMBERS_AT_ONCE // (data.n_rows + data.n_features**2), LARGEST_BATCH)
    is_small = data.is_tall and size >= SMALLEST_BATCH and isinstance(data.X, np.ndarray)
    if not (isinstance(solver, Exact) and is_small and count >= WORTH_COMPILING):
        for _ in range(count):
            resample = replace(data, weights=_draw(data, 1, rng)[0], known={})
            fit = solver.solve(replace(problem, data=resample), init)
            yield fit.params.coef[None], fit.params.intercept[None], fit.converged[None]
        return

    penalty = problem.penalty
    if penalty.l1 is not None and not np.any(
        penalty.l1
    ):  # A traced zero would still be an L1 term.
        penalty = replace(penalty, l1=None)
    shared = jax.device_put((*data.block()[:2], penalty, problem.bounds, problem.loss, init))
    running = None
    for _ in range(0, count, size):  # JAX fits one batch while NumPy draws the next.
        started = _fit_batch(solver, shared, _draw(data, size, rng), problem.fit_intercept)
        if running is not None:
            yield jax.device_get(running)
        running = started
    yield jax.device_get(running)


def _draw(data: Dataset, count: int, rng: np.random.Generator) -> np.ndarray:
    """For each resample, each row's weight times how often it was drawn."""
    rows = None if data.weights is None else np.flatnonzero(data.weights)
    size = data.n_rows if rows is None else len(rows)
    weights = np.empty((count, data.n_rows))
    for resample in weights:
        drawn = rng.integers(size, size=size)
        resample[:] = np.bincount(drawn if rows is None else rows[drawn], minlength=data.n_rows)
    return weights if data.weights is None else weights * data.weights


@jax.jit(static_argnames="fit_intercept")
def _fit_batch(
    solver: Solver, shared: tuple, weights: Array, fit_intercept: bool
) -> tuple[Array, Array, Array]:
    X, Y, penalty, bounds, loss, init = shared

    def refit(weights: Array) -> tuple[Array, Array, Array]:
        problem = Problem(Dataset(X, Y, weights), penalty, bounds, fit_intercept, loss)
        fit = differentiable(solver).solve(problem, init)
        return fit.params.coef, fit.params.intercept, fit.converged

    return jax.vmap(refit)(weights)
