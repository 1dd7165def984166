"""One target's objective and gradients, on the rows or on their moments, for compiled code."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from jaxreg import analytic
from jaxreg._arrays import Array, ratio
from jaxreg.data.moments import Moments
from jaxreg.data.rows import Rows
from jaxreg.data.threads import map_reduce
from jaxreg.losses import Loss, constant_curvature
from jaxreg.model import Batch, Params, mean_loss
from jaxreg.penalties import Custom, Penalty
from jaxreg.solvers.quadratic import Terms

STATIC = {"static": True}
PARTS = 8
"""Fixed, so that the rounding does not depend on the number of cores."""


class Point(NamedTuple):
    params: Params
    objective: Array
    gradient: Params
    """Of the mean loss, by the method that the user chose."""
    true_gradient: Params
    """Of the mean loss, by autodiff: a wrong derivation must not vouch for itself."""


_Sums: TypeAlias = tuple[Array, Params, Params | None]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Task:
    """If the rows are centred, the intercept here is that of the centred rows."""

    rows: Rows | None
    moments: Moments | None
    """If present, sums over all rows come from these."""
    loss: Loss
    penalty: Penalty
    terms: Terms
    bounded: bool = field(metadata=STATIC)
    fit_intercept: bool = field(metadata=STATIC)
    gradient: str | Callable[..., Any] = field(metadata=STATIC)
    proximal: bool = field(metadata=STATIC)

    def evaluate(self, params: Params) -> Point:
        """The objective and the gradient over all rows, from one read of them."""
        return _evaluate(self, params)

    def evaluate_in_threads(self, params: Params) -> Point:
        """The same from the host. XLA runs a loop on one core, which reads at half the speed."""

        def of_part(part: int) -> list[_Sums]:
            return [jax.block_until_ready(_sums(self, params, part, PARTS))]

        parts: list[_Sums] = map_reduce(of_part, operator.add, range(PARTS), "reading rows", PARTS)
        return _point(self, params, parts)

    @property
    def own_prox(self) -> bool:
        """Whether steps end with the user's own proximal step."""
        return self.proximal and getattr(self.penalty, "proximal", None) is not None

    @property
    def all_rows(self) -> Rows:
        assert self.rows is not None
        return self.rows

    def mean_loss(self, params: Params, batch: Batch | None) -> Array:
        """Over `batch`, or over all rows for `None`."""
        if batch is not None:
            return mean_loss(params, batch, self.loss)
        if self.moments is None:
            return self.all_rows.mean(lambda batch: self.mean_loss(params, batch))
        coef, moments = params.coef, self.moments
        spread = moments.yy[0] + coef @ (moments.xx @ coef - 2 * moments.xy[:, 0])
        # Rounding can take a perfect fit's loss below zero, but its gradient still holds.
        spread -= jax.lax.stop_gradient(jnp.minimum(spread, 0))
        return constant_curvature(self.loss) * (spread + self._mean_residual(params) ** 2) / 2

    def slope(self, params: Params, batch: Batch | None) -> Params:
        """The gradient of `mean_loss`, by the method that the user chose."""
        if self.gradient == "autodiff":
            return jax.grad(self.mean_loss)(params, batch)
        if batch is None:
            assert self.moments is not None
            offset, moments = self._mean_residual(params), self.moments
            of_coef = moments.xx @ params.coef - moments.xy[:, 0] + offset * moments.x_mean
            curvature = constant_curvature(self.loss)
            return Params(curvature * of_coef, curvature * offset)
        if self.gradient == "analytic":
            return analytic.mean_loss_gradient(params, batch, self.loss)
        return own_gradient(self.gradient, params, batch)

    def with_penalty(self, params: Params, slope: Params) -> Params:
        """The gradient that a step follows: of the loss and of what is not left to `project`."""
        coef = slope.coef
        if isinstance(self.penalty, Custom):
            followed = self.penalty.smooth if self.proximal else self.penalty
            coef = coef + jax.grad(followed)(params.coef)
        elif self.penalty.l2 is not None or not self.proximal:
            followed = Penalty(l2=self.penalty.l2) if self.proximal else self.penalty
            coef = coef + analytic.penalty_gradient(followed, params.coef)
        return Params(coef, slope.intercept if self.fit_intercept else 0 * params.intercept)

    def project(self, coef: Array, step: Array) -> Array:
        """The proximal step of the penalty and the bounds."""
        coef = self.penalty.prox(coef, step) if self.proximal else coef
        return self.terms.clip(coef) if self.bounded else coef

    def _mean_residual(self, params: Params) -> Array:
        assert self.moments is not None
        return params.intercept + self.moments.x_mean @ params.coef - self.moments.y_mean[0]


@functools.partial(jax.jit, static_argnames="n_parts")
def _sums(task: Task, params: Params, part: Array | None = None, n_parts: int = 1) -> _Sums:
    """The mean loss, its gradient by autodiff, and by any other method: or one part's share."""

    def on(batch: Batch | None) -> _Sums:
        value, true_gradient = jax.value_and_grad(task.mean_loss)(params, batch)
        chosen = None if task.gradient == "autodiff" else task.slope(params, batch)
        return value, true_gradient, chosen

    if task.moments is not None:
        return on(None)
    return task.all_rows.mean(on, 0 if part is None else part, n_parts)


@jax.jit
def _point(task: Task, params: Params, parts: list[_Sums]) -> Point:
    value, true_gradient, chosen = jax.tree.map(lambda *terms: sum(terms), *parts)
    return Point(params, value + task.penalty(params.coef), chosen or true_gradient, true_gradient)


@jax.jit
def _evaluate(task: Task, params: Params) -> Point:
    return _point(task, params, [_sums(task, params)])


def own_gradient(function: Any, params: Params, batch: Batch) -> Params:
    if batch.weights is None:
        gradient, scale = function(params, batch.X, batch.y), 1.0
    else:
        # With weights that average 1, dividing by their sum or by the row count is the same.
        scale = batch.weights.mean()
        gradient = function(params, batch.X, batch.y, sample_weight=ratio(batch.weights, scale, 1))
    shapes = [jnp.shape(part) for part in gradient] if isinstance(gradient, tuple) else None
    if shapes != [params.coef.shape, ()]:
        raise ValueError(
            f"gradient must return Params(coef, intercept) of shapes {params.coef.shape} and (), "
            f"got {shapes or type(gradient).__name__}"
        )
    return Params(*(jnp.asarray(scale * part, params.coef.dtype) for part in gradient))
