"""L1 terms and bounds, judged by a gap and by optimality conditions computed here."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear
from sklearn import linear_model

from benchmarks.harness import alpha_max, lasso_gap, make_data
from jaxreg import ConvergenceWarning, ElasticNet, Lasso, LinearRegression, Ridge
from jaxreg.solvers.exact.updated_factor import UpdatedFactor
from tests.data_sets import load, synthetic, weights_for


@pytest.mark.parametrize("name", ["boston", "gasoline", "riboflavin"])
def test_the_default_gap_is_reached_on_raw_data(reference, name):
    X, y = load(reference, name)
    for alpha in alpha_max(X, y) * np.geomspace(1, 1e-3, 7):
        model = Lasso(alpha).fit(X, y)
        assert lasso_gap(X, y, model.coef_, alpha) <= 1e-8
        assert np.count_nonzero(model.coef_) < len(X)


def test_both_rows_of_the_published_prostate_table(reference):
    table = pd.read_csv(reference / "prostate.data", sep="\t", index_col=0)
    features = table.iloc[:, :8]
    train = table.train == "T"
    X, y = ((features - features.mean()) / features.std())[train], table.lpsa[train]
    for model, published in [
        (LinearRegression(), [2.465, 0.680, 0.263, -0.141, 0.210, 0.305, -0.288, -0.021, 0.267]),
        (Lasso(0.209, standardize=True), [2.468, 0.533, 0.169, 0, 0.002, 0.094, 0, 0, 0]),
    ]:
        model.fit(X, y)
        assert_allclose(np.r_[model.intercept_, model.coef_], published, atol=0.0005)
        assert list(model.coef_ == 0) == [value == 0 for value in published[1:]]


@pytest.mark.parametrize("shape", [(60, 8), (40, 300), (700, 300)])
@pytest.mark.parametrize("l1_ratio", [1, 0.3])
@pytest.mark.parametrize("bounded", [False, True])
def test_optimality_conditions_hold_with_every_option(shape, l1_ratio, bounded):
    X, y = synthetic(*shape)
    X[:, 3] += 1e4
    weights, factor = weights_for(y), np.resize([1, 2, 0.5], shape[1])
    factor[1] = 0
    lower, upper = np.full((2, shape[1]), [[-0.4], [1.0]] if bounded else [[-np.inf], [np.inf]])
    lower[5] = 0.25 if bounded else -np.inf
    model = ElasticNet(
        0.03, l1_ratio=l1_ratio, penalty_factor=factor, bounds=(lower, upper), standardize=True
    ).fit(X, y, weights)

    shares = weights / weights.sum()
    spread = np.sqrt(shares @ (X - shares @ X) ** 2)
    residual, coef = y - model.predict(X), model.coef_ * spread
    pull = (shares * residual) @ (X - shares @ X) / spread - 0.03 * (1 - l1_ratio) * factor * coef
    moved = coef + pull
    shrunk = np.sign(moved) * np.maximum(np.abs(moved) - 0.03 * l1_ratio * factor, 0)
    assert_allclose(np.clip(shrunk, lower * spread, upper * spread), coef, atol=1e-7)
    assert abs(shares @ residual) < 1e-9


@pytest.mark.parametrize(("options", "bounds"), [({"positive": True}, (0, np.inf)), ({}, (-1, 1))])
def test_bounded_least_squares_equals_scipys(options, bounds):
    X, y = synthetic(50, 10)
    expected = lsq_linear(X - X.mean(0), y - y.mean(), bounds, method="bvls").x
    model = LinearRegression(**options or {"bounds": bounds}).fit(X, y)
    assert_allclose(model.coef_, expected, atol=1e-10)


@pytest.mark.parametrize("shape", [(50, 10), (30, 400)])
def test_duplicate_columns_do_not_stop_it(shape):
    X, y = synthetic(*shape)
    X[:, 1::2] = X[:, ::2]
    assert lasso_gap(X, y, Lasso(0.01).fit(X, y).coef_, 0.01) <= 1e-8


@pytest.mark.parametrize("bounds", [None, (0, None), (-0.1, 0.1)])
def test_a_warm_start_at_the_answer_takes_one_round(bounds):
    X, y = make_data(200, 1000)
    model = Lasso(0.02, bounds=bounds, warm_start=True).fit(X, y)
    assert model.n_iter_ > 1
    assert model.fit(X, y).n_iter_ == 1
    model.set_params(alpha=0.2).fit(X, y)
    assert_allclose(model.coef_, Lasso(0.2, bounds=bounds).fit(X, y).coef_, atol=1e-8)


def test_stopping_short_warns_with_the_figures():
    X, y = make_data(100, 2000)
    with pytest.warns(ConvergenceWarning, match=r"gap of .* above tol=1e-08.*max_iter=1\b"):
        model = Lasso(0.001, max_iter=1).fit(X, y)
    assert_allclose(model.gap_, lasso_gap(X, y, model.coef_, 0.001), rtol=1e-6)


def test_wide_data_never_forms_a_features_by_features_matrix():
    X, y = make_data(50, 20_000)
    Lasso(0.1).fit(X, y)
    tracemalloc.start()
    Lasso(0.1).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * X.nbytes


@pytest.mark.parametrize("hidden", [False, True])
def test_a_guess_from_a_sample_is_checked_against_all_rows(hidden):
    X, y = make_data(130_000, 48)
    X[:, 7] = 0
    X[1::64, 7] = hidden * 9 * y[1::64]  # A feature that no sampled row has.
    alpha = alpha_max(X, y) / 100
    model = Lasso(alpha).fit(X + 100, y)
    assert (model.coef_[7] != 0) == hidden
    assert lasso_gap(X, y, model.coef_, alpha) <= 1e-8
    assert abs(np.mean(y - model.predict(X + 100))) < 1e-9
    X[5, 40] = np.nan
    with pytest.raises(ValueError, match=r"NaN at X\[5, 40\]"):
        model.fit(X, y)


@pytest.mark.parametrize(
    ("shape", "fraction"), [((3000, 400), 0.1), ((3000, 400), 1e-3), ((200, 3000), 1e-3)]
)
@pytest.mark.parametrize("correlation", [0.6, 0.99])
def test_working_sets_reach_the_gap_however_large_they_grow(shape, fraction, correlation):
    X, y = make_data(*shape, correlation)
    alpha = fraction * alpha_max(X, y)
    assert lasso_gap(X, y, Lasso(alpha).fit(X, y).coef_, alpha) <= 1e-8


def test_an_elastic_net_may_keep_more_features_than_rows():
    X, y = make_data(40, 3000)
    model = ElasticNet(1.0, l1_ratio=0.01).fit(X, y)
    expected = linear_model.ElasticNet(1.0, l1_ratio=0.01, tol=1e-12, max_iter=10**5).fit(X, y)
    assert np.count_nonzero(model.coef_) > 1000
    assert_allclose(model.coef_, expected.coef_, atol=1e-7)


def test_large_means_with_no_intercept_warn_only_where_digits_are_lost():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(100, 4))
    y = Z @ [1, 2, 0, -1] + rng.normal(size=100)
    model = Lasso(0.01, fit_intercept=False)
    for mean in (1e4, 1e7):
        signs, (Q, R) = np.sign(model.fit(Z + mean, y).coef_), np.linalg.qr(Z + mean)
        expected = np.linalg.solve(R, Q.T @ y - np.linalg.solve(R.T, signs))
        assert_allclose(model.coef_, expected, atol=1e-6)
    with pytest.warns(ConvergenceWarning, match="rounding allows no better"):
        model.fit(Z + 1e11, y)


def test_coefficients_held_far_from_zero_are_certified():
    X = 1000 * np.random.default_rng(0).normal(size=(50, 1))
    model = LinearRegression(degree=2, bounds=(0.1, None)).fit(X, np.sin(np.arange(50)))
    assert (model.coef_[1], model.gap_ <= 1e-8) == (0.1, True)


@pytest.mark.parametrize("share", [1e-3, 1e-5])
def test_a_lasso_that_nearly_interpolates_wide_data_takes_few_factors(monkeypatch, share):
    X, y = make_data(250, 1500)
    alpha, begin, factors = share * alpha_max(X, y), UpdatedFactor.__init__, []
    monkeypatch.setattr(UpdatedFactor, "__init__", lambda self: factors.append(begin(self)))
    model = Lasso(alpha).fit(X, y)
    assert lasso_gap(X, y, model.coef_, alpha) <= 1e-8
    assert np.count_nonzero(model.coef_) < 250
    assert len(factors) < 100


@pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")
def test_warm_starts_of_one_round_each_reach_the_answer_on_very_tall_data():
    X, y = make_data(15_000, 300)
    model = Lasso(1e-2, warm_start=True, max_iter=1)
    for _ in range(4):
        model.fit(X, y)
    assert lasso_gap(X, y, model.coef_, 1e-2) <= 1e-8


@pytest.mark.parametrize("shape", [(30, 120), (100, 300), (200, 600)])
@pytest.mark.parametrize("has_zero_weights", [False, True])
def test_positive_coefficients_that_fit_perfectly_end_the_search(shape, has_zero_weights):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(shape[0], 3)) @ rng.normal(size=(3, shape[1]))
    X += 0.3 * rng.normal(size=shape)
    y = X[:, :10] @ rng.normal(size=10) + rng.normal(size=len(X))
    weights = rng.integers(1 - has_zero_weights, 3, len(X))
    model = LinearRegression(positive=True).fit(X, y, weights)
    assert model.n_iter_ <= 12
    assert model.coef_.min() >= 0
    assert model.score(X, y, weights) >= 1 - 1e-8


def positive_ridge(X, y, alpha):
    rows = np.vstack([X - X.mean(axis=0), alpha**0.5 * np.eye(X.shape[1])])
    target = np.r_[y - y.mean(), np.zeros(X.shape[1])]
    return lsq_linear(rows, target, (0, np.inf), method="bvls", tol=1e-15).x


def test_a_vanishing_ridge_still_picks_the_shortest_positive_fit():
    X, y = make_data(60, 300, correlation=0)
    coef = Ridge(1e-6, positive=True).fit(X, y).coef_
    assert_allclose(coef, positive_ridge(X, y, 1e-6), atol=1e-5)


def test_a_positive_ridge_that_is_lost_in_rounding_ends_the_search():
    X, y = make_data(50, 300, correlation=0)
    X *= 10 ** np.random.default_rng(0).uniform(0, 4.5, 300)
    model = Ridge(1e-3, positive=True).fit(X, y)
    assert model.n_iter_ <= 12
    assert model.score(X, y) >= 1 - 1e-8


def test_a_positive_ridge_on_wide_sparse_data_equals_scipys():
    X = scipy.sparse.random_array((40, 300), density=0.06, format="csr", rng=0)
    y = np.random.default_rng(0).normal(size=40)
    coef = Ridge(positive=True).fit(X, y).coef_
    assert_allclose(coef, positive_ridge(X.toarray(), y, 1), atol=1e-8)
