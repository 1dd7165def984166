"""Inputs that have broken other regression tools, in every solver."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from jaxreg import DivergenceError, ElasticNet, ElasticNetCV, Lasso, LinearRegression, Ridge
from tests.data_sets import H, h, synthetic
from tests.estimators.test_conventions import each_estimator

TRUTH = np.array([3, -2, 0.5])


@pytest.fixture(params=["auto", "bgd", "sgd", "mbgd"])
def solver(request):
    """Options under which every solver's coefficients are good to about five digits."""
    return {"solver": request.param, "tol": None if request.param == "auto" else 1e-12}


def assert_fit(model, coef, intercept, tol=1e-5):
    assert_allclose(model.coef_, coef, rtol=tol, atol=tol * np.abs(coef).min())
    assert_allclose(model.intercept_, intercept, rtol=tol)


def test_float32_with_large_means(solver):
    X, y = np.tile((H + 10000).astype("f4"), (12_500, 1)), np.tile(h, 12_500)
    model = LinearRegression(**solver).fit(X, y)
    assert_fit(model, TRUTH, -14990)
    assert model.coef_.dtype == model.predict(X).dtype == np.float32


def test_duplicate_columns(solver):
    assert_fit(LinearRegression(**solver).fit(np.c_[H, H[:, 0]], h), [1.5, -2, 0.5, 1.5], 10)


def test_a_constant_column_with_weights(solver):
    model = LinearRegression(standardize=True, **solver)
    model.fit(np.c_[H, np.full(8, 0.7)], h, np.arange(1, 9) / 10)
    assert_fit(model, [*TRUTH, 0], 10)


def test_tiny_units(solver):
    assert_fit(LinearRegression(**solver).fit(H * 1e-12, h), TRUTH * 1e12, 10)


def test_wild_rows_of_no_weight(solver):
    X, y = np.r_[[[1e9, -1e9, 3]], H, [[7, 1e8, 0]]], np.r_[1e12, h, -1e11]
    model = Lasso(1, solver=solver["solver"], tol=1e-8).fit(X, y, np.r_[0, np.ones(8), 0])
    assert_fit(model, [2, -1, 0], 10, tol=5e-4)


def test_unscaled_columns(solver):
    assert_fit(LinearRegression(**solver).fit(H * [1000, 1, 1], h), [0.003, -2, 0.5], 10)


@pytest.mark.parametrize("descent", [jaxreg.BGD, jaxreg.SGD, jaxreg.MBGD])
def test_too_large_a_rate_names_the_stable_one_and_changes_nothing(descent):
    X = H * [1000, 1, 1]
    model = LinearRegression().fit(H[:, :2], h).set_params(solver=descent(0.01))
    with pytest.raises(DivergenceError, match=r"stable learning rate .* 2e-06") as caught:
        model.fit(X, h)
    assert model.n_features_in_ == len(model.coef_) == 2
    stable = descent(0.9 * caught.value.stable_rate, max_iter=200, tol=None)
    assert_allclose(LinearRegression(solver=stable).fit(X, h).coef_[0], 0.003, atol=0.1)


def test_a_lasso_with_no_penalty(solver):
    K = np.array([[1, 1], [2, 3], [3, 2], [4, 5], [5, 4], [6, 6]], float)
    assert_fit(Lasso(0, **solver).fit(K, 1 + K @ [3, -2]), [3, -2], 1, tol=1e-4)


def test_a_ratio_of_zero_has_a_finite_grid():
    model = ElasticNetCV(l1_ratio=[0, 0.5, 1]).fit(*synthetic())
    assert model.alphas_.shape == (3, 100)
    assert np.all(np.isfinite(model.alphas_) & (model.alphas_ > 0))
    assert np.isfinite(model.mse_path_).all()


def test_integer_powers_do_not_overflow():
    years = np.array([[1990], [2000], [2024], [2010]], np.int32)
    cubes = [7880599000, 8000000000, 8291469824, 8120601000]
    assert_array_equal(jaxreg.polynomial_features(years, 3)[:, 2], cubes)
    assert_allclose(LinearRegression(degree=3).fit(years, cubes).predict(years + 1)[1], 2001**3)


def test_inputs_are_left_alone(solver):
    X, y, weights = H + 1, h.copy(), np.arange(1.0, 9)
    for array in (X, y, weights):
        array.flags.writeable = False
    on_device = jnp.asarray(X)
    for given in (X, on_device):
        assert_fit(LinearRegression(**solver).fit(given, y, weights), TRUTH, 8.5)
    assert_array_equal(on_device * 1, H + 1)


def test_y_as_a_column(solver):
    assert_fit(LinearRegression(**solver).fit(H, h[:, None]), [TRUTH], [10])


@pytest.mark.parametrize("kind", [LinearRegression, ElasticNet])
@pytest.mark.parametrize(
    ("X", "y"),
    [(H[:1], h[:1]), (H, np.full(8, 0.1)), (0 * H, h), (0 * H, 0 * h), (np.ones((2, 300)), h[:2])],
    ids=["one row", "constant y", "zero X", "all zeros", "wide and constant"],
)
def test_a_degenerate_problem_gives_the_mean(kind, X, y, solver):
    model = kind(**solver).fit(X, y)
    assert not model.coef_.any()
    assert_allclose(model.intercept_, y.mean())


@each_estimator
@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        (r"X contains NaN at X\[4, 0\]", (np.where(H < 0, [np.nan, -1, -1], H), h)),
        ("X contains infinity", (np.where(H < 0, np.inf, H), h)),
        ("y contains NaN", (H, h * np.nan)),
        ("inconsistent numbers of rows", (H, h[:-1])),
        ("sample_weight must be non-negative", (H, h, -h)),
        ("sample_weight must have one entry", (H, h, h[:-1])),
        ("X or y is too large", (H * 1e200, h)),
        ("masked", (np.ma.masked_less(H, 0), h)),
    ],
)
def test_bad_data_is_named(name, message, arguments):
    model = getattr(jaxreg, name)()
    with pytest.raises(ValueError, match=message):
        model.fit(*arguments)
    assert not hasattr(model, "n_features_in_")


@pytest.mark.parametrize(
    ("kind", "option", "value"),
    [
        (Ridge, "alpha", -1),
        (Ridge, "alpha", [1, 2, 3]),
        (Lasso, "alpha", "big"),
        (Lasso, "alpha", np.nan),
        (ElasticNet, "l1_ratio", 1.5),
        (Lasso, "degree", 0),
        (Lasso, "degree", 1.5),
        (Lasso, "solver", "newton"),
        (Lasso, "tol", -1),
        (Lasso, "max_iter", 0),
        (Lasso, "standardize", "no"),
        (Lasso, "penalty_factor", [1, 2]),
        (Lasso, "penalty_factor", [1, -1, 1]),
        (Lasso, "bounds", (1, 0)),
        (Lasso, "selection", "best"),
        (ElasticNetCV, "rule", "2se"),
        (ElasticNetCV, "cv", 9),
        (ElasticNetCV, "cv", []),
        (ElasticNetCV, "l1_ratio", []),
        (ElasticNetCV, "scoring", "nonsense"),
        (jaxreg.RidgeCV, "alphas", [0, 1]),
    ],
)
def test_an_impossible_option_is_named(kind, option, value):
    with pytest.raises(ValueError, match=option):
        kind(**{option: value}).fit(H, h)


def test_units_whose_squares_underflow_are_refused():
    with pytest.raises(ValueError, match="underflow"):
        LinearRegression().fit((H + 2) * 1e-170, h)


def test_predict_keeps_the_degree_of_the_fit():
    assert_allclose(LinearRegression().fit(H, h).set_params(degree=2).predict(H), h)


def test_r2_on_single_rows_is_refused():
    with pytest.raises(ValueError, match="two test rows"):
        jaxreg.RidgeCV(cv=len(h)).fit(H, h)
