"""The group lasso, written as any user's penalty is."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg._arrays import Array, epsilon, ratio
from jaxreg._checks import check_range
from jaxreg.penalties.own import Custom, custom


def group_lasso(alpha: Array, groups: Array) -> Custom:
    """Σ alpha·‖w_g‖₂ over the groups g, which sets whole groups to zero together.

    `groups` is a label for each feature. `alpha` is a number, or one for each group in the sorted
    order of the labels.

    >>> float(group_lasso(2.0, ["a", "a", "b"])([3.0, -4.0, 1.0]))
    12.0
    """
    alpha, given = check_range("alpha", alpha, ndim=1), np.asarray(groups, object)
    if given.ndim != 1 or not all(map(np.isscalar, given)):
        raise ValueError(f"groups must be one label a feature, such as [0, 0, 1], got {groups!r}")
    names, labels = np.unique(given.tolist(), return_inverse=True)
    if (shape := jnp.shape(alpha)) not in ((), names.shape):
        raise ValueError(f"alpha must be a number, or one for each of {len(names)} groups: {shape}")
    functions = partial(group_value, labels=labels), partial(group_prox, labels=labels)
    return custom(*functions, args=(alpha,), step_per_feature=True)


def group_value(coef: Array, alpha: Array, labels: np.ndarray) -> Array:
    if len(coef) != len(labels):
        raise ValueError(f"groups has {len(labels)} labels for {len(coef)} features")
    return (alpha * _norms(coef, labels)).sum()


def group_prox(coef: Array, step: Array, alpha: Array, labels: np.ndarray) -> Array:
    """Each entry shrinks by t / (t + cut), where t is its group's norm after shrinking."""
    n_groups = labels.max() + 1
    cut = step * jnp.broadcast_to(alpha, (n_groups,))[labels]

    def newton(t: Array, coef: Array, cut: Array) -> Array:
        # 1 / ‖coef / (t + cut)‖ = 1 is concave in t, so steps from below never overshoot.
        inverse = ratio(1, t[labels] + cut)
        size, slope = _norms(coef * inverse, labels), _sums(coef**2 * inverse**3, labels)
        return t + ratio((size - 1) * size**2, slope)

    fixed = lax.stop_gradient((coef, cut))
    low = jax.ops.segment_max(jnp.abs(fixed[0]) - fixed[1], labels, n_groups).clip(0)
    t = lax.while_loop(
        lambda pair: jnp.any(pair[1] > pair[0] * (1 + epsilon(low) ** 0.5)),
        lambda pair: (pair[1], jnp.maximum(pair[1], newton(pair[1], *fixed))),
        (jnp.full_like(low, -1), low),
    )[1]
    # Two more steps, from the root, carry its first three derivatives exactly.
    t = lax.fori_loop(0, 2, lambda _, t: jnp.where(t > 0, newton(t, coef, cut), 0), t)[labels]
    return coef * ratio(t, t + cut, 1)


def _sums(values: Array, labels: np.ndarray) -> Array:
    return jax.ops.segment_sum(values, labels, labels.max() + 1)


def _norms(values: Array, labels: np.ndarray) -> Array:
    squares = _sums(values**2, labels)
    # The inner `where` keeps the root's infinite slope at zero out of every derivative.
    return jnp.where(squares > 0, jnp.sqrt(jnp.where(squares > 0, squares, 1)), 0)
