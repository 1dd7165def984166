"""Data sets of many sizes share compiled code, and the padding that allows it changes nothing."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreg
from jaxreg import BGD, MBGD, SAGA, SGD, SVRG
from jaxreg.data import padded_rows
from jaxreg.losses import half_squared_error, huber
from jaxreg.penalties import l1
from jaxreg.solvers.descent import forgetting
from tests.compiling import compilations
from tests.data_sets import synthetic

STEPS = {"max_iter": 3, "tol": None}
CASES = {
    "bgd": (BGD(**STEPS), huber(1.0)),
    "sgd": (SGD(**STEPS), half_squared_error),
    "own loss": (SGD(**STEPS), lambda prediction, y: jnp.sqrt(1 + (prediction - y) ** 2)),
    "mbgd": (MBGD(**STEPS, batch_size=50), huber(1.0)),
    "one batch": (MBGD(**STEPS, batch_size=1000, gradient="analytic"), half_squared_error),
    "svrg": (SVRG(0.01, **STEPS, batch_size=7, shuffle=False), half_squared_error),
    "saga": (SAGA(**STEPS, batch_size=50), half_squared_error),
}


@pytest.mark.parametrize("name", CASES)
def test_other_row_counts_compile_nothing_and_take_the_same_steps(name, monkeypatch):
    solver, loss = CASES[name]

    def fit(n_rows):
        weights = np.linspace(0, 2, n_rows) if name in ("mbgd", "saga") else None
        options = {"loss": loss, "penalty": l1(0.05), "sample_weight": weights}
        return jaxreg.solve(*synthetic(n_rows, 4), solver=solver, **options)

    fit(600)
    with compilations() as compiled:
        found = [fit(n_rows) for n_rows in (768, 701, 513)][-1]
    assert not compiled
    monkeypatch.setattr(padded_rows, "WORTH_PADDING", 0)
    expected = fit(513)
    assert_allclose(np.append(*found.params), np.append(*expected.params), rtol=1e-10)
    assert_allclose(found.history.objective, expected.history.objective, rtol=1e-10)


def test_old_shapes_are_forgotten(monkeypatch):
    def compiles(n_features):
        with compilations() as compiled:
            jaxreg.solve(*synthetic(20, n_features), solver=BGD(0.01, **STEPS, moments=False))
        return bool(compiled)

    monkeypatch.setattr(forgetting, "MOST_SHAPES", 2)
    monkeypatch.setattr(forgetting, "_shapes", set())
    compiles(1), compiles(2)
    assert [compiles(n_features) for n_features in (1, 17, 17, 1)] == [False, True, False, True]
