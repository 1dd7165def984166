"""`solve`: the public door to every solver."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxreg._arrays import Array, PyTree, full_precision, tracing
from jaxreg._checks import check_bounds, check_flag
from jaxreg.data.dataset import Dataset
from jaxreg.losses import Loss, as_pytree, constant_curvature, half_squared_error
from jaxreg.model import Params, check_params
from jaxreg.penalties import Custom, Penalty, check_penalty
from jaxreg.solvers.descent.methods import BGD, MBGD, SAGA, SGD, SVRG
from jaxreg.solvers.exact.method import Exact
from jaxreg.solvers.problem import Problem, Solver
from jaxreg.solvers.solution import Solution
from jaxreg.solvers.transforms import differentiable

NAMED_SOLVERS = {
    "auto": Exact(),
    "bgd": BGD(),
    "sgd": SGD(),
    "mbgd": MBGD(),
    "svrg": SVRG(),
    "saga": SAGA(),
}


def solve(
    X: Array,
    y: Array,
    *,
    loss: Loss = half_squared_error,
    penalty: Penalty | None = None,
    solver: str | Solver = "auto",
    sample_weight: Array | None = None,
    fit_intercept: bool = True,
    bounds: tuple[Array | None, Array | None] | None = None,
    init: Params | None = None,
) -> Solution:
    """Minimise `objective` over the coefficients and the intercept.

    It works under `jit`, `vmap` and `grad`. A solver with a `tol` has the derivative of the
    optimum, and one with `tol=None` has that of its steps.

    Args:
        X: Rows by features.
        y: One value a row, or one column for each target.
        loss: A function of (prediction, y) that gives one value a row.
        penalty: From `jaxreg.penalties`, or a smooth function of the coefficients.
        solver: "auto", "bgd", "sgd", "mbgd", "svrg", "saga", or a solver object. "auto" is
            `Exact` for a squared loss with L1 and L2 penalties, and `BGD` for anything else.
        sample_weight: One non-negative weight a row.
        fit_intercept: Whether to fit an intercept, or hold it at zero.
        bounds: (lower, upper) for the coefficients; each a number, one a feature, or `None`.
        init: Where an iterative solver starts.

    >>> solution = solve([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0])
    >>> solution.converged, solution.params.coef.round(9)
    (True, array([2.]))
    """
    with full_precision():
        problem = checked_problem(X, y, loss, penalty, sample_weight, fit_intercept, bounds)
        data = problem.data
        chosen = differentiable(choose_solver(solver, loss, problem.penalty))
        with data.blas_threads():
            solution = chosen.solve(problem, on_host(_check_init(init, data)))
        if data.n_targets == 1:
            solution = solution.only_target()
        params, history = like_data((solution.params, solution.history), X, y)
        return replace(solution, params=params, history=history)


def checked_problem(
    X: Any, y: Any, loss: Any, penalty: Any, sample_weight: Any, fit_intercept: Any, bounds: Any
) -> Problem:
    data = Dataset.checked(X, y, sample_weight)
    check_flag("fit_intercept", fit_intercept)
    return Problem(
        data,
        on_host(check_penalty(penalty, data.n_features)),
        check_bounds(bounds, data.n_features),
        bool(fit_intercept),
        as_pytree(loss),
    )


def choose_solver(
    solver: Any, loss: Loss = half_squared_error, penalty: Penalty | None = None
) -> Solver:
    if isinstance(solver, Solver):
        return solver
    if not isinstance(solver, str) or solver not in NAMED_SOLVERS:
        raise ValueError(
            f"solver must be one of {', '.join(map(repr, NAMED_SOLVERS))}, "
            f"or an object such as BGD(), got {solver!r}"
        )
    has_exact = constant_curvature(loss) and not isinstance(penalty, Custom)
    return NAMED_SOLVERS["bgd" if solver == "auto" and not has_exact else solver]


def on_host(tree: PyTree) -> PyTree:
    """Outside a transform, small inputs are worked on in NumPy and float64."""
    if tree is None or all(type(leaf) is float for leaf in jax.tree.leaves(tree)) or tracing():
        return tree
    return jax.tree.map(lambda leaf: np.asarray(leaf, float)[()], tree)


def like_data(tree: PyTree, X: Any, y: Any = None) -> PyTree:
    """Results in the precision of X, and as JAX arrays beside X or y if either is one."""
    if tracing():
        return tree
    dtype = np.float32 if getattr(X, "dtype", None) == np.float32 else np.float64
    held = next((array for array in (X, y) if isinstance(array, jax.Array)), None)
    if held is None:
        return jax.tree.map(lambda leaf: np.array(leaf, dtype)[()], tree)
    dtype = dtype if held.dtype == np.float64 else np.float32
    device = min(held.devices(), key=lambda device: device.id)
    return jax.tree.map(lambda leaf: jax.device_put(np.asarray(leaf, dtype), device), tree)


def _check_init(init: Any, data: Dataset) -> Params | None:
    if init is None:
        return None
    if data.n_targets > 1:
        return check_params("init", init, (data.n_targets, data.n_features))
    coef, intercept = check_params("init", init, (data.n_features,))
    return Params(coef[None], 0 * coef[:1] + intercept)
