"""`minimize`: plain gradient descent on any function."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxreg._arrays import (
    Array,
    PyTree,
    as_floats,
    epsilon,
    follows_inputs,
    namespace,
    select,
    tracing,
)
from jaxreg._checks import check_count, check_finite, check_range, real_array
from jaxreg.solvers.loop import run, scan_while_running
from jaxreg.solvers.pinned import pin
from jaxreg.solvers.solution import RUNNING, Status

BOUNCE = 1000
"""A step whose slope promised this many times `tol` has not come to rest."""


class Minimum(NamedTuple):
    """Where `minimize` stopped. `trajectory` is shaped like x, with a first axis from x0 on."""

    x: PyTree
    fun: Array
    n_iter: Array
    trajectory: PyTree
    status: Any

    @property
    def converged(self) -> Array:
        return self.status == int(Status.CONVERGED)


class _State(NamedTuple):
    x: PyTree
    fun: Array
    n_iter: Array
    status: Array


@follows_inputs
def minimize(
    f: Callable[[PyTree], Array],
    x0: PyTree,
    learning_rate: float | Callable[[Array], Array] = 0.1,
    tol: float | None = 1e-10,
    max_iter: int = 1000,
    grad: Callable[[PyTree], PyTree] | None = None,
) -> Minimum:
    """Repeat x ← x − learning_rate·∇f(x), until a step changes f by at most `tol`.

    x0 is a number, an array or a pytree of them. `learning_rate` is a number or an Optax
    schedule, and `grad` replaces `jax.grad(f)`. A step to where f is not finite is not taken.
    One that only bounces across a valley, to the same height, ends as `Status.STALLED`.

    >>> found = minimize(lambda x: (x - 0.1) ** 2 / 2, 4.0, learning_rate=0.5, tol=1e-10)
    >>> found.n_iter, found.trajectory[:3]
    (19, array([4.   , 2.05 , 1.075]))
    """
    check_count("max_iter", max_iter)
    tol = None if tol is None else check_range("tol", tol)
    x0 = jax.tree.map(_check_leaf, x0)
    if not jax.tree.leaves(x0):
        raise ValueError(f"x0 must hold at least one number, got {x0!r}")
    if (fun := jnp.asarray(f(x0))).shape != ():
        raise ValueError(f"f must return a scalar, got shape {fun.shape}")
    check_finite("f(x0)", fun)
    rate: Any
    if callable(learning_rate):
        rate = pin(learning_rate, operator.call, 0)
    else:
        rate = check_range("learning_rate", learning_rate, positive=True)

    functions = [pin(function, operator.call, x0) for function in (f, grad or jax.grad(f))]
    advance = functools.partial(_advance, (*functions, rate, tol, max_iter))
    start = _State(x0, _strong(fun), jnp.zeros((), int), jnp.full((), RUNNING, int))
    size = sum(leaf.size for leaf in jax.tree.leaves(x0))
    end, points = run(advance, start, max_iter, work=64 * size, stops_early=tol is not None)
    xp = namespace()
    trajectory = jax.tree.map(
        lambda first, rest: xp.concatenate([xp.asarray(first)[None], rest]), x0, points
    )
    if tracing():
        return Minimum(end.x, end.fun, end.n_iter, trajectory, end.status)
    trajectory = jax.device_put(trajectory)
    return Minimum(end.x, end.fun, int(end.n_iter), trajectory, Status(int(end.status)))


def _check_leaf(leaf: Any) -> Array:
    array = real_array("x0", leaf)
    check_finite("x0", array)
    return _strong(array)


def _strong(values: Array) -> Array:
    """Floats whose type does not yield to others', so that the loop's state keeps it."""
    array = jnp.asarray(as_floats(values))
    return lax.convert_element_type(array, array.dtype)


@functools.partial(jax.jit, static_argnums=2)
def _advance(settings: tuple[Any, ...], state: _State, length: int) -> tuple[_State, PyTree]:
    step = functools.partial(_step, *settings)
    return scan_while_running(step, lambda state: state.x, state, length)


def _step(
    f: Callable[[PyTree], Array],
    grad: Callable[[PyTree], PyTree],
    learning_rate: Any,
    tol: Array | None,
    max_iter: Array,
    state: _State,
) -> _State:
    rate = learning_rate(state.n_iter) if callable(learning_rate) else learning_rate

    def descend(value: Array, slope: Array) -> Array:
        if jnp.shape(slope) != value.shape:
            raise ValueError(f"grad must return shape {value.shape}, got {jnp.shape(slope)}")
        return (value - rate * slope).astype(value.dtype)

    x = jax.tree.map(descend, state.x, slopes := grad(state.x))
    fun = jnp.asarray(f(x), state.fun.dtype)
    limit = Status.COMPLETED if tol is None else Status.MAX_ITER
    status = jnp.where(state.n_iter + 1 >= max_iter, int(limit), RUNNING)
    if tol is not None:
        # A step across a valley to the same height changes f little, but not for lack of slope.
        drops = jax.tree.map(lambda slope, a, b: jnp.sum(slope * (a - b)), slopes, state.x, x)
        bounced = sum(jax.tree.leaves(drops)) > BOUNCE * (tol + epsilon(fun) * (1 + abs(fun)))
        stop = jnp.where(bounced, int(Status.STALLED), int(Status.CONVERGED))
        status = jnp.where(jnp.abs(fun - state.fun) <= tol, stop, status)
    moved = _State(x, fun, state.n_iter + 1, status)
    finite = jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(moved)]).all()
    return select(finite, moved, state._replace(status=int(Status.DIVERGED)))
