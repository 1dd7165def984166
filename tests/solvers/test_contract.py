"""What every solver promises. The problems share their shapes, so that few programs compile."""

import os

import jax
import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import ElasticNet

from jaxreg import Params, objective, penalties, solve
from tests.compiling import compilations
from tests.data_sets import synthetic, weights_for

X, y = synthetic()
WEIGHTS = weights_for(y)
FREE = (-np.inf, np.inf)

pytestmark = pytest.mark.parametrize("solver", ["auto", "bgd", "sgd", "mbgd", "svrg", "saga"])


def tol(solver):
    return 1e-4 if solver in ("sgd", "mbgd") else 1e-8


def fit(solver, X=X, y=y, alpha=0.3, weights=WEIGHTS, bounds=FREE, **options):
    penalty = penalties.elastic_net(alpha, 0.9)
    return solve(
        X, y, penalty=penalty, solver=solver, sample_weight=weights, bounds=bounds, **options
    )


def assert_optimal(solver, solution, best=None, X=X, y=y, alpha=0.3, weights=WEIGHTS):
    """Converged, with a gap that is no less than the true distance from `best`."""
    if best is None:
        peer = ElasticNet(alpha, l1_ratio=0.9, tol=1e-13, max_iter=10**5).fit(X, y, weights)
        best = Params(peer.coef_, peer.intercept_)
    problem = {"penalty": penalties.elastic_net(alpha, 0.9), "sample_weight": weights}
    found, least = (objective(params, X, y, **problem) for params in (solution.params, best))
    unit = np.cov(y, aweights=weights, ddof=0) / 2
    assert solution.converged
    assert -1e-9 <= (found - least) / unit <= solution.gap + 1e-12
    assert solution.gap <= tol(solver)


def test_it_finds_the_optimum_with_exact_zeros(solver):
    solution = fit(solver)
    assert_optimal(solver, solution)
    assert (solution.params.coef == 0).tolist() == [False, True, False, True, False]
    assert_array_equal(fit(solver).params.coef, solution.params.coef)


def test_numpy_in_gives_float64_out_and_changes_nothing(solver):
    settings, environment = dict(jax.config.values), dict(os.environ)
    frozen = X.copy()
    frozen.flags.writeable = False
    coef = fit(solver, frozen).params.coef
    assert (type(coef), coef.dtype) == (np.ndarray, np.float64)
    assert (dict(jax.config.values), dict(os.environ)) == (settings, environment)


def test_a_new_alpha_compiles_nothing(solver):
    fit(solver)
    with compilations() as compiled:
        fit(solver, alpha=2)
    assert not compiled


def test_units_and_origins_do_not_matter(solver):
    changed = {"X": X * [1e3, 1, 1e-3, 1, 1] + 1e4, "y": 1e3 * y + 1e6, "alpha": 1e-3}
    assert_optimal(solver, fit(solver, **changed), **changed)


def test_constant_and_duplicate_columns(solver):
    changed = {"X": np.c_[X[:, :3], X[:, 0], np.full(60, 0.7)]}
    solution = fit(solver, **changed)
    assert_optimal(solver, solution, **changed)
    assert solution.params.coef[4] == 0


def test_rows_of_no_weight_do_not_count(solver):
    weights, wild = WEIGHTS * (np.arange(60) >= 2), X.copy()
    wild[:2] = 1e6
    assert_optimal(solver, fit(solver, wild, weights=weights), weights=weights)


def test_a_constant_y_has_gap_zero(solver):
    solution = fit(solver, y=np.full(60, 0.7))
    assert (solution.converged, solution.gap) == (True, 0)
    assert_allclose(np.append(*solution.params), [0, 0, 0, 0, 0, 0.7])


def test_bounds_hold_exactly(solver):
    lower, upper, root = np.array([-9, 0.2, -1, -9, -9]), 1.5, np.sqrt(WEIGHTS)
    limits = np.append(lower, -np.inf), [upper] * 5 + [np.inf]
    A = np.c_[X, np.ones(60)] * root[:, None]
    best = scipy.optimize.lsq_linear(A, y * root, limits, "bvls").x
    solution = fit(solver, alpha=0, bounds=(lower, upper))
    assert_optimal(solver, solution, Params(best[:5], best[5]), alpha=0)
    assert solution.params.coef[:3].tolist() == [1.5, 0.2, -1]


def test_each_target_is_its_own_fit(solver):
    both, second = fit(solver, y=np.c_[y, X[:, 1] - y]), fit(solver, y=X[:, 1] - y)
    assert both.converged.tolist() == [True, True]
    assert_allclose(both.params.coef[1], second.params.coef, atol=tol(solver) ** 0.5)
    assert_allclose(both.params.intercept[1], second.params.intercept, atol=tol(solver) ** 0.5)


def test_a_start_at_the_optimum_stays_there(solver):
    solution = fit(solver, init=fit("auto").params)
    assert (solution.converged, solution.n_iter) == (True, 0)


def test_wide_data_with_no_intercept(solver):
    X, y = synthetic(12, 20)
    penalty = penalties.elastic_net(0.5, 0.5)
    peer = ElasticNet(0.5, fit_intercept=False, tol=1e-13, max_iter=10**5).fit(X, y)
    solution = solve(X, y, penalty=penalty, solver=solver, fit_intercept=False)
    found, least = (
        objective(p, X, y, penalty=penalty) for p in (solution.params, Params(peer.coef_))
    )
    assert solution.params.intercept == 0
    assert (found - least) / (y @ y / 24) - 1e-12 <= solution.gap <= tol(solver)


def test_it_runs_under_jit_in_float32(solver):
    solution = jax.device_get(jax.jit(lambda X, y, alpha: fit(solver, X, y, alpha))(X, y, 0.3))
    assert solution.converged
    assert solution.params.coef.dtype == np.float32
    assert_allclose(solution.params.coef, fit("auto").params.coef, atol=0.05)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.where(X > 3, np.nan, X)}, "X contains NaN"),
        ({"y": np.where(y > 3, np.inf, y)}, "y contains infinity"),
        ({"y": y[1:]}, "inconsistent"),
        ({"weights": -WEIGHTS}, "sample_weight"),
        ({"bounds": (1, 0)}, "bounds"),
        ({"init": Params(np.ones(2))}, "init"),
    ],
)
def test_bad_input_is_named(solver, change, message):
    with pytest.raises(ValueError, match=message):
        fit(solver, **change)
