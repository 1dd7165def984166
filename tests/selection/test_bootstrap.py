import tracemalloc

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso

import jaxreg
from jaxreg import penalties
from tests.data_sets import synthetic, weights_for

X, y = synthetic(600, 6)
LASSO = {"penalty": penalties.l1(0.1)}


@pytest.mark.parametrize(("shape", "count"), [((600, 6), 260), ((600, 6), 5), ((20, 30), 5)])
def test_each_resample_equals_a_fit_to_the_drawn_rows(shape, count):
    X, y = synthetic(*shape)
    found = jaxreg.bootstrap(X, y, count, seed=3, **LASSO)
    draws = np.random.default_rng(3).integers(len(y), size=(count, len(y)))
    assert found.converged.all()
    for index in (0, 1, count - 1):
        peer = Lasso(0.1, tol=1e-13, max_iter=10**6).fit(X[draws[index]], y[draws[index]])
        assert_allclose(found.coefs[index], peer.coef_, atol=1e-6)
        assert_allclose(found.intercepts[index], peer.intercept_, atol=1e-6)


def test_intervals_and_selection_frequency():
    found = jaxreg.bootstrap(X, y, 400, level=0.9, **LASSO)
    inside = (found.lower.coef < found.coefs) & (found.coefs < found.upper.coef)
    assert_array_equal(inside[:, ::2].mean(axis=0), 0.9)
    assert found.lower.intercept < found.params.intercept < found.upper.intercept
    assert_array_equal(found.selection_frequency[::2], 1)
    assert np.all(found.selection_frequency[1::2] < 0.9)


def test_the_spread_of_least_squares_is_the_robust_standard_error():
    found = jaxreg.bootstrap(X, y, 1000, penalty=penalties.l1(1e-9))
    errors = jaxreg.LinearRegression().fit(X, y).summary(X, y).std_error_hc3
    assert_allclose(np.c_[found.intercepts, found.coefs].std(axis=0), errors, rtol=0.08)


def test_rows_of_no_weight_are_as_if_absent_and_targets_are_apart():
    weights = weights_for(y)
    plain = jaxreg.bootstrap(X, y, 4, sample_weight=weights, **LASSO)
    rows, targets = np.r_[1e9 * X[:2], X], np.r_[y[:2], y][:, None] * [1, -1]
    both = jaxreg.bootstrap(rows, targets, 4, sample_weight=np.r_[0, 0, weights], **LASSO)
    assert_allclose(both.coefs, np.stack([plain.coefs, -plain.coefs], axis=1), atol=1e-8)
    assert both.lower.coef.shape == both.selection_frequency.shape == (2, 6)


def test_a_descent_finds_the_same_resamples():
    found = jaxreg.bootstrap(X, y, 3, solver="bgd", **LASSO)
    assert_allclose(found.coefs, jaxreg.bootstrap(X, y, 3, **LASSO).coefs, atol=2e-3)


def test_memory_grows_only_by_the_coefficients():
    def peak(count):
        tracemalloc.start()
        jaxreg.bootstrap(X, y, count, **LASSO)
        with_count = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return with_count

    jaxreg.bootstrap(X, y, 100, **LASSO)
    # JAX may hold one more batch of weights at the peak, so the span is many batches long.
    assert peak(11_000) - peak(1000) < 0.1 * 10_000 * y.nbytes


@pytest.mark.parametrize("option", [{"n_resamples": 0}, {"level": 95}, {"seed": -1}])
def test_impossible_options_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        jaxreg.bootstrap(X, y, **option)


def test_under_a_transform_it_says_what_to_do():
    with pytest.raises(TypeError, match="vmap solve"):
        jax.jit(lambda y: jaxreg.bootstrap(X, y))(y)
