"""Your own penalty: a smooth function, or a value with a proximal step."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg._arrays import Array, as_floats, follows_inputs, namespace
from jaxreg._checks import check_finite, check_flag, real_array
from jaxreg.penalties.elastic import Penalty


def custom(
    value: Callable[..., Array],
    prox: Callable[..., Array] | None = None,
    *,
    args: tuple[Array, ...] = (),
    step_per_feature: bool = False,
) -> "Custom":
    """A penalty from functions that JAX can trace.

    Args:
        value: `value(coef, *args)` is the penalty. Without `prox` it must be smooth.
        prox: `prox(coef, step, *args)` is the v that minimises
            `value(v, *args) + Σ (v − coef)² / (2·step)`.
        args: Numbers or arrays of them. They can be differentiated, and new ones compile nothing.
        step_per_feature: Whether `prox` takes a `step` with one number a feature, as any that
            works entry by entry does. It saves many passes on columns of unequal scales.

    >>> quartic = custom(lambda coef, alpha: alpha * (coef**4).sum(), args=(0.5,))
    >>> float(quartic([1.0, 2.0]))
    8.5
    """
    if not callable(value) or not (prox is None or callable(prox)):
        raise ValueError(f"value and prox must be functions, got {value!r} and {prox!r}")
    if not isinstance(args, tuple):
        raise ValueError(f"args must be a tuple, such as (alpha,), got {args!r}")
    arrays = [real_array("args", arg) for arg in args]
    for array in arrays:
        check_finite("args", array)
    numbers = tuple(a if isinstance(a, jax.Array) else np.array(a, float)[()] for a in arrays)
    check_flag("step_per_feature", step_per_feature)
    return Custom(value=value, proximal=prox, args=numbers, step_per_feature=bool(step_per_feature))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Custom(Penalty):
    """What `custom` returns: `factor * value(spread * coef, *args)`. It has no L1 or L2 term."""

    value: Callable[..., Array] = field(metadata={"static": True})
    proximal: Callable[..., Array] | None = field(metadata={"static": True})
    step_per_feature: bool = field(metadata={"static": True})
    args: tuple[Array, ...]
    factor: Array = 1.0
    spread: Array = 1.0

    def smooth(self, coef: Array) -> Array:
        return self._value(coef) if self.proximal is None else 0.0

    def nonsmooth(self, coef: Array) -> Array:
        return 0.0 if self.proximal is None else self._value(coef)

    @follows_inputs
    def prox(self, coef: Array, step: Array) -> Array:
        """`step` comes from `steps`. Unless the penalty is standardised, any one number will do."""
        if self.proximal is None:
            return coef
        scaled = jnp.asarray(self.spread * as_floats(coef))
        steps = jnp.broadcast_to(self.factor * step * self.spread**2, scaled.shape)
        moved = self.proximal(scaled, steps if self.step_per_feature else steps[0], *self.args)
        if jnp.shape(moved) != scaled.shape:
            raise ValueError(f"prox must return shape {scaled.shape}, got {jnp.shape(moved)}")
        return (moved / self.spread).astype(scaled.dtype)

    @follows_inputs
    def steps(self, wanted: Array) -> Array:
        return _steps(wanted, self.spread, self.proximal is not None and not self.step_per_feature)

    def scaled(self, factor: Array) -> "Custom":
        if jnp.ndim(factor):
            raise ValueError("penalty_factor needs an L1 or L2 penalty; weight your own inside it")
        return replace(self, factor=self.factor * factor)

    def standardised(self, spread: Array) -> "Custom":
        return replace(self, spread=self.spread * namespace(spread).where(spread > 0, spread, 1))

    def weights(self, n_features: int) -> tuple[Array, Array]:
        raise ValueError("this needs an L1 or L2 penalty; for another, use solve with a descent")

    def check(self, n_features: int) -> None:
        coef = jax.ShapeDtypeStruct((n_features,), jnp.result_type(float))
        if (shape := jax.eval_shape(lambda w: jnp.asarray(self._value(w)), coef).shape) != ():
            raise ValueError(f"penalty must return one number, got shape {shape}")

    @follows_inputs
    def _value(self, coef: Array) -> Array:
        return self.factor * self.value(jnp.asarray(self.spread * as_floats(coef)), *self.args)


@jax.jit(static_argnums=2)
def _steps(wanted: Array, spread: Array, all_equal: bool) -> Array:
    scaled = wanted * spread**2
    # A feature that wants no step is one that the loss ignores, but the penalty may not.
    scaled = jnp.where(scaled > 0, scaled, jnp.where(scaled.max() > 0, scaled.max(), 1))
    return (jnp.full_like(scaled, scaled.min()) if all_equal else scaled) / spread**2
