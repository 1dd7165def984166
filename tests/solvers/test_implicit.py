"""Derivatives of fits, against closed forms and against differences of untraced fits."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreg
from jaxreg import losses, penalties
from tests.data_sets import H, h, synthetic, weights_for
from tests.solvers.quick_jit import jit

TALL, WIDE = (40, 6), (12, 30)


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
    xp = jnp if isinstance(jax.tree.leaves(params)[0], jax.Array) else np
    flat = xp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(params)])
    return flat @ np.cos(np.arange(len(flat)))


def direction(given, name):
    step = np.random.default_rng(2).normal(size=np.shape(given[name]))
    return {key: step if key == name else 0.0 * np.asarray(value) for key, value in given.items()}


def difference(function, given, along, step=1e-4):
    """Fourth-order central differences."""

    def at(size):
        return function(jax.tree.map(lambda x, d: x + size * step * d, given, along))

    return (8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * step)


def assert_gradient(gradient, function, given, names=None):
    for name in names or given:
        along = direction(given, name)
        expected = difference(function, given, along)
        assert_allclose(np.vdot(gradient[name], along[name]), expected, 1e-6, 1e-8, err_msg=name)


def assert_differentiable(function, given):
    assert_gradient(jit(jax.grad(function))(given), function, given)


def gradient_and_fit(solve, given):
    return jit(jax.grad(lambda given: (score(params := solve(given)), params), has_aux=True))(given)


PENALTIES = {
    "none": lambda given: None,
    "ridge": lambda given: penalties.l2(given["alpha"] * given["factor"]),
    "elastic net": lambda g: penalties.elastic_net(g["alpha"] * g["factor"], g["ratio"]),
}


def exact_score(name, given):
    return score(fit(PENALTIES[name], given))


@functools.cache
def exact_gradient(name):
    return jit(jax.grad(functools.partial(exact_score, name)))


@pytest.mark.parametrize("shape", [TALL, WIDE])
@pytest.mark.parametrize("name", PENALTIES)
def test_gradient_of_an_exact_fit_by_every_input(name, shape):
    given = inputs(shape)
    assert_gradient(exact_gradient(name)(given), functools.partial(exact_score, name), given)


@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_gradient_of_the_lasso(shape):
    given = inputs(shape) | {"ratio": 1.0}
    lasso = functools.partial(exact_score, "elastic net")
    assert_gradient(exact_gradient("elastic net")(given), lasso, given, given.keys() - {"ratio"})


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
    gradient, start = jax.device_get(gradient_and_fit(solve, given))
    assert 0 < np.count_nonzero(start.coef) < shape[1]
    assert_gradient(
        gradient, lambda given: score(group_lasso_by_newton(given, groups, start)), given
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

    @jit
    def by_newton(given, start):
        loss, penalty = functions(given)

        def objective(point):
            return loss(design @ point, given["y"]).mean() + penalty(point[:-1])

        def step(_, at):
            return at - jnp.linalg.solve(jax.hessian(objective)(at), jax.grad(objective)(at))

        return score(jax.lax.fori_loop(0, 6, step, start))

    given = {"delta": 1.5, "alpha": 0.01, "y": y}
    gradient, start = gradient_and_fit(solve, given)
    assert_gradient(gradient, lambda given: by_newton(given, np.append(*start)), given)


def test_forward_mode_and_second_derivatives_of_ridge_equal_the_closed_form():
    X, y = synthetic(*WIDE)

    def closed_form(alpha):
        return jnp.linalg.solve(X.T @ X / len(y) + alpha * jnp.eye(X.shape[1]), X.T @ y / len(y))

    def solved(alpha):
        return jaxreg.solve(X, y, penalty=penalties.l2(alpha), fit_intercept=False).params.coef

    def derivatives(function):
        def size(alpha):
            return ((coef := function(alpha)) ** 2).sum(), coef

        return jit(jax.jacfwd(jax.grad(size, has_aux=True)))(0.3)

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
    assert_differentiable(lambda given: score(solve(given)), given)


def test_dependent_columns_keep_the_derivative_of_the_shortest_answer():
    given = inputs(TALL)
    X = given["X"]
    X[:, 4], X[:, 5] = 2 * X[:, 0] + X[:, 1], 0.7
    gradient, shortest = exact_gradient("none")(given), functools.partial(exact_score, "none")
    assert_gradient(gradient, shortest, given, ["y", "weights"])
    same_rank = np.outer(X[:, 0], np.arange(6) == 4)
    expected = difference(shortest, given, direction(given, "X") | {"X": same_rank})
    assert_allclose(np.vdot(gradient["X"], same_rank), expected, rtol=1e-6)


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

    assert_differentiable(along_path, given)


def test_extreme_units_and_a_tie_at_zero():
    units = np.array([1e-9, 1, 1e9, 1, 1, 1])
    X, y = np.tile(np.c_[H, 0 * H] * units, (5, 1)), np.tile(h, 5)
    given = {"X": X, "y": y, "weights": np.ones(40), "alpha": 0.5, "ratio": 1.0, "factor": units}
    # On orthogonal columns the lasso is a soft threshold, which the third just meets.
    expected = 0.5 * np.array([-1, 1, 0, 0, 0, 0]) * np.cos(np.arange(6))
    assert_allclose(exact_gradient("elastic net")(given)["factor"] * units**2, expected, atol=1e-9)


def test_float32_with_numpy_data_and_large_means():
    X, y = synthetic(*WIDE)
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
        lambda alpha: {"penalty": penalties.elastic_net(alpha)},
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
