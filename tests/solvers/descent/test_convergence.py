import numpy as np
import optax
import pytest
import scipy.optimize
from numpy.testing import assert_allclose
from sklearn import linear_model

from jaxreg import BGD, MBGD, SAGA, SGD, SVRG, Params, Status, losses, objective, penalties, solve
from jaxreg.data.dataset import Dataset
from jaxreg.solvers.descent.stability import largest_stable_rate
from jaxreg.solvers.problem import Problem
from tests.data_sets import H, h, load, synthetic

X, y = synthetic()


def excess(solution, X, y, alpha, l1_ratio):
    """Over scikit-learn's optimal objective, in the unit of the gap."""
    peer = linear_model.ElasticNet(alpha, l1_ratio=l1_ratio, tol=1e-13, max_iter=10**6)
    if alpha * l1_ratio == 0:
        peer = linear_model.Ridge(alpha * len(y), solver="svd")
    best = Params(peer.fit(X, y).coef_, peer.intercept_)
    penalty = penalties.elastic_net(alpha, l1_ratio)
    values = [objective(params, X, y, penalty=penalty) for params in (solution.params, best)]
    return (values[0] - values[1]) / (y.var() / 2)


@pytest.mark.parametrize("name", ["boston", "california", "hitters"])
@pytest.mark.parametrize("solver", [BGD(), SGD(), MBGD()], ids=["bgd", "sgd", "mbgd"])
def test_defaults_converge_on_raw_data(reference, name, solver):
    X, y = load(reference, name)
    for alpha, l1_ratio in (0, 0), (0.1, 0), (0.01 * y.std(), 1), (0.1, 0.5):
        solution = solve(X, y, penalty=penalties.elastic_net(alpha, l1_ratio), solver=solver)
        assert solution.converged
        assert excess(solution, X, y, alpha, l1_ratio) - 1e-13 <= solution.gap <= solver.tol


@pytest.mark.parametrize("method", [SVRG, SAGA])
def test_variance_reduction_converges_linearly_at_a_fixed_rate(method):
    solution = solve(X, y, penalty=penalties.elastic_net(0.1), solver=method(0.004, tol=1e-10))
    assert solution.converged
    assert excess(solution, X, y, 0.1, 0.5) <= 1e-10
    gaps = solution.history.objective - solution.history.objective[-1]
    quarter = solution.n_iter // 4
    falls = np.diff(np.log(gaps[[quarter, 2 * quarter, 3 * quarter]]))
    assert falls[1] == pytest.approx(falls[0], rel=0.1)
    assert falls[1] < -4


@pytest.mark.parametrize("solver", [BGD(), SGD()], ids=["bgd", "sgd"])
def test_a_robust_loss_reaches_scipys_optimum(solver):
    """One long row makes SGD undo passes, and such a pass must not count as converged."""
    long = np.vstack([X[1:], 30 * X[0]])
    loss = losses.huber(0.3)

    def value(w):
        return objective(Params(w[:-1], w[-1]), long, y, loss=loss)

    best = scipy.optimize.minimize(value, np.zeros(6), method="SLSQP", tol=1e-14).fun
    solution = solve(long, y, loss=loss, solver=solver)
    assert solution.converged
    assert (
        value(np.append(*solution.params)) - best <= 3 * solver.tol * loss(np.median(y), y).mean()
    )


@pytest.mark.parametrize("optimizer", [optax.adam(0.05), optax.lbfgs()], ids=["adam", "lbfgs"])
def test_optimisers_find_the_lasso_and_its_zeros(optimizer):
    solution = solve(X, y, penalty=penalties.elastic_net(0.3, 1), solver=BGD(optimizer=optimizer))
    assert solution.converged
    assert excess(solution, X, y, 0.3, 1) <= 1e-8
    assert (solution.params.coef == 0).tolist() == [False, True, False, True, False]


@pytest.mark.parametrize("method", [BGD, SGD])
def test_too_large_a_rate_diverges_with_finite_params(method):
    for rate, max_iter in (0.01, 10_000), (1e300, 10_000), (1e-5, 2):
        solution = solve(H * [1000, 1, 1], h, solver=method(rate, max_iter))
        assert solution.status == Status.DIVERGED
        assert np.isfinite([*np.append(*solution.params), *solution.history.objective]).all()


def test_the_largest_stable_rate_is_sharp():
    rate = largest_stable_rate(Problem(Dataset.checked(X, y), penalties.elastic_net(0.0)), None)
    assert rate == pytest.approx(2 * 60 / np.linalg.norm(np.c_[X, np.ones(60)], 2) ** 2, rel=1e-5)
    for factor, status in (0.99, Status.CONVERGED), (1.01, Status.DIVERGED):
        assert solve(X, y, solver=BGD(factor * rate)).status == status


def test_running_out_of_passes_reports_the_true_gap():
    solution = solve(X, y, solver=BGD(0.01, max_iter=700))
    assert (solution.status, len(solution.history.objective)) == (Status.MAX_ITER, 700)
    assert_allclose(solution.gap, excess(solution, X, y, 0, 0), rtol=1e-6)


def test_a_tol_out_of_reach_stalls():
    solution = solve(X, y, penalty=penalties.elastic_net(0.1), solver=BGD(tol=0))
    assert solution.status == Status.STALLED
    assert solution.gap < 1e-14


def test_a_wrong_gradient_cannot_vouch_for_itself():
    def ignores_the_intercept(params, X, y):
        return Params((X @ params.coef - y) @ X / len(y), 0.0)

    solver = BGD(0.05, max_iter=500, gradient=ignores_the_intercept)
    assert solve(X, y, loss=losses.huber(100.0), solver=solver).status == Status.MAX_ITER
