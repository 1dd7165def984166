"""Where arrays live and in which precision: one body of code serves NumPy and JAX."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, ParamSpec, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import find_top_trace

Array: TypeAlias = Any
"""A NumPy array, a JAX array or tracer, or a number."""

PyTree: TypeAlias = Any

P = ParamSpec("P")
T = TypeVar("T")

_HOST = (np.ndarray, np.generic, float, int)
"""These are far quicker to recognise than a JAX array, which small fits notice."""

# Names load on first use, so this module may be imported in the middle of a trace.
with jax.core.eval_context():
    _OUTSIDE_TRANSFORMS = find_top_trace(())


def tracing() -> bool:
    """Whether this code is running under `jit`, `vmap`, `grad` or another transform."""
    return find_top_trace(()) is not _OUTSIDE_TRANSFORMS


def namespace(*arrays: Array) -> Any:
    """`jax.numpy` under a transform or for JAX arrays, else `numpy`."""
    for array in arrays:
        if not isinstance(array, _HOST) and isinstance(array, jax.Array):
            return jnp
    return jnp if tracing() else np


def as_floats(values: Array) -> Array:
    """An array of floats. Integers and Python numbers take the widest precision at hand."""
    array = namespace(values).asarray(values)
    return array if array.dtype.kind == "f" and array.itemsize >= 4 else array.astype(float)


def epsilon(array: Array) -> float:
    """The spacing of floats at 1, in the precision of `array`."""
    return 2.0**-52 if array.dtype == np.float64 else float(np.finfo(array.dtype).eps)


def is_all(conditions: np.ndarray) -> bool:
    """`.all()` in a quarter of the time, which small fits notice."""
    return bool(np.count_nonzero(conditions) == conditions.size)


def ratio(numerator: Array, denominator: Array, default: Array = 0.0) -> Array:
    """The quotient where the denominator is positive, and `default` elsewhere."""
    if isinstance(numerator, _HOST) and isinstance(denominator, _HOST) and type(default) is float:
        is_positive = isinstance(denominator, float) and denominator > 0
        if is_positive or is_all(np.greater(denominator, 0.0)):
            return np.divide(numerator, denominator)
        xp: Any = np
    else:
        xp = namespace(numerator, denominator)
    usable = denominator > 0
    return xp.where(usable, numerator / xp.where(usable, denominator, 1), default)


def select(condition: Array, chosen: T, otherwise: T) -> T:
    """`jnp.where` over two pytrees of one structure."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def while_loop(goes_on: Callable[[T], Array], step: Callable[[T], T], state: T) -> T:
    """`lax.while_loop` under a transform, and Python's own loop outside one."""
    if tracing():
        return jax.lax.while_loop(goes_on, step, state)
    while goes_on(state):
        state = step(state)
    return state


def repeat(count: int, step: Callable[[Array, T], T], state: T) -> T:
    """Call `step(index, state)` for each index below `count`."""
    if tracing():
        return jax.lax.fori_loop(0, count, step, state)
    return functools.reduce(lambda state, index: step(index, state), np.arange(count), state)


def either(condition: Array, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    if tracing():
        return jax.lax.cond(condition, if_true, if_false)
    return if_true() if condition else if_false()


@contextmanager
def full_precision() -> Iterator[None]:
    """Unrounded matrix products, and float64 unless the caller's transform sets the precision."""
    with jax.default_matmul_precision("highest"):
        if tracing():
            yield
        else:
            # A mesh that the caller has set would tie every kernel to all of its devices.
            has_mesh = not jax.sharding.get_abstract_mesh().empty
            with jax.enable_x64(True), jax.set_mesh(None) if has_mesh else nullcontext():
                yield


def follows_inputs(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a public function: NumPy in gives NumPy out, with float64 available inside.

    On JAX arrays and under a transform, the function runs in the caller's precision.
    """

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        if namespace(*jax.tree.leaves((args, kwargs))) is jnp:
            with jax.default_matmul_precision("highest"):
                return function(*args, **kwargs)
        with full_precision():
            return jax.tree.map(_to_numpy, function(*args, **kwargs))

    return wrapper


def _to_numpy(leaf: Any) -> Any:
    return np.array(leaf)[()] if isinstance(leaf, jax.Array) else leaf
