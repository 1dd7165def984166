"""The squared loss as a quadratic in the coefficients, and how far a point is from its optimum."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import cho_solve

from jaxreg._arrays import Array, epsilon, namespace, ratio, repeat


class Gram(NamedTuple):
    """A Hessian held as a features × features matrix."""

    matrix: Array

    def diagonal(self) -> Array:
        return namespace(self.matrix).maximum(self.matrix.diagonal(), 0)

    def times(self, vectors: Array) -> Array:
        return vectors @ self.matrix

    def steps_a_solve(self) -> int:
        """About how many products take as long as `solve`, which has a fixed cost too."""
        return max(24, len(self.matrix) // 12)

    def solve(self, free: Array, ridge: Array, target: Array) -> Array:
        """Solve (H + diag(ridge))·x = target on the `free` coordinates, with zeros elsewhere."""
        damping = rounding_of(self.diagonal())
        matrix = jnp.where(free[:, None] & free[None], self.matrix, 0)
        matrix += jnp.diag(jnp.where(free, ridge + damping, 1))
        return _solve_positive(matrix, jnp.where(free, target, 0))


class Root(NamedTuple):
    """A Hessian AᵀA held as A, for fewer rows than features. It is solved in rows × rows."""

    rows: Array

    def diagonal(self) -> Array:
        return (self.rows**2).sum(axis=0)

    def times(self, vectors: Array) -> Array:
        return (vectors @ self.rows.T) @ self.rows

    def steps_a_solve(self) -> int:
        return max(6, len(self.rows) // 12)

    def solve(self, free: Array, ridge: Array, target: Array) -> Array:
        xp = namespace(target)
        # Woodbury's identity divides by the diagonal, so it takes more damping than a Gram matrix.
        inverse = free * ratio(1, xp.maximum(ridge, epsilon(target) ** 0.5 * self.diagonal()))
        scaled = self.rows * xp.sqrt(inverse)[None]
        kernel = scaled @ scaled.T + xp.eye(len(scaled), dtype=scaled.dtype)
        dual = _solve_positive(kernel, self.rows @ (inverse * target))
        return inverse * (target - dual @ self.rows)


class Hessian(Protocol):
    """What the active-set kernel asks of a Hessian. `Gram` documents the methods."""

    def diagonal(self) -> Array: ...
    def times(self, vectors: Array) -> Array: ...
    def steps_a_solve(self) -> int: ...
    def solve(self, free: Array, ridge: Array, target: Array) -> Array: ...


class Quadratic(NamedTuple):
    """½·yy − xy·w + ½·wᵀHw."""

    hessian: Hessian
    xy: Array
    yy: Array

    def residual(self, coef: Array) -> "Residual":
        correlation = self.xy - self.hessian.times(coef)
        return Residual(correlation, self.yy - (coef * (self.xy + correlation)).sum(axis=-1))

    def usable(self, start: Array, terms: "Terms") -> Array:
        """A warm start within the bounds, and at rest where a feature or the target is constant."""
        varies = (self.hessian.diagonal() > 0) & (self.yy > 0)
        return terms.clip(namespace(start, varies).where(varies, start, 0))


class Residual(NamedTuple):
    """The residual's mean product with each feature, and with itself."""

    correlation: Array
    mean_square: Array


class Terms(NamedTuple):
    """The penalty's weights and the bounds, with one entry for every feature."""

    l1: Array
    l2: Array
    lower: Array
    upper: Array

    def scaled(self, alpha: Array) -> "Terms":
        return self._replace(l1=alpha * self.l1, l2=alpha * self.l2)

    @property
    def is_bounded(self) -> bool:
        """On the host only."""
        return bool(np.count_nonzero(np.isfinite([self.lower, self.upper])))

    def clip(self, coef: Array) -> Array:
        xp = namespace(coef, self.lower)
        return xp.minimum(xp.maximum(coef, self.lower), self.upper)

    def resistance(self, coef: Array, pull: Array) -> Array:
        """As much of `pull` as the L1 term and the bounds hold back. At the optimum, all of it."""
        xp = namespace(coef, pull)
        least = xp.where(coef <= self.lower, -xp.inf, xp.where(coef > 0, self.l1, -self.l1))
        most = xp.where(coef >= self.upper, xp.inf, xp.where(coef < 0, -self.l1, self.l1))
        return xp.minimum(xp.maximum(pull, least), most)


def duality_gap(coef: Array, residual: Residual, terms: Terms, spread: Array, yy: Array) -> Array:
    """The duality gap from the rescaled residual, over the objective at zero.

    A correlation within a few roundings of its optimal value counts as optimal. Otherwise a
    feature with no L1 weight would force the residual's scale to zero.
    """
    xp, eps = namespace(coef), epsilon(coef)
    size = xp.abs(coef)
    pull = residual.correlation - terms.l2 * coef
    held, sizes = terms.resistance(coef, pull), spread * size
    of_all = sizes.sum(axis=-1, keepdims=True) + yy**0.5
    settled = xp.abs(pull - held) <= 8 * eps * (spread * of_all + terms.l2 * size)
    doubt = doubt_of(coef, spread * spread)
    if xp is np and yy > 0 and settled.all():
        return doubt / yy
    pull = xp.where(settled, held, pull)

    # The residual shrinks until no correlation passes its L1 weight towards an open side.
    limit, strength = xp.where(pull > 0, terms.upper, terms.lower), xp.abs(pull)
    unlimited = xp.isinf(limit)
    excessive = unlimited & (strength > terms.l1)
    scale = ratio(terms.l1, excessive * strength, 1.0).min(axis=-1)
    pull = scale[..., None] * pull
    best = xp.where(unlimited | (xp.abs(pull) <= terms.l1), terms.clip(0), limit)
    of_penalty = (terms.l1 * (size - xp.abs(best)) - pull * (coef - best)).sum(axis=-1)

    mean_square = xp.maximum(residual.mean_square, 0) + (terms.l2 * size * size).sum(axis=-1)
    gap = (1 - scale) ** 2 * mean_square + 2 * xp.maximum(of_penalty, 0) + doubt
    return ratio(gap, xp.where(yy > 0, yy, mean_square))


def lasso_gap(coefs: Array, quadratic: Quadratic, l1: Array, l2: Array, variance: Array) -> Array:
    """`duality_gap` of each row in a quarter of the calls, for positive `l1` and no bounds."""
    pulls = quadratic.xy - quadratic.hessian.times(coefs) - l2 * coefs
    scale = 1 / (abs(pulls) / l1).max(axis=1, initial=1)
    along = np.vecdot(pulls, coefs)
    of_penalty = abs(np.vecdot(abs(coefs), l1) - scale * along)
    of_loss = (1 - scale) ** 2 * abs(quadratic.yy - coefs.dot(quadratic.xy) - along)
    return (of_loss + 2 * of_penalty + doubt_of(coefs, variance)) / quadratic.yy


def doubt_of(coef: Array, variance: Array) -> Array:
    """Large coefficients that cancel make the mean square itself this uncertain."""
    return 2 * epsilon(coef) * namespace(coef).vecdot(coef * variance, coef)


def largest_eigenvalue(times: Callable[[Array], Array], like: Array, steps: int = 12) -> Array:
    """Power iteration for a positive semi-definite matrix. It approaches from below."""

    xp = namespace(like)

    def iterate(_: Array, vector: Array) -> Array:
        return times(ratio(vector, xp.linalg.norm(vector)))

    # Any start will do that no regular pattern of columns is orthogonal to.
    start = 0.5 + xp.sin(xp.arange(1, len(like) + 1, dtype=like.dtype) ** 2)
    return xp.linalg.norm(repeat(steps, iterate, start))


def rounding_of(diagonal: Array, margin: float = 16) -> Array:
    """A Gram matrix's own rounding. Added to its diagonal, it lets dependent columns factorise."""
    return margin * len(diagonal) ** 0.5 * epsilon(diagonal) * diagonal


def _solve_positive(matrix: Array, target: Array) -> Array:
    if isinstance(matrix, np.ndarray):
        return np.linalg.solve(matrix, target)
    return cho_solve((lax.linalg.cholesky(matrix, symmetrize_input=False), True), target)
