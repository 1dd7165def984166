"""Synthetic data has the law that was asked for, and one seed gives one set of rows."""

import math
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

from jaxreg import polynomial_features
from jaxreg.datasets import make_regression, stream_regression

OPTIONS = {"correlation": 0.5, "outliers": 0.1, "scales": [1, 10, 0.1, 1], "seed": 3}


@pytest.mark.parametrize(("n_rows", "chunk_size"), [(50, 1), (150_000, 7001), (150_000, 10**6)])
def test_rows_do_not_depend_on_the_chunks_or_on_how_many_follow(n_rows, chunk_size):
    X, y, coef = make_regression(200_000, 4, **OPTIONS)
    chunks, same_coef = stream_regression(n_rows, 4, chunk_size=chunk_size, **OPTIONS)
    assert len(chunks) == math.ceil(n_rows / chunk_size)
    for whole, parts in zip((X, y), zip(*chunks, strict=True), strict=True):
        assert_array_equal(np.concatenate(parts), whole[:n_rows], strict=True)
    assert_array_equal(coef, same_coef)


def test_chunks_can_be_shared_out_and_reached_directly():
    chunks, _ = stream_regression(10**12, 4, chunk_size=10)
    assert_array_equal(chunks[1::2][3][0], chunks[7][0])
    assert len(chunks[1::2]) == 5 * 10**10
    assert not np.isin(chunks[-1][1], chunks[0][1]).any()
    chunks[0][0][:] = 0
    assert chunks[0][0].all()


def test_rows_do_not_depend_on_the_number_of_devices():
    script = """
import jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxreg.datasets import make_regression
wanted = make_regression(100_000, 4, dtype="f4")
for count in (1, 4):
    rows = NamedSharding(Mesh(jax.devices()[:count], "rows"), PartitionSpec("rows"))
    X, y, _ = make_regression(100_000, 4, device=rows)
    assert len(X.devices()) == len(y.devices()) == count
    assert np.array_equal(X, wanted[0]) and np.array_equal(y, wanted[1])
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_a_device_gets_jax_arrays_in_its_default_precision():
    X, y, _ = make_regression(9, 4, device=jax.devices()[0])
    assert isinstance(X, jax.Array)
    assert X.dtype == y.dtype == np.float32
    assert_array_equal(X, make_regression(9, 4, dtype="f4")[0])


@pytest.mark.parametrize("correlation", [0, 0.8, -0.5])
def test_columns_and_noise_follow_their_law(correlation):
    scales = np.array([1, 1e3, 1e-3, 2])
    X, y, coef = make_regression(
        200_000, 4, correlation=correlation, scales=scales, snr=4, intercept=5, n_informative=3
    )
    noise = y - X @ coef - 5
    assert np.count_nonzero(coef) == 3
    assert_allclose(np.var(X @ coef) / np.var(noise), 4, rtol=0.02)
    standard = np.c_[X / scales, noise / noise.std()]
    wanted = np.eye(5)
    wanted[:4, :4] = float(correlation) ** np.abs(np.subtract.outer(range(4), range(4)))
    assert_allclose(np.cov(standard.T), wanted, atol=0.015)
    assert_allclose(standard[1:].T @ standard[:-1] / len(X), 0, atol=0.015)
    assert min(scipy.stats.kstest(column, "norm").pvalue for column in standard.T) > 1e-3
    assert len(np.unique(y)) == len(y)


def test_seeds_give_unrelated_rows():
    first, second = (make_regression(100_000, 4, seed=seed)[0] for seed in (0, 1))
    assert_allclose(first.T @ second / len(first), 0, atol=0.015)


def test_a_polynomial_truth_is_in_the_order_of_polynomial_features():
    options = {"degree": 3, "scales": [2, 0.1], "intercept": -1}
    X, exact, coef = make_regression(100_000, 2, snr=math.inf, **options)
    assert_allclose(exact, polynomial_features(X, 3) @ coef - 1, atol=1e-11)
    noisy = make_regression(100_000, 2, snr=2, **options)[1]
    assert_allclose(exact.var() / (noisy - exact).var(), 2, rtol=0.1)


def test_outliers_are_that_share_of_the_rows():
    X, y, coef = make_regression(100_000, 4, snr=math.inf, outliers=0.05)
    errors = (y - X @ coef)[np.abs(y - X @ coef) > 1e-9]
    assert_allclose(len(errors), 5000, rtol=0.05)
    assert_allclose(errors.std(), 10 * np.std(X @ coef), rtol=0.05)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("n_rows", 0), ("n_features", 2.5), ("chunk_size", 0), ("n_informative", 5)],
        *[("correlation", 1.5), ("correlation", np.nan), ("snr", 0), ("scales", [1, 2])],
        *[("scales", -1), ("outliers", 2), ("degree", 0), ("intercept", np.inf), ("seed", -1)],
        *[("dtype", int), ("device", "cpu")],
    ],
)
def test_an_impossible_option_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        stream_regression(**{"n_rows": 10, "n_features": 4, name: value})
