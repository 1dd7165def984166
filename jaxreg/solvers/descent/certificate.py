"""How far an iterate is from the optimum, over the objective of the best constant."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxreg._arrays import Array, epsilon, namespace, ratio
from jaxreg.data.padded_rows import padded_targets
from jaxreg.losses import Loss, constant_curvature
from jaxreg.model import Params, row_losses
from jaxreg.solvers.descent import setup
from jaxreg.solvers.descent.task import Point, Task
from jaxreg.solvers.exact.method import Exact
from jaxreg.solvers.problem import Problem


class Baseline(NamedTuple):
    """The best constant model, whose loss is the unit of the gap."""

    intercept: Array
    loss: Array
    curvature: Array
    """That of the parabola with this model's loss and slopes: exact for a squared loss."""

    @classmethod
    def of(cls, problem: Problem) -> "Baseline":
        if (curvature := constant_curvature(problem.loss)) is not None:
            moments = problem.marginals()
            return cls(moments.y_mean[0], curvature * moments.yy[0] / 2, curvature)
        return _search_baseline(problem.loss, *padded_targets(problem.data), problem.fit_intercept)


@jax.jit(static_argnums=3)
def _search_baseline(loss: Loss, y: Array, weights: Array | None, fit_intercept: bool) -> Baseline:
    def mean(values: Array) -> Array:
        return jnp.average(values, weights=weights)

    def slopes(intercept: Array) -> Array:
        return jax.grad(lambda prediction: loss(prediction, y).sum())(jnp.full_like(y, intercept))

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        below = mean(slopes(middle)) < 0
        return jnp.where(below, middle, ends[0]), jnp.where(below, ends[1], middle)

    intercept = jnp.zeros((), y.dtype)
    if fit_intercept:
        # A loss with a link, such as the logistic, can have its best constant outside y's range.
        counted = None if weights is None else weights > 0
        low, high = y.min(where=counted, initial=jnp.inf), y.max(where=counted, initial=-jnp.inf)
        low = jnp.where(mean(slopes(low)) <= 0, low, jnp.minimum(low, 0) - 50)
        high = jnp.where(mean(slopes(high)) >= 0, high, jnp.maximum(high, 0) + 50)
        intercept = lax.fori_loop(0, 40, halve, (low, high))[0]
    height = jnp.abs(mean(row_losses(loss, jnp.full_like(y, intercept), y)))
    curvature = ratio(mean(slopes(intercept) ** 2), 2 * height)
    return Baseline(intercept, height, jnp.where(curvature > 0, curvature, 1))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BoundedGap:
    """For a squared loss: the objective's excess over a point whose own gap is certified.

    A duality gap at a noisy iterate can be thousands of times its true error. This is tight.
    The reference point only measures the iterates, and never moves them.
    """

    reference_objective: Array
    reference_gap: Array

    @classmethod
    def of(cls, problem: Problem, tol: Array, value: Callable[[Params], Array]) -> "BoundedGap":
        """`value` is the objective as the descent computes it."""
        strict = namespace().maximum(tol / 1000, 16 * epsilon(problem.data.Y))
        exact = Exact(tol=strict).solve(problem).only_target()
        return cls(value(exact.params), exact.gap)

    def __call__(self, task: Task, point: Point, unit: Array) -> Array:
        excess = jnp.maximum(point.objective - self.reference_objective, 0)
        return ratio(excess, unit) + self.reference_gap


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class EstimatedGap:
    """For any other loss or penalty: the drop of a Newton step on the baseline's parabola.

    For a squared loss, a convex penalty and independent columns, this is an upper bound too.
    """

    inverse: Array
    """Of that parabola's Hessian, or of its diagonal for wide data."""
    steps: Array
    """For each coefficient's own proximal step."""
    x_mean: Array
    curvature: Array

    @classmethod
    def of(cls, problem: Problem, centre: Array | None, curvature: Array) -> "EstimatedGap":
        xp, x_mean = namespace(), setup.mean_left(problem, centre)
        l2 = setup.penalty_curvature(problem)
        if not setup.has_small_moments(problem):
            inverse = ratio(1, curvature * problem.marginals().variance + l2)
            return cls(inverse, problem.penalty.steps(inverse), x_mean, curvature)
        hessian = curvature * problem.moments().xx + xp.diag(l2)
        unit = ratio(1, xp.sqrt(xp.maximum(hessian.diagonal(), 0)))
        units = unit[:, None] * unit[None]
        cutoff = 8 * len(unit) * epsilon(hessian)
        inverse = xp.linalg.pinv(hessian * units, rtol=cutoff, hermitian=True) * units
        return cls(inverse, problem.penalty.steps(inverse.diagonal()), x_mean, curvature)

    def __call__(self, task: Task, point: Point, unit: Array) -> Array:
        coef, terms, penalty, step = point.params.coef, task.terms, task.penalty, self.steps
        of_intercept = task.fit_intercept * point.true_gradient.intercept
        pull = (
            self.x_mean * of_intercept - point.true_gradient.coef - jax.grad(penalty.smooth)(coef)
        )
        # What the penalty and the bounds hold back after each coefficient's own best step.
        landed = terms.clip(penalty.prox(coef + step * pull, step))
        held = pull + ratio(coef - landed, step)
        if getattr(penalty, "proximal", None) is None:
            held = terms.resistance(landed, held)
            released = terms.l1 @ (jnp.abs(coef) - jnp.abs(landed))
        else:
            released = penalty.nonsmooth(coef) - penalty.nonsmooth(landed)
        rest = pull - held
        drop = rest @ (self.inverse @ rest if self.inverse.ndim == 2 else self.inverse * rest) / 2
        drop += jnp.maximum(released - held @ (coef - landed), 0)
        return ratio(jnp.maximum(drop, 0) + of_intercept**2 / (2 * self.curvature), unit)
