"""Steps in pairs, in the rows' span and on rows read in place are still the textbook's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxreg import BGD, MBGD, SAGA, SGD, Params, Status, losses, objective, penalties, solve
from jaxreg.data import padded_rows, rows
from jaxreg.solvers.descent import pairs
from jaxreg.solvers.descent.span import Span
from tests.compiling import compilations
from tests.data_sets import synthetic, weights_for
from tests.solvers.descent.test_textbook import FIXED
from tests.solvers.descent.textbook import descend, iterates

RATE = 0.002
ONE_ROW = {"batch_size": 1, "seed": 0}


def assert_same(found, wanted):
    assert_allclose(found, wanted, rtol=0, atol=1e-12 * np.abs(wanted).max())


def calls(monkeypatch, owner, name):
    """A list that gains an entry for each call."""
    function, made = getattr(owner, name), []
    monkeypatch.setattr(owner, name, lambda *args: made.append(args) or function(*args))
    return made


@pytest.fixture
def spans(monkeypatch):
    return calls(monkeypatch, Span, "in_features")


@pytest.fixture(params=["padded", "borrowed"])
def either_rows(request, monkeypatch):
    if request.param == "borrowed":
        monkeypatch.setattr(padded_rows, "WORTH_PADDING", 0)
        monkeypatch.setattr(rows, "WORTH_BORROWING", 0)
    for module in rows, padded_rows:
        monkeypatch.setattr(module, "GATHER", 1000)


@pytest.mark.parametrize(("width", "long_row"), [(21, 4096), (7, 7)], ids=["pairs", "in place"])
@pytest.mark.usefixtures("either_rows")
def test_an_odd_number_of_weighted_rows(width, long_row, monkeypatch):
    monkeypatch.setattr(rows, "LONG_ROW", long_row)
    X, y = synthetic(301, width)
    weights = weights_for(y) * (np.arange(301) >= 7)
    problem = {"penalty": penalties.elastic_net(1.0, 0.8), "loss": losses.huber(2.0)}
    solution = solve(X, y, solver=SGD(RATE, **FIXED), sample_weight=weights, **problem)
    options = {"weights": weights, "l1": 0.8, "l2": 0.2, "slope": lambda r: r.clip(-2, 2)}
    assert_same(iterates(solution), descend(X, y, RATE, 6, **ONE_ROW, **options))


@pytest.mark.usefixtures("on_the_host")
def test_auto_takes_the_same_steps_in_pairs(monkeypatch):
    def fit():
        options = {"penalty": penalties.l1(0.1), "bounds": (-1, 1)}
        return iterates(solve(*synthetic(61, 21), solver=SGD(**FIXED), **options))

    paired, found = calls(monkeypatch, pairs, "RowSlopes"), fit()
    monkeypatch.setattr(pairs, "WIDTHS", ())
    assert_same(found, fit())
    assert len(paired) == 1


@pytest.mark.parametrize("shape", [(141, 131), (21, 70)], ids=["pairs", "span"])
def test_with_no_intercept(shape):
    X, y = synthetic(*shape)
    solution = solve(
        X, y, penalty=penalties.l2(0.3), solver=SGD(RATE, **FIXED), fit_intercept=False
    )
    assert_same(iterates(solution), descend(X, y, RATE, 6, **ONE_ROW, l2=0.3, intercept=False))


@pytest.mark.parametrize("shape", [(61, 21), (21, 70)], ids=["pairs", "span"])
def test_divergence_leaves_finite_params_and_a_bad_value_is_named(shape):
    X, y = synthetic(*shape)
    for rate in 1.0, 1e300:
        solution = solve(X, y, penalty=penalties.l2(0.3), solver=SGD(rate, **FIXED))
        assert solution.status == Status.DIVERGED
        assert np.isfinite(np.append(*solution.params)).all()
    X[3, 2] = np.nan
    with pytest.raises(ValueError, match=r"NaN at X\[3, 2\]"):
        solve(X, y, penalty=penalties.l2(0.3), solver=SGD(RATE, **FIXED))


@pytest.mark.parametrize(
    ("solver", "textbook"),
    [
        (SGD(RATE, **FIXED), ONE_ROW),
        (BGD(RATE, **FIXED), {}),
        (SAGA(RATE, **FIXED, batch_size=4), {"batch_size": 4, "seed": 0, "method": "saga"}),
    ],
    ids=["sgd", "bgd", "saga"],
)
def test_the_span_of_dependent_rows(solver, textbook, spans):
    X, y = synthetic(21, 70)
    X -= X.mean(axis=0)
    X[1], X[2], X[3], X[:, 0] = X[0], 0, 1e-9 * X[3], 1e-6 * X[:, 0]
    weights = weights_for(y) * (np.arange(21) != 5)
    problem = {"penalty": penalties.l2(0.3), "loss": losses.log_cosh, "sample_weight": weights}
    solution = solve(X, y, solver=solver, **problem)
    wanted = descend(X, y, RATE, 6, weights=weights, l2=0.3, slope=np.tanh, **textbook)
    assert spans
    assert_same(iterates(solution), wanted)
    assert_same(np.append(*solution.params), wanted[-1])
    objectives = [objective(Params(w[:-1], w[-1]), X, y, **problem) for w in wanted]
    assert_same(solution.history.objective, objectives)


def test_one_span_serves_every_target_and_other_shapes_compile_nothing(spans):
    solver = MBGD(RATE, **FIXED, batch_size=4)
    solve(*synthetic(21, 70), solver=solver)
    X, y = synthetic(30, 99)
    with compilations() as compiled:
        found = solve(X, np.c_[y, y**2], solver=solver).params
    assert not compiled
    for index, target in enumerate([y, y**2]):
        assert_same(found.coef[index], descend(X, target, RATE, 6, 4, seed=0)[-1, :-1])


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": penalties.l1(0.1)},
        {"penalty": penalties.l2(np.linspace(0, 1, 70))},
        {"bounds": (0, None)},
        {"init": Params(np.ones(70))},
        {"solver": BGD("auto", 3, None)},
        {"solver": BGD(RATE, 3, 1e-4)},
    ],
    ids=["l1", "l2 by feature", "bounds", "init", "auto", "tol"],
)
def test_what_tells_features_apart_stays_out_of_the_span(options, spans):
    solve(*synthetic(21, 70), **{"solver": BGD(RATE, 3, None), **options})
    assert not spans
