"""Losses: functions of (prediction, y) that give one value a row.

>>> float(huber(1.0)(3.0, 0.0))
2.5
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import jax

from jaxreg._arrays import Array, as_floats, namespace
from jaxreg._checks import check_range

__all__ = ["Huber", "Loss", "half_squared_error", "huber", "log_cosh", "squared_error"]

Loss: TypeAlias = Callable[[Array, Array], Array]


def squared_error(prediction: Array, y: Array) -> Array:
    """r², where r = prediction − y."""
    return _residual(prediction, y) ** 2


def half_squared_error(prediction: Array, y: Array) -> Array:
    """½r², the default loss."""
    return 0.5 * squared_error(prediction, y)


def log_cosh(prediction: Array, y: Array) -> Array:
    """log cosh r: about ½r² for small residuals, and |r| − log 2 for large ones."""
    residual = _residual(prediction, y)
    xp = namespace(residual)
    size = xp.abs(residual)
    # Each form is accurate on its own side of 1. The inner `where` keeps sinh from overflowing.
    near = xp.log1p(2 * xp.sinh(xp.where(size < 1, residual, 0) / 2) ** 2)
    far = size + xp.log1p(xp.exp(-2 * size)) - math.log(2)
    return xp.where(size < 1, near, far)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Huber:
    """What `huber` returns. It is a pytree, so a new `delta` compiles nothing."""

    delta: Array

    def __call__(self, prediction: Array, y: Array) -> Array:
        residual = _residual(prediction, y)
        xp = namespace(residual, self.delta)
        size = xp.abs(residual)
        return xp.where(size <= self.delta, 0.5 * residual**2, self.delta * (size - self.delta / 2))


def huber(delta: Array = 1.0) -> Huber:
    """½r² where |r| ≤ delta, and delta·(|r| − ½delta) beyond."""
    return Huber(check_range("delta", delta, positive=True))


def as_pytree(loss: Loss) -> Loss:
    """`loss` in a form that can be an argument of a jitted function."""
    if not callable(loss):
        raise ValueError(f"loss must be a function of (prediction, y), got {loss!r}")
    if loss is huber:
        raise ValueError("loss=huber needs its threshold: pass huber(delta)")
    return jax.tree_util.Partial(loss) if jax.tree_util.all_leaves([loss]) else loss


def unwrap(loss: Loss) -> Loss:
    """The inverse of `as_pytree`."""
    if isinstance(loss, jax.tree_util.Partial) and not (loss.args or loss.keywords):
        return loss.func
    return loss


def constant_curvature(loss: Loss) -> float | None:
    """The second derivative of a squared loss, and `None` for any other."""
    function = unwrap(loss)
    return 1.0 if function is half_squared_error else 2.0 if function is squared_error else None


def _residual(prediction: Array, y: Array) -> Array:
    prediction, y = as_floats(prediction), as_floats(y)
    if {prediction.ndim, y.ndim} == {1, 2}:
        raise ValueError(
            f"prediction and y must have the same shape, got {prediction.shape} and {y.shape}"
        )
    return prediction - y
