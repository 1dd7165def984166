"""Least squares and ridge, against certified values and exact or independent algebra."""

import tracemalloc
from fractions import Fraction

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model

import jaxreg
from jaxreg import LinearRegression, Ridge, penalties
from tests.data_sets import NIST, correct_digits, load, load_nist, synthetic, weights_for


def exact_ridge(X, y, alphas):
    """The intercept and the coefficients, by elimination in rational arithmetic."""
    A = np.vectorize(Fraction)(np.c_[np.ones(len(X)), X, y])
    system = (A.T @ A)[:-1]
    for j, alpha in enumerate(np.broadcast_to(alphas, X.shape[1]), start=1):
        system[j, j] += Fraction(float(alpha))
    for j in range(len(system)):
        system[j] /= system[j, j]
        others = np.arange(len(system)) != j
        system[others] -= np.outer(system[others, j], system[j])
    return system[:, -1].astype(float)


def flat(model):
    return np.r_[model.intercept_, model.coef_]


@pytest.mark.parametrize("name", NIST)
def test_nist_coefficients_have_13_digits(reference, name):
    X, y, certified, _ = load_nist(reference, name)
    found = flat(LinearRegression(**NIST[name]).fit(X, y))
    assert correct_digits(found[-len(certified) :], certified) >= 13


@pytest.mark.parametrize("closeness", [1e-2, 1e-5, 1e-7, 1e-10])
@pytest.mark.parametrize("alpha", [0, 1e-12, 1e-3])
def test_nearly_dependent_columns_keep_their_digits(closeness, alpha):
    X, y = synthetic(40, 4)
    X[:, 3] = X[:, 0] + closeness * X[:, 3]
    assert_allclose(flat(Ridge(alpha).fit(X, y)), exact_ridge(X, y, alpha), rtol=1e-8)


@pytest.mark.parametrize("alpha", [0, 1e-6, 10])
def test_a_polynomial_in_years_is_exact(alpha):
    years = np.arange(1990.0, 2025)[:, None]
    y = np.sin(years[:, 0] / 7)
    expected = exact_ridge(years ** np.arange(1, 5), y, alpha)
    assert_allclose(flat(Ridge(alpha, degree=4).fit(years, y)), expected, rtol=1e-8)


def test_a_high_degree_predicts_where_plain_powers_cancel():
    years = np.arange(1990.0, 2025)
    y = np.sin(years / 3)
    fitted = LinearRegression(degree=12).fit(years[:, None], y).predict(years[:, None] + 0.5)
    assert_allclose(fitted, np.polynomial.Chebyshev.fit(years, y, 12)(years + 0.5), atol=1e-8)


@pytest.mark.parametrize("shape", [(30, 8), (8, 8), (9, 8), (8, 30)])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("repeated", [False, True])
def test_ties_go_to_the_shortest_coefficients(shape, fit_intercept, repeated):
    X, y = synthetic(*shape)
    if repeated:
        X[:, 1], X[1] = X[:, 0] - 2 * X[:, 2], X[0]
        X[1, 1] = X[0, 1]
    A, b = (X - X.mean(0), y - y.mean()) if fit_intercept else (X, y)
    model = LinearRegression(fit_intercept=fit_intercept).fit(X, y)
    assert_allclose(model.coef_, np.linalg.pinv(A, rcond=1e-11) @ b, atol=1e-9)
    assert model.rank_ == np.linalg.matrix_rank(A, tol=1e-10)


def test_a_column_in_tiny_units_is_kept_beside_a_dependent_one():
    X, y = synthetic(30, 3)
    alone = LinearRegression().fit(X, y).coef_
    model = LinearRegression().fit(np.c_[X * [1, 1e-15, 1], X[:, 0]], y)
    assert_allclose(model.coef_, [alone[0] / 2, alone[1] * 1e15, alone[2], alone[0] / 2], 1e-9)


def test_one_hot_columns_and_their_squares_get_the_shortest_answer():
    rng = np.random.default_rng(0)
    X = np.c_[np.eye(3)[rng.integers(3, size=50)], rng.normal(size=50)]
    y = rng.normal(size=50)
    terms = jaxreg.polynomial_features(X, 2)
    expected = np.linalg.pinv(terms - terms.mean(0), rcond=1e-11) @ y
    assert_allclose(LinearRegression(degree=2).fit(X, y).coef_, expected, atol=1e-10)


@pytest.mark.parametrize("alpha", [1e-8, 1e-3, 100])
def test_wide_collinear_ridge_equals_the_svd(reference, alpha):
    X, y = load(reference, "gasoline")
    expected = linear_model.Ridge(alpha, solver="svd").fit(X, y)
    assert_allclose(flat(Ridge(alpha).fit(X, y)), flat(expected), atol=1e-7)


def test_wide_ridge_leaves_an_unpenalised_feature_free():
    X, y = synthetic(6, 10)
    factor = np.r_[0, np.arange(1, 10)]
    model = Ridge(0.5, penalty_factor=factor).fit(X, y)
    assert_allclose(flat(model), exact_ridge(X, y, 0.5 * factor), rtol=1e-7)


def test_ridge_takes_an_alpha_for_each_target():
    X, y = synthetic()
    Y, weights = np.c_[y, X[:, 0] ** 2], weights_for(y)
    ours, theirs = (kind([0.1, 30]).fit(X, Y, weights) for kind in (Ridge, linear_model.Ridge))
    assert_allclose(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("shape", [(30, 5), (10, 25)])
@pytest.mark.parametrize("penalty", [None, penalties.l2(0.1)])
def test_the_traced_route_gives_the_hosts_answer(shape, penalty):
    X, y = synthetic(*shape)
    X[:, 1] = X[:, 0]
    with jax.enable_x64(True):
        traced = jax.jit(lambda X, y: jaxreg.solve(X, y, penalty=penalty))(X, y)
        assert traced.converged
    assert_allclose(traced.params.coef, jaxreg.solve(X, y, penalty=penalty).params.coef, atol=1e-9)


@pytest.mark.parametrize("alpha", [1e-9, 1e-12, 1e-20])
@pytest.mark.parametrize("units", [1, 1e4])
@pytest.mark.parametrize("along_a_path", [False, True])
def test_twin_rows_that_disagree_count_as_their_mean_at_any_alpha(alpha, units, along_a_path):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20, 60)) * np.geomspace(1 / units, units, 60), rng.normal(size=40)
    expected = jaxreg.Ridge(alpha / 2).fit(X, (y[:20] + y[20:]) / 2).coef_
    if along_a_path:
        found = jaxreg.path(np.vstack([X, X]), y, 0, [1, 1e-3, alpha / 40]).coefs[-1]
    else:
        found = jaxreg.Ridge(alpha).fit(np.vstack([X, X]), y).coef_
    assert_allclose(found, expected, rtol=0, atol=1e-9 * abs(expected).max())


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_wide_columns_near_zero_are_used_with_no_copy(order, fit_intercept, on_the_host):
    rng = np.random.default_rng(0)
    X, y = np.asarray(rng.normal(0.2, size=(120, 8000)), order=order), rng.normal(size=120)
    X.flags.writeable, options = False, {"fit_intercept": fit_intercept}
    tracemalloc.start()
    model = jaxreg.Ridge(3.0, **options).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2
    theirs = linear_model.Ridge(3.0, **options).fit(X, y)
    assert_allclose(np.r_[model.coef_, model.intercept_], np.r_[theirs.coef_, theirs.intercept_])
    for alphas in ([10.0, 1e4], np.geomspace(10, 1e5, 6)):
        ours, theirs = (
            library.RidgeCV(alphas, store_cv_results=True, **options).fit(X, y).cv_results_
            for library in (jaxreg, linear_model)
        )
        assert_allclose(ours, theirs, rtol=1e-6)
    # Weights force a copy, which makes that route a check on this one.
    factor = np.r_[0, np.linspace(1, 2, 7999)]
    ours, copied = (
        jaxreg.path(X, y, l1_ratio=0, alphas=[9, 3, 1], penalty_factor=factor, **options, **extra)
        for extra in ({}, {"sample_weight": np.full(120, 2.0)})
    )
    assert_allclose(ours.coefs, copied.coefs, atol=1e-12)
