import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import enet_path

import jaxreg
from benchmarks.harness import lasso_gap
from jaxreg import ElasticNet
from tests.data_sets import load, synthetic, weights_for
from tests.solvers.exact.test_direct import exact_ridge


@pytest.mark.parametrize("shape", [(60, 8), (30, 300)])
@pytest.mark.parametrize("l1_ratio", [1, 0.4])
def test_a_path_equals_scikit_learns(shape, l1_ratio):
    X, y = synthetic(*shape)
    found = jaxreg.path(X, y, l1_ratio, 20, eps=0.01)
    alphas, coefs, _ = enet_path(
        X - X.mean(0),
        y - y.mean(),
        l1_ratio=l1_ratio,
        alphas=20,
        eps=0.01,
        tol=1e-13,
        max_iter=10**6,
    )
    assert_allclose(found.alphas, alphas)
    assert_allclose(found.coefs, coefs.T, atol=1e-6)
    assert_allclose(found.intercepts, y.mean() - found.coefs @ X.mean(0))
    assert found.converged.all()


@pytest.mark.parametrize("name", ["boston", "gasoline", "riboflavin"])
def test_every_alpha_reaches_the_gap_on_real_data(reference, name):
    X, y = load(reference, name)
    found = jaxreg.path(X, y)
    assert max(lasso_gap(X, y, *fit) for fit in zip(found.coefs, found.alphas, strict=True)) <= 1e-8


@pytest.mark.parametrize("shape", [(60, 8), (30, 50), (30, 300)])
@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0])
def test_a_path_equals_single_fits_in_the_order_given(shape, l1_ratio):
    X, y = synthetic(*shape)
    Y, weights, alphas = np.c_[y, X[:, 1] ** 2], weights_for(y), [0.1, 3.0, 0.02, 0.5]
    factor = np.r_[0, np.linspace(0.5, 2, shape[1] - 1)]
    found = jaxreg.path(X, Y, l1_ratio, alphas, sample_weight=weights, penalty_factor=factor)
    assert list(found.alphas) == alphas
    for index, alpha in enumerate(alphas):
        single = ElasticNet(alpha, l1_ratio=l1_ratio, penalty_factor=factor).fit(X, Y, weights)
        assert_allclose(found.coefs[:, index], single.coef_, atol=1e-6)
        assert_allclose(found.intercepts[:, index], single.intercept_, atol=1e-6)


@pytest.mark.parametrize("shape", [(60, 8), (30, 300)])
def test_the_grid_starts_where_the_first_penalised_feature_enters(shape):
    X, y = synthetic(*shape)
    factor = np.r_[0, np.ones(shape[1] - 1)]
    coefs = jaxreg.path(X, y, alphas=2, eps=0.999, penalty_factor=factor).coefs
    assert list(np.count_nonzero(coefs, axis=1)) == [1, 2]


def test_the_ridge_grid_runs_from_almost_nothing_to_almost_least_squares():
    X, y = synthetic()
    found, full = jaxreg.path(X, y, l1_ratio=0), jaxreg.solve(X, y).params.coef
    assert np.abs(found.coefs[0]).max() < 0.02 * np.abs(full).max()
    assert_allclose(found.coefs[-1], full, atol=1e-3)


def in_mixed_units(n_rows, n_features, orders):
    """Features whose scales span these orders of magnitude, and which all matter."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_features))
    y = X.mean(axis=1) + rng.normal(size=n_rows) / 10
    return X * rng.permutation(np.logspace(-orders / 2, orders / 2, n_features)), y


@pytest.mark.parametrize("n_rows", [11, 7, 20])
@pytest.mark.parametrize("orders", [7, 8, 12])
@pytest.mark.parametrize("n_free", [0, 2])
def test_a_ridge_path_keeps_its_digits_in_any_units(n_rows, orders, n_free):
    X, y = in_mixed_units(n_rows, 12, orders)
    factor = (np.arange(12) >= n_free) * 1.0
    found = jaxreg.path(X, np.c_[y, -y], 0, 6, penalty_factor=factor)
    exact = np.array([exact_ridge(X, y, n_rows * alpha * factor) for alpha in found.alphas])
    assert found.converged.all()
    for coefs, sign in zip(found.coefs, [1, -1], strict=True):
        assert_allclose(coefs * X.std(0), sign * exact[:, 1:] * X.std(0), 0, 1e-10)


def test_a_constant_target_has_a_finite_path():
    found = jaxreg.path(synthetic()[0], np.full(60, 2.5), alphas=3)
    assert np.all(found.alphas > 0)
    assert not found.coefs.any()
    assert_allclose(found.intercepts, 2.5)


def test_a_traced_path_equals_the_hosts():
    X, y = synthetic()
    factor = np.r_[0, 1, 1, 2, 1.0]
    traced = jax.jit(lambda X, y: jaxreg.path(X, y, 0.7, 5, penalty_factor=factor))(X, y)
    assert_allclose(traced.coefs, jaxreg.path(X, y, 0.7, 5, penalty_factor=factor).coefs, atol=1e-3)


@pytest.mark.parametrize(
    "options",
    [{"alphas": 0}, {"alphas": []}, {"alphas": [-1]}, {"eps": 0}, {"l1_ratio": 2}, {"tol": -1}],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        jaxreg.path(*synthetic(), **options)
