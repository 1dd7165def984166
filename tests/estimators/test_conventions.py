"""Changing the import is the whole move from scikit-learn."""

import inspect
import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import jaxreg
from tests.data_sets import synthetic, weights_for

NAMES = ["LinearRegression", "Ridge", "Lasso", "ElasticNet", "RidgeCV", "LassoCV", "ElasticNetCV"]
each_estimator = pytest.mark.parametrize("name", NAMES)


def twins(name, **options):
    """Our estimator, and scikit-learn's run to full accuracy."""
    is_iterative = "selection" in getattr(linear_model, name)().get_params()
    tight = {"tol": 1e-13, "max_iter": 100_000} if is_iterative else {}
    return getattr(jaxreg, name)(**options), getattr(linear_model, name)(**options, **tight)


@each_estimator
def test_scikit_learns_own_checks_pass(name):
    results = check_estimator(getattr(jaxreg, name)(), on_skip=None, on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert not failed
    assert sum(r["status"] == "passed" for r in results) > 45


@each_estimator
def test_every_parameter_of_scikit_learn_is_accepted(name):
    ours, theirs = twins(name)
    ours.set_params(**getattr(linear_model, name)().get_params()).fit(*synthetic())
    positional = [
        [
            p.name
            for p in inspect.signature(type(model)).parameters.values()
            if p.kind < p.KEYWORD_ONLY
        ]
        for model in (ours, theirs)
    ]
    assert positional[0] == positional[1]


@each_estimator
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("shape", [(60, 5), (20, 30)])
def test_fitted_attributes_equal_scikit_learns(name, fit_intercept, shape):
    X, y = synthetic(*shape)
    options = {"eps": 0.02} if name in ("LassoCV", "ElasticNetCV") else {}
    ours, theirs = twins(name, fit_intercept=fit_intercept, **options)
    for model in (ours, theirs):
        model.fit(X, y, sample_weight=weights_for(y))
    for attribute in {a for a in vars(theirs) if a.endswith("_")} - {"n_iter_", "solver_"}:
        value = getattr(ours, attribute)
        assert np.shape(value) == np.shape(getattr(theirs, attribute)), attribute
        assert_allclose(value, getattr(theirs, attribute), 1e-6, 1e-7, err_msg=attribute)


@pytest.mark.parametrize("name", NAMES[:5])
@pytest.mark.parametrize("n_targets", [1, 3])
def test_targets_in_columns_have_scikit_learns_shapes(name, n_targets):
    X, y = synthetic()
    Y = np.c_[y, X[:, 1] - y, X[:, 0] ** 2][:, :n_targets]
    ours, theirs = (model.fit(X, Y) for model in twins(name))
    for read in (lambda m: m.coef_, lambda m: m.intercept_, lambda m: m.predict(X)):
        assert_allclose(read(ours), read(theirs), atol=1e-8, strict=True)


@each_estimator
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_keep_their_column_names(name, frame):
    X, y = synthetic()
    columns = dict(zip("abcde", X.T, strict=True))
    model = getattr(jaxreg, name)().fit(frame(columns), frame({"y": y})["y"])
    assert list(model.feature_names_in_) == list("abcde")
    assert_allclose(model.predict(frame(columns)), getattr(jaxreg, name)().fit(X, y).predict(X))
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame(dict(reversed(columns.items()))))
    assert not hasattr(model.fit(X, y), "feature_names_in_")


@pytest.mark.parametrize("n_rows", [50, 60_000])
@pytest.mark.parametrize("labels", [list("abcde"), [4, 3, 2, 1, 0]])
@pytest.mark.parametrize("dtype", [float, "Int64", bool])
def test_frames_of_any_size_labels_and_types_give_the_fit_of_their_values(n_rows, labels, dtype):
    X, y = synthetic(n_rows)
    X[:, 2] = X[:, 2] > 0
    frame, plain = pd.DataFrame(X, columns=labels).astype({labels[2]: dtype}), jaxreg.Lasso(0.01)
    model = jaxreg.Lasso(0.01).fit(frame, pd.Series(y))
    assert hasattr(model, "feature_names_in_") == (labels[0] == "a")
    assert_allclose(model.predict(frame), plain.fit(X, y).predict(X))
    found = jaxreg.solve(frame, pd.Series(y), penalty=jaxreg.penalties.l1(0.01))
    assert_allclose(found.params.coef, plain.coef_)


def test_a_grid_search_over_a_pipeline_agrees():
    X, y = synthetic()
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), model), {"lasso__alpha": [0.01, 0.1, 1]})
        .fit(X, y)
        .cv_results_["mean_test_score"]
        for model in twins("Lasso")
    )
    assert_allclose(ours, theirs, rtol=1e-8)


@pytest.mark.parametrize("solver", ["auto", jaxreg.MBGD(batch_size=16)])
def test_a_pickled_polynomial_predicts_the_same(solver):
    X, y = synthetic(n_features=2)
    model = jaxreg.Ridge(degree=2, solver=solver).fit(X, y)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


def test_changed_coefficients_are_what_predicts():
    X, y = synthetic(n_features=1)
    model = jaxreg.LinearRegression(degree=2).fit(X, y)
    model.coef_[:] = 0, 1
    model.intercept_ = 2.0
    assert_allclose(model.predict([[3.0]]), [11])


def test_jax_arrays_give_jax_predictions():
    X, y = synthetic()
    model = jaxreg.Ridge(degree=2).fit(jnp.asarray(X), jnp.asarray(y))
    fitted = model.predict(jnp.asarray(X))
    assert isinstance(fitted, jnp.ndarray)
    assert_allclose(fitted, jaxreg.Ridge(degree=2).fit(X, y).predict(X), atol=1e-4)


def test_predict_refuses_dates():
    dates = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=3)})
    model = jaxreg.Ridge().fit(pd.DataFrame({"day": [0.0, 1.0, 2.0]}), [1.0, 2.0, 4.0])
    with pytest.raises(ValueError, match="X must hold real numbers"):
        model.predict(dates)


@pytest.mark.parametrize("degree", [2, 3, 5])
@pytest.mark.parametrize(("n_columns", "n_targets"), [(1, 1), (4, 1), (3, 4)])
@pytest.mark.parametrize("name", ["LinearRegression", "Lasso"])
def test_predictions_are_the_terms_times_the_coefficients(name, n_columns, n_targets, degree):
    rng = np.random.default_rng(0)
    X, y = rng.normal(1, size=(40_000, n_columns)), rng.normal(size=(300, n_targets))
    model = getattr(jaxreg, name)(degree=degree).fit(X[:300], y + X[:300, :1] ** 2)
    terms = PolynomialFeatures(degree, include_bias=False).fit_transform(X)
    assert_allclose(model.predict(X), terms @ model.coef_.T + model.intercept_, 1e-8, 1e-8)


@pytest.mark.parametrize("layout", ["C", "F", "strided"])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
@pytest.mark.parametrize("weighted", [False, True])
def test_wide_ridge_is_the_same_in_any_layout_and_leaves_it_alone(layout, dtype, weighted):
    rng = np.random.default_rng(0)
    X, y = rng.integers(90, 110, (40, 20_000)), rng.normal(size=40)
    weights = rng.uniform(size=40) if weighted else None
    given = X.astype(dtype).repeat(2, 1)[:, ::2] if layout == "strided" else X.astype(dtype, layout)
    expected = linear_model.Ridge(1e4).fit(1.0 * X, y, weights).coef_
    assert_allclose(jaxreg.Ridge(1e4).fit(given, y, weights).coef_, expected, 1e-6, 1e-14)
    assert np.array_equal(given, X)
