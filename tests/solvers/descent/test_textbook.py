"""At a given rate, every descent is the textbook's, iterate for iterate."""

import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

from jaxreg import BGD, MBGD, SAGA, SGD, SVRG, Params, Status, losses, objective, penalties, solve
from jaxreg.data import rows
from jaxreg.solvers.descent import base
from tests.data_sets import synthetic, weights_for
from tests.solvers.descent.textbook import descend, iterates

X, y = synthetic()
WEIGHTS = weights_for(y) * (np.arange(60) >= 7)
FIXED = {"max_iter": 6, "tol": None, "record_params": True}


def own_gradient(params, X, y, sample_weight=None):
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    slopes = weights * (X @ params.coef + params.intercept - y) / weights.sum()
    return Params(slopes @ X, slopes.sum())


@pytest.mark.parametrize("gradient", ["autodiff", "analytic"])
@pytest.mark.parametrize("moments", [True, False])
def test_line100_gives_the_published_digits(reference, gradient, moments):
    x, y = np.loadtxt(reference / "line100.csv", delimiter=",").T
    solver = BGD(1e-4, max_iter=1000, tol=None, gradient=gradient, moments=moments)
    solution = solve(x[:, None], y, loss=losses.squared_error, solver=solver)
    found = solution.params.intercept, *solution.params.coef, solution.history.objective[-1]
    assert_allclose(found, [0.0889365199374, 1.47774408519, 112.614810116], rtol=1e-11)
    assert (solution.status, solution.n_iter, solution.gap) == (Status.COMPLETED, 1000, None)


@pytest.mark.parametrize(
    ("solver", "textbook"),
    [
        (BGD(0.02, **FIXED, moments=True), {}),
        (BGD(0.02, **FIXED, gradient=own_gradient), {}),
        (BGD(0.02, **FIXED, l1="subgradient", moments=False), {"proximal": False}),
        (SGD(0.02, **FIXED, seed=3), {"batch_size": 1, "seed": 3}),
        (MBGD(0.02, **FIXED, batch_size=7), {"batch_size": 7, "seed": 0}),
        (
            MBGD(0.02, **FIXED, batch_size=7, shuffle=False, gradient=own_gradient),
            {"batch_size": 7},
        ),
        (MBGD(0.02, **FIXED, gradient="analytic"), {}),
        (SVRG(0.02, **FIXED, batch_size=7), {"batch_size": 7, "seed": 0, "method": "svrg"}),
        (SAGA(0.02, **FIXED, batch_size=7), {"batch_size": 7, "seed": 0, "method": "saga"}),
    ],
    ids=["moments", "own", "subgradient", "sgd", "mbgd", "in order", "one batch", "svrg", "saga"],
)
def test_with_weights_and_an_elastic_net(solver, textbook):
    problem = {"penalty": penalties.elastic_net(1.0, 0.8), "sample_weight": WEIGHTS}
    solution = solve(X, y, solver=solver, **problem)
    wanted = descend(X, y, 0.02, 6, weights=WEIGHTS, l1=0.8, l2=0.2, **textbook)
    assert_allclose(iterates(solution), wanted, rtol=1e-11)
    objectives = [objective(Params(w[:-1], w[-1]), X, y, **problem) for w in wanted]
    assert_allclose(solution.history.objective, objectives, rtol=1e-11)


@pytest.mark.parametrize(("bad", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_bad_value_is_found_with_no_pass_of_its_own(bad, word):
    spoilt, solver = X.copy(), MBGD(0.02, **FIXED, batch_size=7, gradient=own_gradient)
    spoilt[3, 2] = bad  # In a row of no weight.
    with pytest.raises(ValueError, match=rf"{word} at X\[3, 2\]"):
        solve(spoilt, y, solver=solver, sample_weight=WEIGHTS)


def test_a_schedule_counts_steps_across_passes():
    def schedule(count):
        return 0.03 / (1 + count / 4)

    solution = solve(X, y, loss=losses.log_cosh, solver=MBGD(schedule, **FIXED, batch_size=25))
    assert_allclose(iterates(solution), descend(X, y, schedule, 6, 25, seed=0, slope=np.tanh), 1e-6)


def test_optax_sgd_is_the_plain_step():
    solver = MBGD(optimizer=optax.sgd(0.02), **FIXED, batch_size=7)
    solution = solve(X, y, penalty=penalties.l2(0.5), solver=solver)
    assert_allclose(iterates(solution), descend(X, y, 0.02, 6, 7, seed=0, l2=0.5), rtol=1e-11)


@pytest.mark.parametrize(
    ("solver", "textbook"),
    [
        (BGD(0.02, **FIXED), {}),
        (SAGA(0.02, **FIXED, gradient="analytic"), {"batch_size": 1, "seed": 0, "method": "saga"}),
    ],
)
def test_borrowed_float32_rows_read_by_threads(monkeypatch, solver, textbook):
    monkeypatch.setattr(base, "WORTH_THREADS", 0)
    monkeypatch.setattr(rows, "WORTH_BORROWING", 0)
    monkeypatch.setattr(rows, "CACHED_BLOCK", 64)
    X, y = synthetic(300)
    X = X.astype(np.float32)
    solution = solve(X, y, loss=losses.huber(0.5), solver=solver)
    wanted = descend(X, y, 0.02, 6, slope=lambda residual: residual.clip(-0.5, 0.5), **textbook)
    assert solution.params.coef.dtype == np.float32
    assert_allclose(iterates(solution), wanted, rtol=1e-7)
