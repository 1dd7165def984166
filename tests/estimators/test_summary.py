import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from statsmodels.regression.linear_model import WLS

import jaxreg
from jaxreg import LinearRegression
from tests.data_sets import NIST, correct_digits, load_nist, synthetic, weights_for

X, y = synthetic(60, 4)


def summary_of(X, y, weights=None, **options):
    return LinearRegression(**options).fit(X, y, weights).summary(X, y, weights)


@pytest.mark.parametrize("name", NIST)
def test_standard_errors_are_nists(reference, name):
    X, y, _, certified = load_nist(reference, name)
    errors = summary_of(X, y, **NIST[name]).std_error
    if certified.any():
        assert correct_digits(errors, certified) >= 11
    else:
        assert errors.max() < 1e-15 * np.abs(y).max()


@pytest.mark.parametrize("errors", ["classical", "hc3"])
@pytest.mark.parametrize("weights", [None, weights_for(y)], ids=["plain", "weighted"])
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"degree": 2}])
def test_every_figure_matches_statsmodels(errors, weights, options):
    model = LinearRegression(**options).fit(X, y, weights)
    ours = model.summary(X, y, weights, errors=errors, level=0.9)
    design = np.c_[
        np.ones((60, int(model.fit_intercept))), jaxreg.polynomial_features(X, model.degree)
    ]
    peer = WLS(y, design, 1.0 if weights is None else weights)
    classical = peer.fit()
    theirs = peer.fit(cov_type="HC3", use_t=True) if errors == "hc3" else classical
    for found, expected in [
        (ours.std_error, classical.bse),
        (ours.std_error_hc3, classical.HC3_se),
        (ours.t, theirs.tvalues),
        (ours.p, theirs.pvalues),
        (np.c_[ours.lower, ours.upper], theirs.conf_int(0.1)),
        (ours.r_squared, theirs.rsquared),
        (ours.adjusted_r_squared, theirs.rsquared_adj),
        (ours.residual_std**2, classical.scale),
        (ours.degrees_of_freedom, theirs.df_resid),
        (ours.condition_number, theirs.condition_number),
    ]:
        assert_allclose(found, expected, rtol=1e-9)


def test_rows_of_no_weight_are_as_if_absent():
    padded = summary_of(np.r_[X, 1e9 * X[:2]], np.r_[y, 0, 0], np.r_[np.ones(60), 0, 0])
    assert_allclose(padded.std_error_hc3, summary_of(X, y).std_error_hc3)
    assert str(padded) == str(summary_of(X, y))


@pytest.mark.parametrize(
    ("extra", "undetermined"), [(2 * X[:, 1], [2, 5]), (np.full(60, 0.7), [0, 5]), (0 * y, [5])]
)
def test_only_undetermined_estimates_lack_errors(extra, undetermined):
    summary = summary_of(np.c_[X, extra], y)
    expected = np.append(summary_of(X, y).std_error, 0)
    expected[undetermined] = np.nan
    assert_allclose(summary.std_error, expected)
    assert summary.condition_number == np.inf
    assert "combination of others" in str(summary)


def test_a_row_that_alone_fixes_an_estimate_leaves_the_other_hc3_errors():
    summary = summary_of(np.c_[X, np.arange(60) == 0], y)
    assert_allclose(
        summary.std_error_hc3, np.append(summary_of(X[1:], y[1:]).std_error_hc3, np.nan)
    )


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (jaxreg.Ridge(), "penalty"),
        (jaxreg.RidgeCV(), "penalty"),
        (LinearRegression(penalty=jaxreg.penalties.l2(1.0)), "penalty"),
        (LinearRegression(positive=True), "bounded"),
        (LinearRegression(degree=4), "more terms than rows"),
    ],
)
def test_no_p_values_where_they_do_not_hold(model, reason):
    summary = model.fit(X, y).summary(X, y)
    assert summary.p is summary.std_error is None
    assert reason in summary.note
    assert_allclose(summary.r_squared, model.score(X, y))


def test_no_p_values_for_another_loss_or_short_of_the_optimum():
    model = LinearRegression().fit(X, y)
    assert "loss" in model.set_params(loss=jaxreg.losses.huber()).summary(X, y).note
    model.coef_[0] += model.set_params(loss=None).summary(X, y).std_error[1] / 2
    assert "lower tol" in model.summary(X, y).note


def test_no_p_values_on_other_rows_or_with_none_to_spare():
    assert "rows and weights" in LinearRegression().fit(X[:30], y[:30]).summary(X, y).note
    assert "left over" in summary_of(X[:5], y[:5]).note


def test_a_lasso_shows_its_support_by_name():
    frame = pd.DataFrame(X, columns=list("abcd"))
    summary = jaxreg.Lasso(0.5).fit(frame, y).summary(frame, y)
    assert_array_equal(summary.support, [True, True, False, True, False])
    assert [line.split()[0] for line in str(summary).splitlines()[2:-1]] == ["intercept", "a", "c"]


def test_no_penalty_float32_and_several_targets_are_least_squares():
    expected = summary_of(X, y).std_error
    assert_allclose(jaxreg.Lasso(0).fit(X, y).summary(X, y).std_error, expected)
    assert_allclose(summary_of((X + 1e4).astype("f4"), y).std_error[1:], expected[1:], rtol=0.01)
    assert_allclose(
        [each.std_error for each in summary_of(X, np.c_[y, 2 * y])], np.outer([1, 2], expected)
    )


def test_degenerate_data():
    assert summary_of(X, np.full(60, 0.7)).r_squared == 1
    assert summary_of(0 * X, y, fit_intercept=False).r_squared == pytest.approx(0)


def test_bad_calls_are_named():
    with pytest.raises(NotFittedError):
        LinearRegression().summary(X, y)
    model = LinearRegression().fit(X, y)
    with pytest.raises(ValueError, match="2 targets"):
        model.summary(X, np.c_[y, y])
    with pytest.raises(ValueError, match="errors"):
        model.summary(X, y, errors="HC9")
