"""The host's pass, in each of its layouts, against NumPy's covariances."""

import multiprocessing
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxreg.data.dataset import Dataset


def assert_moments(X, Y, weights=None):
    moments = Dataset.checked(X, Y, weights).moments()
    both, size = np.c_[X, Y].astype(np.longdouble), X.shape[1]
    means = np.average(both, axis=0, weights=weights)
    expected = np.cov((both - means).astype(float).T, aweights=weights, ddof=0)
    unit = np.sqrt(expected.diagonal())
    assert_allclose(np.append(moments.x_mean, moments.y_mean), means, rtol=1e-13, atol=1e-13)
    assert_allclose(moments.yy, unit[size:] ** 2, rtol=1e-12)
    error = (np.c_[moments.xx, moments.xy] - expected[:size]) / np.outer(unit[:size], unit)
    assert np.abs(error).max() < 1e-12


@pytest.mark.parametrize("shape", [(50, 3), (70_000, 3), (9000, 40)])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(("mean", "dtype"), [(0, "f8"), (1e6, "f8"), (1e3, "f4")])
@pytest.mark.parametrize(("n_targets", "weighted"), [(1, False), (4, False), (1, True)])
def test_moments_equal_numpys(shape, order, mean, dtype, n_targets, weighted):
    rng = np.random.default_rng(0)
    X = np.asarray(mean + rng.normal(size=shape), dtype, order)
    weights = rng.integers(3, size=len(X)) * 1e-200 if weighted else None
    assert_moments(X, 1e6 + rng.normal(size=(len(X), n_targets)), weights)


def test_sampled_rows_that_are_all_outliers_cost_no_digits():
    X = np.random.default_rng(0).normal(size=(3_200_000, 1))
    X[::100_000] += 1e4
    assert_moments(X, X**2)


def pass_in_threads():
    X = np.random.default_rng(0).normal(size=(20_000, 30))
    assert_moments(X, X[:, :1])


@pytest.mark.skipif(sys.platform != "linux", reason="forking is Linux's default only")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_gets_threads_of_its_own():
    pass_in_threads()
    child = multiprocessing.get_context("fork").Process(target=pass_in_threads, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
