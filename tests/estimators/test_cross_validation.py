"""Every shortcut equals the slow refits that it replaces."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model, metrics
from sklearn import model_selection as splitters

from jaxreg import ElasticNet, ElasticNetCV, Lasso, LassoCV, Ridge, RidgeCV
from jaxreg.data import host_pass
from jaxreg.selection import leave_one_out
from tests.data_sets import load, synthetic, weights_for
from tests.selection.test_paths import in_mixed_units
from tests.solvers.exact.test_direct import exact_ridge

ALPHAS = [1.0, 0.2, 0.03]
TIGHT = {"tol": 1e-13, "max_iter": 10**6}


def refit_errors(model, X, y, weights, splits, error=metrics.mean_squared_error):
    def held_out(alpha, train, test):
        model.set_params(alpha=alpha).fit(X[train], y[train], weights[train])
        return error(y[test], model.predict(X[test]), sample_weight=weights[test])

    return np.array([[held_out(alpha, *split) for split in splits] for alpha in ALPHAS])


def left_out_predictions(model, X, y, weights, alphas):
    def predict(alpha, row):
        rest = np.arange(len(y)) != row
        return (
            model.set_params(alpha=alpha).fit(X[rest], y[rest], weights[rest]).predict(X[[row]])[0]
        )

    return np.array([[predict(alpha, row) for alpha in alphas] for row in range(len(y))])


@pytest.mark.parametrize(
    "cv",
    [
        7,
        splitters.KFold(4, shuffle=True, random_state=0),
        splitters.RepeatedKFold(n_splits=3, n_repeats=5, random_state=0),
        splitters.ShuffleSplit(9, train_size=0.5, test_size=0.2, random_state=0),
        splitters.TimeSeriesSplit(3, gap=2),
        [(np.random.default_rng(0).integers(100, size=100), np.arange(0, 100, 3))] * 2,
    ],
    ids=["count", "shuffled", "repeated", "random", "time", "with replacement"],
)
@pytest.mark.parametrize("n_features", [6, 300])
def test_fold_errors_equal_refits_that_see_only_their_own_rows(cv, n_features):
    X, y = synthetic(100, n_features)
    X[:30] *= 3  # A scale learned from held-out rows would now show.
    weights, options = weights_for(y), {"standardize": True, "l1_ratio": 0.8}
    model = ElasticNetCV(alphas=ALPHAS, cv=cv, **options).fit(X, y, weights)
    splits = list(splitters.check_cv(cv).split(X))
    assert_allclose(
        model.mse_path_, refit_errors(ElasticNet(**options), X, y, weights, splits), 1e-6
    )
    assert_allclose(
        model.coef_, ElasticNet(model.alpha_, **options).fit(X, y, weights).coef_, 0, 1e-7
    )


def test_several_ratios_equal_scikit_learns_on_real_data(reference):
    X, y = load(reference, "wine")
    options = {"l1_ratio": [0.2, 1], "alphas": 20, "cv": 4}
    ours = ElasticNetCV(**options).fit(X, y)
    theirs = linear_model.ElasticNetCV(**options, **TIGHT).fit(X, y)
    for attribute in ("alphas_", "mse_path_", "alpha_", "l1_ratio_"):
        assert_allclose(getattr(ours, attribute), getattr(theirs, attribute), 1e-6)


def test_groups_scoring_degree_and_several_targets():
    X, y = synthetic(60, 3)
    Y, weights, groups = np.c_[y, X[:, 0] ** 2], weights_for(y), np.arange(60) % 7
    cv = splitters.GroupKFold(3)
    model = LassoCV(
        alphas=ALPHAS, cv=cv, scoring="neg_mean_absolute_error", degree=2, positive=True
    )
    model.fit(X, Y, weights, groups=groups)
    splits, error = list(cv.split(X, groups=groups)), metrics.mean_absolute_error
    expected = refit_errors(Lasso(degree=2, positive=True), X, Y, weights, splits, error)
    assert_allclose(model.mse_path_, expected, 1e-6)
    with pytest.raises(ValueError, match="groups"):
        LassoCV().fit(X, y, groups=groups)


def test_a_near_perfect_fit_keeps_the_digits_of_its_errors():
    X, y = synthetic(noise=1e-7)
    model = RidgeCV([1e-9], cv=3, scoring="neg_mean_squared_error").fit(X, y)
    scores = splitters.cross_val_score(Ridge(1e-9), X, y, cv=3, scoring="neg_mean_squared_error")
    assert_allclose(model.best_score_, scores.mean(), 1e-6)


@pytest.mark.parametrize("cv", [10, splitters.KFold(10, shuffle=True, random_state=0)])
@pytest.mark.parametrize(("n_rows", "reader"), [(500, "_of_few"), (200_000, "_products")])
def test_all_folds_of_tall_data_take_one_pass(monkeypatch, cv, n_rows, reader):
    read, summarise = [], getattr(host_pass, reader)
    monkeypatch.setattr(
        host_pass, reader, lambda b, *a, **k: read.append(len(b.X)) or summarise(b, *a, **k)
    )
    ElasticNetCV(l1_ratio=[0.5, 1], cv=cv, standardize=True).fit(*synthetic(n_rows))
    assert sum(read) == n_rows


def test_the_one_standard_error_rule():
    X, y = synthetic(noise=3)
    model = LassoCV(rule="1se").fit(X, y)
    mean, best = model.mse_path_.mean(1), model.mse_path_.mean(1).argmin()
    limit = mean[best] + model.mse_path_[best].std(ddof=1) / np.sqrt(5)
    assert model.alpha_ == model.alphas_[mean <= limit].max() > model.alphas_[best]


@pytest.mark.parametrize("shape", [(25, 4), (12, 11), (12, 12), (12, 40)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fit_intercept": False},
        {"standardize": True},
        {"positive": True},
        {"penalty_factor": 0},
    ],
    ids=lambda options: next(iter(options), "plain"),
)
def test_leave_one_out_equals_refits(shape, options):
    X, y = synthetic(*shape)
    weights, alphas = weights_for(y), [1e-4, 0.5, 300]
    weights[3] = 0
    if "penalty_factor" in options:  # An unpenalised column that only one row has.
        X[:, 1] = np.arange(len(y)) == 5
        options = {"penalty_factor": np.r_[0, 0, np.arange(2, shape[1])]}
    model = RidgeCV(alphas, scoring="r2", store_cv_results=True, **options).fit(X, y, weights)
    expected = left_out_predictions(Ridge(**options), X, y, weights, alphas)
    assert_allclose(model.cv_results_, expected, 1e-6)
    errors = weights @ (expected - y[:, None]) ** 2 / len(y)
    assert_allclose(RidgeCV(alphas, **options).fit(X, y, weights).cv_curve_.error, errors, 1e-6)


@pytest.mark.parametrize("shape", [(8, 9), (14, 6)])
@pytest.mark.parametrize("orders", [8, 16])
def test_leave_one_out_keeps_its_digits_in_any_units(shape, orders):
    X, y = in_mixed_units(*shape, orders)
    alphas = np.logspace(-orders - 4, orders + 2, 4)

    def error(row, alpha):
        fit = exact_ridge(np.delete(X, row, axis=0), np.delete(y, row), alpha)
        return y[row] - fit[0] - X[row] @ fit[1:]

    errors = np.vectorize(error)(np.arange(len(y))[:, None], alphas)
    found = RidgeCV(alphas, store_cv_results=True).fit(X, y).cv_results_
    assert_allclose(np.sqrt(found), np.abs(errors), 0, 1e-8)


@pytest.mark.parametrize("alphas", [[30, 0.01, 2], [30, 0.01, 2, 1, 500]])
@pytest.mark.parametrize("heaviest", [1, 1e6])
def test_wide_leave_one_out_equals_refits_for_few_alphas_and_for_many(alphas, heaviest):
    X, y = synthetic(12, 40)
    weights = weights_for(y) * np.r_[heaviest, 0, np.ones(10)]
    model = RidgeCV(alphas, scoring="r2", store_cv_results=True).fit(X, y, weights)
    assert_allclose(model.cv_results_, left_out_predictions(Ridge(), X, y, weights, alphas), 1e-7)


def test_leave_one_out_joins_alphas_that_need_other_bases():
    x = 300 + np.arange(20.0)[:, None]
    X, y, alphas = x ** [1, 2, 3, 4], np.sin(x[:, 0] / 5), np.logspace(-12, 24, 4)
    fits = [[exact_ridge(np.delete(X, i, 0), np.delete(y, i), a) for a in alphas] for i in (0, 9)]
    exact = [fit @ np.r_[1, X[i]] for fit, i in zip(np.array(fits), (0, 9), strict=True)]
    model = RidgeCV(alphas, degree=4, scoring="r2", store_cv_results=True).fit(x, y)
    assert_allclose(model.cv_results_[[0, 9]], exact, 0, 1e-6)


@pytest.mark.parametrize(("name", "degree"), [("gasoline", 1), ("boston", 2)])
def test_leave_one_out_equals_refits_on_ill_conditioned_data(reference, name, degree):
    X, y = (values[:160] for values in load(reference, name))
    X, alphas = X[:, 4:] if degree > 1 else X, [1e-6, 1e-2, 1e3]
    model = RidgeCV(alphas, degree=degree, store_cv_results=True).fit(X, y)
    expected = left_out_predictions(Ridge(degree=degree), X, y, np.ones(len(y)), alphas)
    assert_allclose(model.cv_results_.mean(0), ((expected - y[:, None]) ** 2).mean(0), 1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"store_cv_results": True},
        {"alpha_per_target": True, "store_cv_results": True},
        {"alpha_per_target": True, "scoring": "neg_mean_absolute_error"},
        {"cv": 4},
        {"cv": 4, "scoring": "neg_median_absolute_error"},
    ],
    ids=str,
)
@pytest.mark.parametrize("shape", [(60, 5), (20, 300)])
def test_ridge_cv_equals_scikit_learns(options, shape):
    X, y = synthetic(*shape)
    Y, alphas = np.c_[y, np.sin(9 * y)], np.geomspace(0.01, 1e4, 7)
    ours, theirs = (
        kind(alphas, **options).fit(X, Y, weights_for(y))
        for kind in (RidgeCV, linear_model.RidgeCV)
    )
    for attribute in (name for name in vars(theirs) if name.endswith("_")):
        assert_allclose(getattr(ours, attribute), getattr(theirs, attribute), 1e-6, 1e-12)


@pytest.mark.parametrize("options", [{}, {"standardize": True}])
def test_left_out_rows_of_no_weight_share_one_fit(monkeypatch, options):
    (X, y), weights, fits = synthetic(24, 60), np.arange(24) % 3, []
    solve = leave_one_out.solve_in_any_order
    monkeypatch.setattr(leave_one_out, "solve_in_any_order", lambda *a: fits.append(1) or solve(*a))
    model = RidgeCV(scoring="r2", store_cv_results=True, **options).fit(X, y, weights)
    assert len(fits) == (17 if options else 1)
    for alpha, fitted in zip(model.alphas, model.cv_results_.T, strict=True):
        assert_allclose(fitted[::3], Ridge(alpha, **options).fit(X, y, weights).predict(X[::3]))


@pytest.mark.parametrize("alpha", [1e-6, 1e-12, 1e-20])
@pytest.mark.parametrize("units", [1, 1e4])
def test_leave_one_out_on_wide_data_with_twin_rows_equals_refits(alpha, units):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12, 60))[np.arange(17) % 12] * np.geomspace(1 / units, units, 60)
    y = rng.normal(size=17)
    fitted = splitters.cross_val_predict(Ridge(alpha), X, y, cv=splitters.LeaveOneOut())
    model = RidgeCV([alpha, 1], store_cv_results=True).fit(X, y)
    assert_allclose(model.cv_results_[:, 0], (y - fitted) ** 2, rtol=1e-6)
