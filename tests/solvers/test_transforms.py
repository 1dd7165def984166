"""A batch of fits equals the loop, and a member that fails does so alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from jaxreg import Status, penalties
from jaxreg.data import batched
from jaxreg.data.moments import Moments
from tests.data_sets import H, h, synthetic
from tests.solvers.quick_jit import jit

X, y = synthetic(40, 6)
rng = np.random.default_rng(0)
WEIGHTS = rng.poisson(1.0, (9, 40)).astype(float)
TARGETS = y + rng.normal(size=(3, 40))


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        yield


def flat(solution):
    return jnp.append(*solution.params)


def lasso(X=X, y=y, alpha=0.1, **options):
    return jaxreg.solve(X, y, penalty=penalties.l1(alpha), **options)


SGD = {"learning_rate": 0.01, "max_iter": 3, "tol": None}
BATCHES = {
    "alphas": (lambda alpha: flat(lasso(alpha=alpha)), np.append(0, np.geomspace(1e-3, 100, 500))),
    "targets": (lambda y: flat(lasso(y=y)), TARGETS),
    "weights": (lambda weights: flat(lasso(sample_weight=weights)), WEIGHTS),
    "seeds": (lambda seed: flat(lasso(solver=jaxreg.SGD(**SGD, seed=seed))), np.arange(3)),
    "wide paths": (
        lambda weights: jaxreg.path(X[:5], y[:5], alphas=4, eps=0.05, sample_weight=weights).coefs,
        1 + WEIGHTS[:3, :5],
    ),
}


@pytest.mark.parametrize("name", BATCHES)
def test_vmap_equals_the_loop(name):
    function, batch = BATCHES[name]
    assert_allclose(jit(jax.vmap(function))(batch), list(map(function, batch)), atol=1e-9)


def test_shared_moments_survive_wild_rows_constant_columns_and_blocks(monkeypatch):
    monkeypatch.setattr(batched, "PRODUCTS_AT_ONCE", 300)
    rows, Y, weights = X + 1e6, TARGETS.T.copy(), WEIGHTS.copy()
    rows[:25, 0], weights[0, :25] = 1e12, 0
    rows[:, 1], weights[1, 5:] = np.where(np.arange(40) < 5, 0.7, 0.1), 0
    found = jit(jax.vmap(lambda w: batched.batchable_moments(rows, Y, w)))(weights)
    for index, member in enumerate(weights):
        for ours, expected in zip(found, Moments.of(rows, Y, member), strict=True):
            assert_allclose(ours[index], expected, rtol=1e-9)
    assert found.xx[1, 1, 1] == 0


def test_many_float32_rows_with_large_means_keep_their_digits():
    with jax.enable_x64(False):
        fit = jit(lambda X, y: lasso(X, y, 0.25))(np.tile(H + 1e4, (12500, 1)), np.tile(h, 12500))
    assert fit.converged
    assert_allclose(flat(fit), [2.75, -1.75, 0.25, -12490], rtol=3e-5)


def test_invalid_members_have_their_own_status_and_spoil_no_shared_gradient():
    targets, weights, alphas = np.tile(y, (6, 1)), np.ones((6, 40)), np.full(6, 0.1)
    targets[1, 3], weights[2], weights[3, 0], alphas[4], alphas[5] = np.nan, 0, -1, -1, np.inf

    def total(X):
        fits = jax.vmap(lambda y, w, a: lasso(X, y, a, sample_weight=w))(targets, weights, alphas)
        return jnp.where(fits.converged, (fits.params.coef**2).sum(axis=1), 0).sum(), fits

    gradient, fits = jit(jax.grad(total, has_aux=True))(X)
    assert_array_equal(fits.status, [Status.CONVERGED, *5 * [Status.INVALID]])
    assert np.isnan(fits.params.coef[1:]).all()
    assert_allclose(fits.params.coef[0], lasso().params.coef, atol=1e-10)
    sizes = [(lasso(X + step * np.sin(X)).params.coef ** 2).sum() for step in (1e-6, -1e-6)]
    assert_allclose(np.vdot(gradient, np.sin(X)), (sizes[0] - sizes[1]) / 2e-6, rtol=1e-6)


def test_a_loose_descent_has_the_optimums_derivative_and_a_diverging_one_has_none():
    def size(alpha, rate):
        fit = lasso(alpha=alpha, solver=jaxreg.BGD(rate, tol=1e-4))
        return jnp.abs(fit.params.coef).sum(), fit.status

    slopes, status = jit(jax.vmap(jax.grad(size, has_aux=True), (None, 0)))(0.1, np.r_[0.05, 9])
    assert_array_equal(status, [Status.CONVERGED, Status.DIVERGED])
    sizes = [np.abs(lasso(alpha=alpha).params.coef).sum() for alpha in (0.1001, 0.0999)]
    assert_allclose(slopes, [(sizes[0] - sizes[1]) / 2e-4, 0], rtol=1e-6)


def test_known_values_are_still_refused_under_a_transform():
    with pytest.raises(ValueError, match="X contains NaN"):
        jit(lambda alpha: lasso(X * np.nan, alpha=alpha))(0.1)


def test_a_second_batch_without_jit_compiles_nothing(caplog):
    def coef(X):
        return jaxreg.solve(X, y).params.coef

    # The first member's columns are dependent, so it alone needs QR.
    designs = np.array([np.c_[X[:, :5], X[:, 0]], X])
    jax.vmap(coef)(2 * designs)
    with jax.log_compiles():
        coefs = jax.vmap(coef)(designs)
    assert "Compiling" not in caplog.text
    assert_allclose(coefs, list(map(coef, designs)), atol=1e-9)
