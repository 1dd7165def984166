"""From a checked problem to what the compiled descent starts with, and back."""

import operator
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg._arrays import Array, namespace, tracing
from jaxreg.data import placement
from jaxreg.data.dataset import Dataset
from jaxreg.data.padded_rows import padded_targets
from jaxreg.losses import as_pytree, constant_curvature, log_cosh, unwrap
from jaxreg.model import Batch, Params, row_losses
from jaxreg.penalties import Custom, Penalty
from jaxreg.solvers.descent.task import own_gradient
from jaxreg.solvers.pinned import pin
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.quadratic import Terms

EXAMPLE_ROWS = 7
WORTH_A_LAUNCH = 2**15
"""Numbers that the host reads in the time that a card takes to launch one step."""
WORTH_PLACING = 2**16
"""A smaller array reaches compiled code sooner as an argument than by `device_put`."""


def is_quicker_on_host(data: Dataset, numbers_a_step: int) -> bool:
    """Whether steps are so small that a card would spend its time on launching them."""
    if tracing() or numbers_a_step >= WORTH_A_LAUNCH or not data.on_accelerator:
        return False
    is_spread = data.is_placed and len(data.X.devices()) > 1
    return not is_spread and placement.host_device() is not None


def on_host_if(condition: bool) -> AbstractContextManager[Any]:
    return jax.default_device(placement.host_device()) if condition else nullcontext()


def with_pinned_functions(problem: Problem) -> Problem:
    """The problem with the user's own loss and penalty ready to be passed to compiled code."""
    dtype, loss, penalty = problem.data.Y.dtype, unwrap(problem.loss), problem.penalty
    if jax.tree_util.all_leaves([loss]) and not constant_curvature(loss) and loss is not log_cosh:
        loss = pin(loss, _with_slopes, *2 * [np.zeros(EXAMPLE_ROWS, dtype)])
    if isinstance(penalty, Custom):
        coef = np.zeros(problem.data.n_features, dtype)
        penalty = replace(penalty, value=pin(penalty.value, _with_slopes, coef, *penalty.args))
        if penalty.proximal is not None:
            examples = coef, coef if penalty.step_per_feature else coef[0], *penalty.args
            penalty = replace(penalty, proximal=pin(penalty.proximal, operator.call, *examples))
    return replace(problem, loss=as_pytree(loss), penalty=penalty)


def pinned_gradient(gradient: str | Callable[..., Any], problem: Problem) -> Any:
    if not callable(gradient):
        return gradient
    X = np.zeros((EXAMPLE_ROWS, problem.data.n_features), problem.data.Y.dtype)
    batch = Batch(X, X[:, 0], None if problem.data.weights is None else X[:, 0])
    return pin(gradient, own_gradient, Params(X[0], X[0, 0]), batch)


def _with_slopes(function: Callable[..., Array], at: Array, *args: Array) -> Any:
    """A function may bring its own rule for derivatives, so those count too."""
    return jax.value_and_grad(lambda at: jnp.sum(1.0 * function(at, *args)))(at)


def terms_of(problem: Problem) -> Terms:
    """The bounds and the L1 and L2 weights, of which the user's own penalty has none."""
    is_own = isinstance(problem.penalty, Custom)
    return (replace(problem, penalty=Penalty()) if is_own else problem).terms()


def penalty_curvature(problem: Problem) -> Array:
    """The second derivative of the penalty's smooth part along each feature, at zero."""
    l2, penalty = terms_of(problem).l2, problem.penalty
    if not isinstance(penalty, Custom) or penalty.proximal is not None:
        return l2
    return namespace().asarray(_hessian_diagonal(penalty, l2))


@jax.jit
def _hessian_diagonal(penalty: Penalty, zeros: Array) -> Array:
    def entry(index: Array) -> Array:
        return jax.jvp(jax.grad(penalty.smooth), (zeros,), (zeros.at[index].set(1),))[1][index]

    diagonal = lax.map(entry, jnp.arange(len(zeros)))
    return jnp.where(jnp.isfinite(diagonal) & (diagonal > 0), diagonal, 0)


def loss_at_zero(problem: Problem) -> Array:
    """The mean loss of predicting zero, or zero for a loss that is not defined there."""
    with np.errstate(all="ignore"):
        if problem.data.known and (curvature := constant_curvature(problem.loss)):
            moments = problem.marginals()
            loss = curvature / 2 * (moments.yy[0] + moments.y_mean[0] ** 2)
        else:
            y, weights = padded_targets(problem.data)
            on = namespace(y)  # Rows on a device stay there.
            losses = on.asarray(row_losses(problem.loss, on.zeros_like(y), y))
            loss = on.average(losses, weights=weights)
    xp = namespace()
    return xp.where(xp.isfinite(loss), loss, 0)


def is_zero(params: Params) -> bool:
    """Under a transform it is not known to be."""
    return not tracing() and not any(map(np.count_nonzero, params))


def has_small_moments(problem: Problem) -> bool:
    return problem.data.is_tall and problem.data.suits_moments


def mean_left(problem: Problem, centre: Array | None) -> Array:
    """The mean of the columns that the descent sees."""
    return problem.marginals().x_mean * (centre is None)


def starting_point(
    problem: Problem, init: Params | None, centre: Array | None, best_constant: Array
) -> Params:
    xp, terms = namespace(), terms_of(problem)
    coef = xp.zeros_like(terms.l1) if init is None else init.coef
    if centre is not None:  # A constant column may get no steps, so it must start at rest.
        coef = xp.where(problem.marginals().variance > 0, coef, 0)
    if problem.bounds is not None:
        coef = xp.where(coef < terms.lower, terms.lower, xp.minimum(coef, terms.upper))
    if isinstance(problem.penalty, Custom):  # A vanishing step moves only to meet a constraint.
        coef = xp.asarray(_prox(problem.penalty, coef, 1e-30))
    if not problem.fit_intercept:
        return Params(coef, 0.0)
    if centre is None:
        return Params(coef, 0.0 if init is None else init.intercept)
    return Params(coef, best_constant if init is None else centred(init, centre).intercept)


@jax.jit
def _prox(penalty: Penalty, coef: Array, step: Array) -> Array:
    return penalty.prox(coef, step)


def centred(params: Params, centre: Array | None) -> Params:
    """The same model for rows less `centre`."""
    return params if centre is None else uncentred(params, -centre)


def uncentred(params: Params, centre: Array | None) -> Params:
    return (
        params if centre is None else Params(params.coef, params.intercept - params.coef @ centre)
    )


def in_precision(tree: Any, dtype: Any) -> Any:
    """With numbers of one strong type, so that none changes the compiled code."""
    xp = namespace()

    def convert(leaf: Any) -> Array:
        if xp is np and type(leaf) is not np.ndarray and isinstance(leaf, jax.Array):
            return leaf
        leaf = xp.asarray(leaf)
        leaf = leaf.astype(dtype, copy=False) if leaf.dtype.kind == "f" else leaf
        return jax.device_put(leaf) if leaf.size >= WORTH_PLACING else leaf

    return jax.tree.map(convert, tree)
