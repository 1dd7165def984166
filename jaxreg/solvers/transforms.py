"""Any solver under `jit`, `vmap` and `grad`: its derivative, and failures that stay their own."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxreg._arrays import Array, select, tracing
from jaxreg.data.batched import batchable_moments
from jaxreg.data.dataset import Dataset
from jaxreg.data.moments import Moments
from jaxreg.losses import Loss, as_pytree
from jaxreg.model import Params
from jaxreg.penalties import Custom, Penalty
from jaxreg.solvers import implicit
from jaxreg.solvers.descent.setup import with_pinned_functions
from jaxreg.solvers.exact.method import Exact
from jaxreg.solvers.problem import Problem, Solver
from jaxreg.solvers.solution import Solution, Status


def differentiable(solver: Solver) -> Solver:
    """`solver`, ready for whichever transforms the caller is under."""
    return _Transformed(solver) if tracing() else solver


@dataclass(frozen=True)
class _Transformed(Solver):
    solver: Any

    def solve(self, problem: Problem, init: Params | None = None) -> Solution:
        return self._run(problem, None, init)

    def solve_path(self, problem: Problem, alphas: Array) -> Solution:
        return self._run(problem, alphas, None)

    def _run(self, problem: Problem, alphas: Array | None, init: Params | None) -> Solution:
        problem = with_pinned_functions(problem)
        X, Y, weights = problem.data.block()
        options = problem.penalty, problem.bounds, as_pytree(problem.loss), alphas, init
        inputs = _Inputs(X, Y, weights, *options, problem.fit_intercept)
        # A descent compiles its own parts, and knows the user's functions by what they compute.
        return (_compiled_fit if isinstance(self.solver, Exact) else _fit)(self.solver, inputs)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Inputs:
    X: Array
    Y: Array
    weights: Array | None
    penalty: Penalty
    bounds: tuple[Array, Array] | None
    loss: Loss
    alphas: Array | None
    init: Params | None
    fit_intercept: bool = field(metadata={"static": True})

    def problem(self, known: dict[str, Moments] | None = None) -> Problem:
        data = Dataset(self.X, self.Y, self.weights, known=known or {})
        return Problem(data, self.penalty, self.bounds, self.fit_intercept, self.loss)


def _fit(solver: Solver, inputs: _Inputs) -> Solution:
    inputs, valid = _screened(inputs)
    if solver.tol is None:  # There is no optimum to differentiate, only the steps.
        return _marked(_solve(solver, inputs, {}), valid)
    still, known = lax.stop_gradient(inputs), {}
    is_exact = isinstance(solver, Exact)
    if is_exact and len(still.X) >= still.X.shape[1]:
        known["matrix"] = batchable_moments(still.X, still.Y, still.weights)
    solution = lax.stop_gradient(_solve(lax.stop_gradient(solver), still, known))
    usable = valid & (solution.status != int(Status.DIVERGED))
    params = _with_derivative(inputs, known, solution.params, usable, is_exact)
    return _marked(replace(solution, params=params), valid)


_compiled_fit = jax.jit(_fit)


def _solve(solver: Solver, inputs: _Inputs, known: dict[str, Moments]) -> Solution:
    problem = inputs.problem(known)
    if inputs.alphas is None:
        return solver.solve(problem, inputs.init)
    return solver.solve_path(problem, inputs.alphas)


@jax.jit
def _screened(inputs: _Inputs) -> tuple[_Inputs, Array]:
    """Harmless values in place of those that would be refused, and which fits had none such.

    A NaN left in would keep a whole batch looping, and get into the gradients of shared inputs.
    """
    inputs = jax.tree.map(lambda leaf: _in_precision(leaf, inputs.X.dtype), inputs)
    # The barrier stops the compiler from working through a constant X in its slow interpreter.
    inputs = lax.optimization_barrier(inputs)
    rules = {
        "X": jnp.isfinite,
        "weights": lambda weights: _is_size(weights) & (weights.sum() > 0),
        "penalty": jnp.isfinite if isinstance(inputs.penalty, Custom) else _is_size,
        "loss": lambda number: ~jnp.isnan(number),
        "init": jnp.isfinite,
    }
    valid = jnp.isfinite(inputs.Y).all(axis=0)
    harmless: dict[str, Any] = {"Y": jnp.where(valid[None], inputs.Y, 1)}
    for name, rule in rules.items():
        leaves, structure = jax.tree.flatten(getattr(inputs, name))
        for index, leaf in enumerate(leaves):
            valid &= (is_fine := rule(leaf).all())
            leaves[index] = jnp.where(is_fine, leaf, jnp.ones_like(leaf))
        harmless[name] = jax.tree.unflatten(structure, leaves)
    if inputs.bounds is not None:
        lower, upper = inputs.bounds
        valid &= (has_room := jnp.all((lower <= upper) & (lower < jnp.inf) & (upper > -jnp.inf)))
        harmless["bounds"] = select(has_room, (lower, upper), (0, 0))
    if inputs.alphas is not None:
        valid = _is_size(inputs.alphas)[:, None] & valid[None]
        harmless["alphas"] = jnp.where(_is_size(inputs.alphas), inputs.alphas, 1)
    return replace(inputs, **harmless), valid


def _is_size(values: Array) -> Array:
    return jnp.isfinite(values) & (values >= 0)


def _in_precision(leaf: Array, dtype: Any) -> Array:
    return leaf.astype(dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf


def _marked(solution: Solution, valid: Array) -> Solution:
    coef, intercept = solution.params
    return replace(
        solution,
        params=Params(
            jnp.where(valid[..., None], coef, jnp.nan), jnp.where(valid, intercept, jnp.nan)
        ),
        status=jnp.where(valid, solution.status, int(Status.INVALID)),
        gap=None if solution.gap is None else jnp.where(valid, solution.gap, jnp.nan),
    )


@jax.jit(static_argnames="is_exact")
def _with_derivative(
    inputs: _Inputs, known: dict[str, Moments], found: Params, usable: Array, is_exact: bool
) -> Params:
    """Where nothing is differentiated, the compiler drops all the work here."""
    problem = inputs.problem(known)
    start = Params(
        jnp.where(usable[..., None], found.coef, 0), jnp.where(usable, found.intercept, 0)
    )
    if is_exact and not jax.tree.leaves((inputs.penalty, inputs.bounds, inputs.alphas)):
        moving = implicit.shortest_least_squares(problem)
    elif inputs.alphas is not None:
        moving = implicit.optimum(problem, inputs.alphas, start, polish=not is_exact)
    else:
        start, one = jax.tree.map(lambda leaf: leaf[None], start), jnp.ones(1, inputs.X.dtype)
        moving = implicit.optimum(problem, one, start, polish=not is_exact)
        moving = jax.tree.map(lambda leaf: leaf[0], moving)
    return Params(
        _moving_as(found.coef, jnp.where(usable[..., None], moving.coef, 0)),
        _moving_as(found.intercept, jnp.where(usable, moving.intercept, 0)),
    )


@jax.custom_jvp
def _moving_as(value: Array, stand_in: Array) -> Array:
    """`value`, with the derivatives of `stand_in`."""
    return value


_moving_as.defjvp(lambda primals, tangents: (_moving_as(*primals), tangents[1]))
