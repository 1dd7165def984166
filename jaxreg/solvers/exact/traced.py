"""The exact solver under a transform, where shapes are fixed and `vmap` may batch it."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jax.scipy.linalg import cho_solve, solve_triangular

from jaxreg._arrays import Array, PyTree, epsilon, ratio
from jaxreg.solvers.exact import active_set
from jaxreg.solvers.exact.direct import solution_of, solve_tall
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.quadratic import Quadratic, Root, Terms
from jaxreg.solvers.solution import Solution

WORTH_TWO_LOOPS = 500
"""Members of a batch."""
HARMLESS_CONDITION = {4: 1e2, 8: 1e5}
"""By the bytes of a float: up to here, the Gram matrix alone gives 5 digits, or 11."""


class _CorrectedRoot(Root):
    """A second solve takes out the damping's bias, so wide fits are as accurate as tall ones."""

    def solve(self, free: Array, ridge: Array, target: Array) -> Array:
        first = super().solve(free, ridge, target)
        return first + super().solve(free, ridge, target - self.times(first) - ridge * first)


def active_set_fits(
    problem: Problem, alphas: Array, starts: Array, tol: Array, max_iter: int
) -> active_set.Fit:
    """Fits with axes of alphas, then targets."""
    quadratic, moments = problem.quadratic(), problem.marginals()
    hessian = quadratic.hessian
    hessian = _CorrectedRoot(*hessian) if isinstance(hessian, Root) else hessian
    quadratic = Quadratic(hessian, moments.xy.T, moments.yy)
    numbers = jax.tree.map(
        lambda values: jnp.asarray(values, quadratic.xy.dtype),
        (problem.terms(), alphas, starts, tol, max_iter),
    )
    solve = _one_by_one if jax.default_backend() == "cpu" else _each_target
    return active_set.Fit(*(field.swapaxes(0, 1) for field in solve(quadratic, *numbers)))


@jax.jit
def _each_target(
    quadratic: Quadratic, terms: Terms, alphas: Array, starts: Array, tol: Array, max_iter: Array
) -> active_set.Fit:
    def of_target(target: tuple[Array, Array, Array]) -> active_set.Fit:
        xy, yy, start = target
        own = quadratic._replace(xy=xy, yy=yy)
        return active_set.solve_path(own, terms, alphas, start, tol, max_iter)

    return lax.map(of_target, (quadratic.xy, quadratic.yy, starts))


_one_by_one = custom_vmap(_each_target)


@_one_by_one.def_vmap
def _in_turn(size: int, varies: list[PyTree], *arguments: PyTree) -> tuple[PyTree, PyTree]:
    """In lockstep, every member of a batch would take the slowest one's steps, out of cache."""

    def of_member(index: Array) -> active_set.Fit:
        own = jax.tree.map(lambda leaf, own: leaf[index] if own else leaf, [*arguments], [*varies])
        return _one_by_one(*own)

    # Two loops run on two cores, but each one more has to be compiled too.
    parts = jnp.array_split(jnp.arange(size), 2 if size >= WORTH_TWO_LOOPS else 1)
    fits = jax.tree.map(
        lambda *ends: jnp.concatenate(ends), *(lax.map(of_member, p) for p in parts)
    )
    return fits, jax.tree.map(lambda _: True, fits)


def direct_fit(problem: Problem, tol: Array) -> Solution:
    """Tall least squares or ridge: from the moments if that is harmless, and else by QR."""
    moments = problem.moments()
    l2 = problem.terms().l2.astype(moments.xx.dtype)
    unit = ratio(1, jnp.sqrt(moments.variance + l2))
    scaled = (moments.xx + jnp.diag(l2)) * unit[:, None] * unit[None] + jnp.diag(unit == 0)
    lower = lax.linalg.cholesky(scaled, symmetrize_input=False)
    coef = unit[:, None] * cho_solve((lower, True), unit[:, None] * moments.xy)
    inverse = solve_triangular(lower, jnp.eye(len(lower), dtype=lower.dtype), lower=True)
    condition = (inverse**2).sum(axis=0).max() * jnp.abs(scaled).sum(axis=0).max()
    excess = 0.5 * (4 * epsilon(coef) * condition) ** 2 * moments.yy
    quick = solution_of(problem, coef, excess, tol, "direct")
    harmless = condition <= HARMLESS_CONDITION[coef.itemsize]

    def mended() -> Solution:
        careful = replace(solve_tall(problem, tol), solver=quick.solver)
        return jax.tree.map(lambda a, b: jnp.where(harmless, a, b.astype(a.dtype)), quick, careful)

    return lax.cond(_for_whole_batch(harmless), lambda: quick, mended)


@custom_vmap
def _for_whole_batch(holds: Array) -> Array:
    """A condition that differs within a batch would make `cond` run both its branches."""
    return holds


@_for_whole_batch.def_vmap
def _all_members(size: int, varies: list[bool], holds: Array) -> tuple[Array, bool]:
    return _for_whole_batch(holds.all()), False
