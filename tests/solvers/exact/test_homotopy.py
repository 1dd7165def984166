"""Lasso paths by kinks, against scikit-learn's least-angle regression and a gap computed here."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import lars_path

import jaxreg
from benchmarks.harness import alpha_max, lasso_gap, make_data
from jaxreg.solvers.exact import routes, screening


def by_least_angles(X, y, alphas):
    kinks, _, coefs = lars_path(X - X.mean(axis=0), y - y.mean(), method="lasso", max_iter=5000)
    return np.array([np.interp(-alphas, -kinks, coef) for coef in coefs]).T


def refuse(*_):
    raise AssertionError("the homotopy needed help")


@pytest.mark.parametrize("shape", [(200, 12), (300, 120), (40, 200), (40, 900), (60, 4000)])
def test_a_path_on_which_features_also_leave_needs_no_other_solver(monkeypatch, shape):
    monkeypatch.setattr(routes, "by_moments", refuse)
    monkeypatch.setattr(screening, "solve_quadratic", refuse)
    X, y = make_data(*shape, 0.97, seed=3)
    found = jaxreg.path(X + 5, y, eps=1e-3)
    assert np.any((found.coefs[:-1] != 0) & (found.coefs[1:] == 0))
    assert_allclose(found.coefs, by_least_angles(X, y, found.alphas), atol=1e-7)
    assert_allclose(found.intercepts, y.mean() - found.coefs @ (X + 5).mean(axis=0), atol=1e-9)


def test_a_single_elastic_net_on_small_wide_data_needs_no_other_solver(monkeypatch):
    monkeypatch.setattr(routes, "_solve_from", refuse)
    X, y = make_data(50, 600)
    alpha = alpha_max(X, y) / 10
    model = jaxreg.ElasticNet(alpha, l1_ratio=0.7).fit(X, y)
    assert lasso_gap(X, y, model.coef_, alpha, 0.7) <= 1e-12


def test_a_path_that_outruns_its_room_is_finished_by_the_others(monkeypatch):
    monkeypatch.setattr("jaxreg.solvers.exact.homotopy.MOST_SWEPT", 10 * 60)
    X, y = make_data(200, 60)
    found = jaxreg.path(X, y)
    assert_allclose(found.coefs, by_least_angles(X, y, found.alphas), atol=1e-9)


DEGENERATE = {
    "repeated columns": lambda X: X[:, np.arange(X.shape[1]) // 3] * (-1) ** np.arange(X.shape[1]),
    "means of others": lambda X: np.hstack([X, (X[:, 1:] + X[:, :-1]) / 2]),
    "constant columns": lambda X: np.where(np.arange(X.shape[1]) % 3, X, 2.5),
    "zeros and ones": lambda X: 1.0 * (X > 0.8),
    "repeated rows": lambda X: X[np.arange(len(X)) // 4],
    "unlike units": lambda X: X * np.geomspace(1e-3, 1e3, X.shape[1]),
}


@pytest.mark.parametrize("kind", DEGENERATE)
@pytest.mark.parametrize("shape", [(80, 20), (30, 300), (300, 600)])
def test_ties_and_dependent_columns_reach_the_gap(kind, shape):
    X, y = make_data(*shape)
    X, y = DEGENERATE[kind](X), np.round(y)
    found = jaxreg.path(X, y, alphas=30)
    assert found.converged.all()
    for coef, alpha in zip(found.coefs, found.alphas, strict=True):
        assert lasso_gap(X, y, coef, alpha) <= 1e-8
    assert lasso_gap(X, y, jaxreg.Lasso(alpha).fit(X, y).coef_, alpha) <= 1e-8


def test_an_elastic_net_path_on_wide_data_only_goes_down(monkeypatch):
    alphas, advance = [], screening._Search.advance
    monkeypatch.setattr(
        screening._Search, "advance", lambda s, a, *r: alphas.append(a[0]) or advance(s, a, *r)
    )
    jaxreg.path(*make_data(60, 1000), 0.5, eps=0.01)
    assert len(alphas) > 5
    assert np.all(np.diff(alphas) <= 0)
