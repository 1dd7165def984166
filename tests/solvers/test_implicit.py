"""Derivatives of fits, against closed forms and against differences of untraced fits."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose

import jaxreg
from jaxreg import losses, penalties
from tests.data_sets import H, h, synthetic, weights_for

TALL, WIDE = (40, 6), (12, 30)

# These programs run once, on little data, so optimising them would be most of the tests' time.
jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        yield


def inputs(shape):
    X, y = synthetic(*shape)
    factor = np.random.default_rng(1).uniform(0.5, 1.5, shape[1])
    weights = weights_for(y)
    return {"X": X, "y": y, "weights": weights, "alpha": 0.3, "ratio": 0.6, "factor": factor}


def fit(penalty, given, **options):
    return jaxreg.solve(
        given["X"], given["y"], penalty=penalty(given), sample_weight=given["weights"], **options
    ).params


def score(params):
    flat = ravel_pytree(params)[0]
    return flat @ np.cos(np.arange(len(flat)))


def direction(given, name):
    step = np.random.default_rng(2).normal(size=np.shape(given[name]))
    return {key: step if key == name else 0.0 * np.asarray(value) for key, value in given.items()}


def difference(function, given, along, step=1e-4):
    """Fourth-order central differences."""

    def at(size):
        return function(jax.tree.map(lambda x, d: x + size * step * d, given, along))

    return (8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * step)


def assert_gradient(function, given, reference=None, step=1e-4):
    gradient = jit(jax.grad(function))(given)
    for name in given:
        along = direction(given, name)
        expected = difference(reference or function, given, along, step)
        assert_allclose(np.vdot(gradient[name], along[name]), expected, 1e-6, 1e-8, err_msg=name)


PENALTIES = {
    "none": lambda given: None,
    "ridge": lambda given: penalties.l2(given["alpha"] * given["factor"]),
    "lasso": lambda given: penalties.l1(given["alpha"] * given["factor"]),
    "elastic net": lambda g: penalties.elastic_net(g["alpha"] * g["factor"], g["ratio"]),
}


@pytest.mark.parametrize("shape", [TALL, WIDE])
@pytest.mark.parametrize("name", PENALTIES)
def test_gradient_of_an_exact_fit_by_every_input(name, shape):
    assert_gradient(lambda given: score(fit(PENALTIES[name], given)), inputs(shape))


def group_lasso_by_newton(given, groups, start):
    """The optimum on the support of `start`, to full precision, in NumPy alone."""
    design = np.column_stack([given["X"], np.ones(len(given["y"]))])
    weighted = design.T * given["weights"] / given["weights"].sum()
    point, free = np.append(*start), np.append(start.coef != 0, True)
    for _ in range(8):
        slope, hessian = weighted @ (design @ point - given["y"]), weighted @ design
        for group in set(groups[free[:-1]]):
            members = np.flatnonzero(groups == group)
            unit = point[members] / (size := np.linalg.norm(point[members]))
            slope[members] += given["alpha"] * unit
            bend = np.eye(len(members)) - np.outer(unit, unit)
            hessian[np.ix_(members, members)] += given["alpha"] * bend / size
        point[free] -= np.linalg.solve(hessian[np.ix_(free, free)], slope[free])
    return point


@pytest.mark.parametrize("shape", [(40, 12), WIDE])
def test_gradient_of_the_group_lasso_at_the_default_tol(shape):
    given = {key: inputs(shape)[key] for key in ("X", "y", "weights", "alpha")}
    groups = np.arange(shape[1]) // 3
    solve = functools.partial(fit, lambda given: penalties.group_lasso(given["alpha"], groups))
    start = solve(given)
    assert 0 < np.count_nonzero(start.coef) < shape[1]
    assert_gradient(
        lambda given: score(solve(given)),
        given,
        lambda given: score(group_lasso_by_newton(given, groups, start)),
    )


def test_a_descent_has_the_derivative_of_the_optimum_whatever_its_tol():
    given, lasso = inputs(TALL), PENALTIES["lasso"]
    assert_gradient(
        lambda given: score(fit(lasso, given, solver=jaxreg.MBGD(batch_size=8))),
        given,
        lambda given: score(fit(lasso, given)),
    )


def test_own_loss_and_penalty_that_close_over_what_is_differentiated():
    X, y = synthetic(*TALL)
    design = np.column_stack([X, np.ones(len(y))])

    def functions(given):
        def loss(prediction, y):
            return jnp.sqrt(given["delta"] ** 2 + (prediction - y) ** 2)

        return loss, lambda coef: given["alpha"] * (jnp.diff(coef) ** 2).sum()

    def solve(given):
        loss, penalty = functions(given)
        return jaxreg.solve(X, given["y"], loss=loss, penalty=penalty).params

    @jax.jit
    def by_newton(given):
        loss, penalty = functions(given)

        def objective(point):
            return loss(design @ point, given["y"]).mean() + penalty(point[:-1])

        def step(_, at):
            return at - jnp.linalg.solve(jax.hessian(objective)(at), jax.grad(objective)(at))

        return score(jax.lax.fori_loop(0, 6, step, start))

    given = {"delta": 1.5, "alpha": 0.01, "y": y}
    start = np.append(*solve(given))
    assert_gradient(lambda given: score(solve(given)), given, by_newton)


def test_forward_mode_and_second_derivatives_of_ridge_equal_the_closed_form():
    X, y = synthetic(*WIDE)

    def closed_form(alpha):
        return jnp.linalg.solve(X.T @ X / len(y) + alpha * jnp.eye(X.shape[1]), X.T @ y / len(y))

    def solved(alpha):
        return jaxreg.solve(X, y, penalty=penalties.l2(alpha), fit_intercept=False).params.coef

    def derivatives(function):
        second = jax.hessian(lambda alpha: (function(alpha) ** 2).sum())
        return jit(lambda alpha: (jax.jacfwd(function)(alpha), second(alpha)))(0.3)

    for ours, expected in zip(derivatives(solved), derivatives(closed_form), strict=True):
        assert_allclose(ours, expected, rtol=1e-8)


def test_bounds_and_several_targets():
    X, y = synthetic(*TALL)
    given = {"X": X, "y": np.c_[y, -y], "lower": np.full(6, -1.0), "upper": 1.2, "alpha": 0.1}

    def solve(given):
        options = {
            "penalty": penalties.l1(given["alpha"]),
            "bounds": (given["lower"], given["upper"]),
        }
        return jaxreg.solve(given["X"], given["y"], **options).params

    assert {-1.0, 0.0, 1.2} <= set(solve(given).coef.ravel())
    assert_gradient(lambda given: score(solve(given)), given)


def test_dependent_columns_keep_the_derivative_of_the_shortest_answer():
    X, y = synthetic(*TALL)

    def solve(given):
        columns = [X, given["share"] * X[:, :1] + X[:, 1:2], np.full((len(y), 1), 0.7)]
        params = jaxreg.solve(
            jnp.hstack(columns), given["y"], sample_weight=given["weights"]
        ).params
        return score(params)

    assert_gradient(solve, {"share": 2.0, "y": y, "weights": weights_for(y)})


def test_path_with_its_own_grid_zero_weights_and_an_unpenalised_feature():
    given = inputs(TALL)
    kept = np.arange(len(given["y"])) % 4 > 0
    del given["alpha"]

    def along_path(given):
        found = jaxreg.path(
            given["X"],
            given["y"],
            given["ratio"],
            alphas=5,
            sample_weight=kept * given["weights"],
            penalty_factor=given["factor"] * (np.arange(6) > 0),
        )
        return score(found[:3])

    assert_gradient(along_path, given)


def test_extreme_units_and_a_tie_at_zero():
    units = np.array([1e-9, 1, 1e9])

    def coef(alpha):
        return jaxreg.solve(H * units, h, penalty=penalties.l1(alpha * units)).params.coef * units

    # On orthogonal columns the lasso is a soft threshold, which the third just meets.
    assert_allclose(jit(jax.jacrev(coef))(0.5), [-1, 1, 0], atol=1e-9)


@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_float32_with_numpy_data_and_large_means(shape):
    X, y = synthetic(*shape)
    X, y = ((values + 1000).astype(np.float32) for values in (X, y))

    def size(alpha, X=X, y=y):
        solution = jaxreg.solve(X, y, penalty=penalties.l1(alpha))
        return (solution.params.coef**2).sum(), solution.converged

    expected = difference(lambda alpha: size(alpha, X.astype(float))[0], 0.3, 1.0)
    with jax.enable_x64(False):
        gradient, converged = jit(jax.grad(size, has_aux=True))(0.3)
    assert converged
    assert gradient.dtype == np.float32
    assert_allclose(gradient, expected, rtol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        lambda alpha: {"penalty": penalties.l1(alpha)},
        lambda alpha: {"penalty": penalties.l2(alpha)},
        lambda alpha: {},
        lambda alpha: {
            "penalty": penalties.group_lasso(alpha, np.arange(701) // 7),
            "loss": losses.huber(),
        },
    ],
)
def test_wide_data_never_forms_a_matrix_of_features(options):
    X, y = synthetic(10, 701)
    gradient = jax.grad(lambda a, y: score(jaxreg.solve(X, y, **options(a)).params), (0, 1))
    program = str(jax.make_jaxpr(gradient)(0.3, y))
    assert "[10,701]" in program
    assert not any(f"{size},{size}]" in program for size in (701, 702, 711))
