"""Sparse X gives the dense fit, and is never made dense as a whole."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import jaxreg
from benchmarks.harness import alpha_max, lasso_gap
from jaxreg import ElasticNet, Lasso, LassoCV, LinearRegression, Ridge, RidgeCV
from jaxreg.data.sparse_gram import cross_of, gram_of
from tests.data_sets import H, h, weights_for
from tests.estimators.test_conventions import each_estimator


def sparse_problem(n_rows, n_features, density, seed=0):
    rng = np.random.default_rng(seed)
    X = scipy.sparse.random_array((n_rows, n_features), density=density, format="csr", rng=rng)
    y = X @ (rng.normal(size=n_features) * (rng.random(n_features) < 0.2))
    return X, y + 3 + 0.1 * rng.normal(size=n_rows)


def assert_same_fit(model, X, y, *weights):
    dense = clone(model)
    dense.fit(X.toarray(), y, *weights)
    model.fit(X, y, *weights)
    assert_allclose(model.coef_, dense.coef_, atol=1e-8)
    assert_allclose(model.predict(X), dense.predict(X.toarray()), atol=1e-8)


@pytest.mark.parametrize("solver", ["auto", "bgd", "sgd", "mbgd"])
def test_the_intercept_is_not_penalised(solver):
    model = Lasso(0.25, solver=solver, tol=1e-8).fit(scipy.sparse.csr_matrix((H + 1) / 2), h)
    assert_allclose(np.r_[model.intercept_, model.coef_], [9, 5, -3, 0], atol=1e-3)


@pytest.fixture
def sparse_columns(monkeypatch):
    """Small problems would otherwise work on dense copies of their columns."""
    monkeypatch.setattr("jaxreg.data.by_feature.NOT_WORTH_SPARSE", 0)


@each_estimator
@pytest.mark.usefixtures("sparse_columns")
@pytest.mark.parametrize("shape", [(300, 20), (500, 300), (60, 700)])
def test_every_estimator_equals_its_dense_fit(name, shape):
    X, y = sparse_problem(*shape, 0.05)
    X = X.tolil()
    X[:, 0] = 1e6 + y[:, None] ** 2
    X[:, 1] = 0.7
    options = {
        "Lasso": {"alpha": 0.02},
        "ElasticNet": {"alpha": 0.02},
        "LassoCV": {"alphas": 5, "eps": 0.1, "cv": 3},
        "ElasticNetCV": {"alphas": 5, "eps": 0.1, "cv": 3},
        "RidgeCV": {"cv": 3},
    }.get(name, {})
    model = getattr(jaxreg, name)(standardize=True, **options)
    assert_same_fit(model, X.tocsc(), y, weights_for(y))


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
@pytest.mark.parametrize("shape", [(300, 20), (60, 700), (60, 9000)])
def test_repeated_entries_add_up_and_are_left_alone(form, shape):
    X, y = sparse_problem(*shape, 0.05)
    X = X.asformat("csc" if form == "csc" else "csr")
    X = type(X)((X.data.repeat(2), X.indices.repeat(2), 2 * X.indptr), shape).asformat(form)
    before = X.data.copy()
    for model in (Lasso(0.005), RidgeCV(), Ridge(fit_intercept=False), LassoCV(alphas=3, eps=0.3)):
        assert_same_fit(model, X, y)
    assert_allclose(
        jaxreg.path(X, y, 0.5, 5).coefs, jaxreg.path(X.toarray(), y, 0.5, 5).coefs, 0, 1e-8
    )
    assert_array_equal(X.data, before)


def test_polynomial_terms_of_sparse_columns():
    assert_same_fit(Ridge(degree=2), *sparse_problem(200, 6, 0.3))


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(0.01), ElasticNet(2e-5)], ids=str)
def test_data_too_large_to_factorise_equals_its_dense_fit(monkeypatch, model):
    monkeypatch.setattr("jaxreg.solvers.exact.method.DENSE_WORK", 0)
    X, y = sparse_problem(2000, 700, 0.005)
    X = scipy.sparse.hstack([X, 3 * X[:, :5]], format="csr")
    assert_same_fit(model, X, y)


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(0.5), Ridge(1e-4)], ids=str)
@pytest.mark.parametrize("units", [1, 1e3])
@pytest.mark.parametrize("has_twin_rows", [False, True])
def test_lsqr_on_wide_data_finds_the_shortest_answer(monkeypatch, model, units, has_twin_rows):
    monkeypatch.setattr("jaxreg.solvers.exact.wide.FEW_SPARSE_FEATURES", 0)
    X, y = sparse_problem(80, 400, 0.1)
    X = X * np.geomspace(1, units, 400)
    X = X.tocsr()[np.arange(80) % (70 if has_twin_rows else 80)]
    left, values, right = np.linalg.svd(X.toarray() - X.mean(axis=0), full_matrices=False)
    gains = (values > 1e-10 * values[0]) * values / (values**2 + getattr(model, "alpha", 0))
    assert model.fit(X, y).solver_ == "lsqr"
    assert_allclose(model.coef_, (gains * (y @ left)) @ right, atol=1e-8)


@pytest.mark.parametrize("model", [LinearRegression(), Ridge()], ids=str)
@pytest.mark.parametrize("shape", [(700, 4000), (4000, 900)])
def test_data_that_settles_quickly_needs_no_factor(model, shape):
    assert_same_fit(model, *sparse_problem(*shape, 0.005))
    assert model.solver_ == "lsqr"


@pytest.mark.parametrize("shape", [(301, 20), (700, 4000)])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_bands_of_rows_give_the_fit_of_the_whole(monkeypatch, shape, dtype):
    monkeypatch.setattr("jaxreg.data.columns.WORTH_SHARING_OUT", 30)
    X, y = sparse_problem(*shape, 0.01)
    X = X.astype(dtype)
    dense = Ridge().fit(X.toarray().astype(float), y, weights_for(y))
    assert_allclose(Ridge().fit(X, y, weights_for(y)).coef_, dense.coef_, atol=1e-7)


@pytest.fixture
def short_lsqr(monkeypatch):
    """LSQR comes first, as on larger data, and runs out of steps as soon as it would there."""
    monkeypatch.setattr("jaxreg.solvers.exact.method.DENSE_WORK", 0)
    monkeypatch.setattr("jaxreg.solvers.exact.direct.HARMLESS_CONDITION", 1e-9)
    monkeypatch.setattr("jaxreg.solvers.exact.wide.FEW_SPARSE_FEATURES", 0)
    monkeypatch.setattr("jaxreg.solvers.exact.iterative.BUDGETS", (300, 1500))


def on_unlike_scales(n_rows, n_features):
    """With a column that repeats the first."""
    X, y = sparse_problem(n_rows, n_features, 0.03)
    X = (X * np.geomspace(1, 1e4, n_features)).tocsr()
    return scipy.sparse.hstack([X, X[:, :1]], format="csr"), y


@pytest.mark.usefixtures("short_lsqr")
@pytest.mark.parametrize("model", [LinearRegression(), Ridge(), Ridge(1e-4)], ids=str)
@pytest.mark.parametrize("shape", [(270, 300), (400, 300)])
def test_nearly_square_data_on_unlike_scales_equals_its_dense_fit(model, shape):
    assert_same_fit(model, *on_unlike_scales(*shape))


@pytest.mark.usefixtures("short_lsqr")
def test_lsqr_that_cannot_shorten_its_answer_keeps_the_fit_and_warns(monkeypatch):
    monkeypatch.setattr("jaxreg.solvers.exact.iterative.LAST_RESORT_WORK", 0)
    X, y = on_unlike_scales(400, 300)
    # Too many ties to find singly, and one that takes in every column.
    X = scipy.sparse.hstack([X, X[:, :20], X @ scipy.sparse.csr_array(np.ones((301, 1)))]).tocsr()
    with pytest.warns(jaxreg.ConvergenceWarning, match="before it settled"):
        fitted = LinearRegression().fit(X, y).predict(X)
    design = np.column_stack([X.toarray(), np.ones(len(y))])
    assert_allclose(fitted, design @ np.linalg.lstsq(design, y)[0], atol=1e-7)


def test_a_matrix_of_30_gb_when_dense_fits_in_megabytes():
    X, y = sparse_problem(40_000, 100_000, 5e-5)
    alpha = alpha_max(X, y) / 5
    tracemalloc.start()
    lasso, ridge = Lasso(alpha).fit(X, y), Ridge().fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    assert lasso_gap(X, y, lasso.coef_, alpha) <= 1e-8
    assert_allclose((y - ridge.predict(X)) @ X, ridge.coef_, atol=1e-8)


@pytest.mark.parametrize("model", [Lasso(), Ridge(), LassoCV()], ids=str)
@pytest.mark.parametrize("shape", [(300, 20), (60, 700)])
def test_a_nan_is_named_with_its_place(model, shape):
    X, y = sparse_problem(*shape, 0.05)
    X = X.tolil()
    X[7, 3] = np.nan
    with pytest.raises(ValueError, match=r"NaN at X\[7, 3\]"):
        model.fit(X.tocsc(), y)


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize("width", [1, 255, 256, 300])
def test_products_by_pairs_of_entries_equal_the_dense_ones(monkeypatch, form, width):
    monkeypatch.setattr("jaxreg.data.sparse_gram.AT_ONCE", 1000)
    X = sparse_problem(400, width, 0.03)[0].toarray()
    X[7], X[8:20] = 1 + np.arange(width), 0
    assert_allclose(gram_of(scipy.sparse.csr_array(X).asformat(form)), X.T @ X, rtol=1e-13)


@pytest.mark.parametrize("shape", [(700, 4000), (4000, 900)])
def test_a_looser_tol_ends_ridge_sooner_and_still_bounds_its_excess(shape):
    X, y = sparse_problem(*shape, 0.005)
    exact, rough = (Ridge(tol=tol).fit(X, y) for tol in (None, 1e-5))
    least, reached = (
        np.sum((y - fit.predict(X)) ** 2) + np.sum(fit.coef_**2) for fit in (exact, rough)
    )
    assert rough.n_iter_ < exact.n_iter_ / 2
    assert 0 < (reached - least) / (len(y) * y.var()) <= rough.gap_ <= 1e-5


@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.csc_array])
@pytest.mark.parametrize("dtype", [bool, "i1", "f4"])
def test_predict_takes_entries_of_any_type_and_checks_the_width(kind, dtype):
    X, y = sparse_problem(50, 8, 0.3)
    model, ones = Ridge().fit(X, y), X.toarray() > 0
    expected = ones @ model.coef_ + model.intercept_
    assert_allclose(model.predict(kind(ones.astype(dtype))), expected, rtol=1e-6)
    with pytest.raises(ValueError, match="7 features"):
        model.predict(kind(ones[:, 1:].astype(dtype)))


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize("fullest", [0.05, 1])
def test_products_hold_for_rows_from_empty_to_full(form, fullest):
    rng = np.random.default_rng(0)
    filled = fullest * rng.random((3000, 1)) ** 2
    X = rng.normal(size=(3000, 300)) * (rng.random((3000, 300)) < filled)
    sparse = scipy.sparse.csr_array(X).asformat(form)
    assert_allclose(gram_of(sparse), X.T @ X, atol=1e-10)
    assert_allclose(cross_of(sparse[:, :70], sparse), X[:, :70].T @ X, atol=1e-10)
