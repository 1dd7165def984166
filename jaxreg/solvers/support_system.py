"""The linear system behind an implicit derivative, solved on the support alone.

With H the Hessian of the smooth part, and P the Jacobian of the proximal step, the matrix is
J = I − P + P·H, in units that make every step 1. For L1 terms and bounds, P picks out the support.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve

from jaxreg._arrays import Array, epsilon, ratio, select

Linear: TypeAlias = Callable[[Array], Array]


class SupportSystem(NamedTuple):
    hessian: Linear
    passed: Linear
    """P, which is symmetric, with eigenvalues from 0 to 1."""
    unit: Array
    design: Array
    curvature: Array
    """Before `unit` scales it, H is about designᵀ·diag(curvature)·design + diag(ridge)."""
    ridge: Array
    probes: Array

    def solve(self, target: Array) -> Array:
        """The x with J·x = target."""
        held = self.held(target)
        return held + self._on_support(target + held - self.hessian(held))

    def solve_transposed(self, target: Array) -> Array:
        free = self._on_support(target)
        return free + self.held(free + target - self.hessian(free))

    def held(self, vector: Array) -> Array:
        return vector - self.passed(vector)

    def _on_support(self, target: Array) -> Array:
        """P·S⁻¹·P·target, where S = J·P is symmetric, and zero off the support."""

        def times(vector: Array) -> Array:
            free = self.passed(vector)
            return self.held(free) + self.passed(self.hessian(free))

        free = self.passed(target)
        most = 100 + 10 * min(self.design.shape)
        return self.passed(conjugate_gradients(times, self._rough_inverse(), free, most))

    def _rough_inverse(self) -> Linear:
        """S⁻¹ as if P were diagonal, factorised in the smaller of rows and features."""
        once = jax.vmap(self.passed)(self.probes)
        twice = jax.vmap(self.passed)(once)
        share = ratio(typical(twice), typical(once))
        free = share > 0
        # The damping keeps dependent columns factorisable. The iterations then take it back out.
        damping = epsilon(share) ** 0.5 * (self.curvature @ self.design**2)
        ridge = self.ridge + ratio(typical(once - twice), typical(twice)) / self.unit**2 + damping
        factorise = _in_features if len(self.design) >= len(share) else _in_rows
        solve = factorise(self.design, self.curvature, free, ridge)
        scale = ratio(1, share * self.unit)
        return lambda vector: scale * solve(scale * vector)


def typical(products: Array) -> Array:
    """From a matrix's products with random signs, its rows' norms. A diagonal is found exactly."""
    return jnp.sqrt((products**2).mean(axis=0))


def _in_features(design: Array, curvature: Array, free: Array, ridge: Array) -> Linear:
    matrix = jnp.where(free[:, None] & free[None], (design.T * curvature[None]) @ design, 0)
    return _factorised(matrix + jnp.diag(jnp.where(free & (ridge > 0), ridge, 1)))


def _in_rows(design: Array, curvature: Array, free: Array, ridge: Array) -> Linear:
    """Woodbury's identity."""
    inverse, root = free * ratio(1, ridge), jnp.sqrt(curvature)
    kernel = (design * inverse[None]) @ design.T * root[:, None] * root[None]
    solve = _factorised(kernel + jnp.eye(len(kernel), dtype=kernel.dtype))
    return lambda v: inverse * (v - (root * solve(root * (design @ (inverse * v)))) @ design)


def _factorised(matrix: Array) -> Linear:
    lower = lax.linalg.cholesky(matrix, symmetrize_input=False)
    return lambda vector: cho_solve((lower, True), vector)


class _Iterate(NamedTuple):
    x: Array
    residual: Array
    direction: Array
    size: Array
    best: tuple[Array, Array]
    count: Array


def conjugate_gradients(times: Linear, rough_inverse: Linear, target: Array, most: int) -> Array:
    """Unlike JAX's, this measures residuals free of the features' units, and returns its best."""
    scale = jnp.abs(target).max()
    target = ratio(target, scale)
    direction = rough_inverse(target)
    start, zeros = target @ direction, jnp.zeros_like(target)

    def unfinished(state: _Iterate) -> Array:
        # Any lower, and it would chase the rounding that dependent columns leave.
        return (state.size > epsilon(target) ** 1.4 * start) & (state.count < most)

    def iterate(state: _Iterate) -> _Iterate:
        product = times(state.direction)
        length = state.size / (state.direction @ product)
        x, residual = state.x + length * state.direction, state.residual - length * product
        rough = rough_inverse(residual)
        size = residual @ rough
        best = select((size < state.best[1]) | (state.count == 0), (x, size), state.best)
        direction = rough + size / state.size * state.direction
        return _Iterate(x, residual, direction, size, best, state.count + 1)

    first = _Iterate(zeros, target, direction, start, (direction, start), jnp.zeros((), int))
    return scale * lax.while_loop(unfinished, iterate, first).best[0]
