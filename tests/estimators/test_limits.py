"""Memory, settings, threads and progress."""

import gc
import io
import os
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from joblib import Parallel, delayed
from numpy.testing import assert_allclose
from sklearn.base import clone
from threadpoolctl import threadpool_info, threadpool_limits

import jaxreg
from benchmarks.harness import make_data
from jaxreg import _progress
from jaxreg.data import host_pass
from tests.compiling import compilations


@pytest.mark.parametrize(
    ("model", "n_features"),
    [
        (jaxreg.LinearRegression(), 100),
        (jaxreg.Lasso(0.1), 400),
        (jaxreg.LassoCV(cv=10), 100),
        (jaxreg.RidgeCV(), 100),
        (jaxreg.Ridge(degree=2), 10),
    ],
    ids=str,
)
@pytest.mark.parametrize("order", ["C", "F"])
@threadpool_limits.wrap(limits=2)
def test_a_tall_fit_takes_under_a_quarter_of_x(model, n_features, order):
    X, y = make_data(12_000_000 // n_features, n_features)
    X = np.asarray(X, order=order)
    model.fit(X[:2000], y[:2000])
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4


@pytest.mark.parametrize(
    ("shape", "degree"), [((1000, 100), 10), ((1_000_000, 30), 5), ((100_000, 60), 5)]
)
def test_a_job_that_cannot_fit_is_refused_at_once_with_its_size(shape, degree):
    X = np.broadcast_to(np.arange(shape[0], dtype=float)[:, None], shape)
    for model in (jaxreg.LinearRegression(degree=degree), jaxreg.RidgeCV(degree=degree)):
        with pytest.raises((ValueError, MemoryError), match=r"[\d,]+ [MGT]B"):
            model.fit(X, X[:, 0])


@threadpool_limits.wrap(limits=2)
def test_threads_give_the_serial_answers_and_leave_settings_alone():
    X, y = make_data(20_000, 30)
    models = [
        jaxreg.Lasso(0.01),
        jaxreg.RidgeCV(),
        jaxreg.LassoCV(),
        jaxreg.Ridge(solver="bgd"),
    ] * 2

    def fit(model):
        return clone(model).fit(X, y).coef_

    def settings():
        threads = {library["filepath"]: library["num_threads"] for library in threadpool_info()}
        return threads, dict(os.environ), dict(jax.config.values)

    expected, before = list(map(fit, models)), settings()
    with ThreadPoolExecutor(4) as pool:
        assert_allclose(list(pool.map(fit, models)), expected, atol=1e-12)
    assert settings() == before
    in_processes = Parallel(2)(delayed(clone(model).fit)(X, y) for model in models[:2])
    assert_allclose([model.coef_ for model in in_processes], expected[:2], atol=1e-12)


def test_exact_fits_of_many_sizes_compile_nothing_and_keep_nothing():
    def fit_all(sizes):
        for size in sizes:
            X, y = make_data(40 + size, 3 * size)
            for model in (jaxreg.Ridge(), jaxreg.Lasso(0.1), jaxreg.LassoCV(alphas=3, eps=0.1)):
                model.fit(X, y).predict(X)

    fit_all(range(1, 100, 10))
    tracemalloc.start()
    with compilations() as compiled:
        fit_all(range(2, 100, 5))
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert not compiled
    assert kept < 100_000


def test_the_functions_load_neither_scikit_learn_nor_matplotlib():
    code = (
        "import sys, jaxreg; assert 'jax' not in sys.modules; jaxreg.solve([[0], [1]], [0, 1]); "
        "jaxreg.path; assert not {'sklearn', 'matplotlib'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


class Screen(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("output", "seconds", "enabled", "shown"),
    [
        (Screen, 0, True, True),
        (Screen, 60, True, False),
        (Screen, 0, False, False),
        (io.StringIO, 0, True, False),
    ],
    ids=["long on a terminal", "short", "turned off", "in a pipe"],
)
def test_a_bar_shows_only_where_it_is_wanted(monkeypatch, output, seconds, enabled, shown):
    monkeypatch.setattr(sys, "stderr", output())
    monkeypatch.setattr(_progress, "QUIET_SECONDS", seconds)
    jaxreg.set_progress(enabled)
    try:
        jaxreg.LassoCV().fit(*make_data(100, 5))
    finally:
        jaxreg.set_progress(True)
    assert ("folds" in sys.stderr.getvalue()) == shown
    assert shown or not sys.stderr.getvalue()


@pytest.mark.usefixtures("on_the_host")
def test_ctrl_c_stops_a_pass_early_and_leaves_the_model_as_it_was(monkeypatch):
    X, y = make_data(200_000, 30)
    model = jaxreg.Ridge().fit(X[:100, :3], y[:100])
    read, summarise = [], host_pass._products

    def slowly(block, **options):
        read.append(len(block.X))
        if len(read) == 3:
            raise KeyboardInterrupt
        time.sleep(0.01)
        return summarise(block, **options)

    monkeypatch.setattr(host_pass, "_products", slowly)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert sum(read) < len(X) / 2
    assert model.n_features_in_ == len(model.coef_) == 3
