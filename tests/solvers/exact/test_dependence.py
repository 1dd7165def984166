"""Indicators for every level of a category depend on each other exactly."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from jaxreg import LinearRegression, Ridge
from jaxreg.solvers.exact import direct
from tests.data_sets import categories, weights_for


def shortest(X, y, weights=None, fit_intercept=True):
    """By the SVD, with the rank."""
    X, weights = X.toarray(), np.ones(len(y)) if weights is None else weights
    if fit_intercept:
        X, y = X - weights @ X / weights.sum(), y - weights @ y / weights.sum()
    coef, _, rank, _ = np.linalg.lstsq(X * weights[:, None] ** 0.5, y * weights**0.5, rcond=1e-11)
    return coef, rank


def refuse(*_):
    raise AssertionError("the rows were factorised")


@pytest.mark.parametrize("is_dense", [False, True])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_exact_relations_need_no_qr_of_the_rows(monkeypatch, is_dense, is_weighted, fit_intercept):
    monkeypatch.setattr(direct, "compressed_rows", refuse)
    X, y = categories(6000, (2, 7, 90))
    X = scipy.sparse.hstack([0.1 * X, X[:, :1], 0 * X[:, :1]], format="csr")
    weights = weights_for(y) if is_weighted else None
    model = LinearRegression(fit_intercept=fit_intercept)
    model.fit(X.toarray() if is_dense else X, y, weights)
    coef, rank = shortest(X, y, weights, fit_intercept)
    assert model.rank_ == rank
    assert_allclose(model.coef_, coef, atol=1e-9)


def test_a_vanishing_ridge_on_them_is_the_shortest_fit():
    X, y = categories(6000, (2, 7, 90))
    assert_allclose(Ridge(1e-12).fit(X, y).coef_, shortest(X, y)[0], atol=1e-9)


@pytest.mark.parametrize("difference", [1e-5, 1e-8, 1e-11])
def test_a_relation_that_only_nearly_holds_is_fitted(difference):
    X, y = categories(6000, (2, 7, 90))
    X, extra = X.toarray(), np.random.default_rng(1).normal(size=len(y))
    X, y = np.c_[X, X[:, 0] + difference * extra], y + 5 * extra
    model = LinearRegression().fit(X, y)
    assert model.rank_ == X.shape[1] - 3
    assert model.coef_[-1] * difference == pytest.approx(5, rel=0.02)


@pytest.mark.parametrize("route", ["moments", "rows", "stream"])
def test_rounded_means_of_a_long_sparse_table_add_no_rank(monkeypatch, route):
    X, y = categories(100_000, (2, 5, 60))
    X, model = 0.1 * X, LinearRegression()
    if route == "rows":
        monkeypatch.setattr(direct, "root_of_moments", lambda *_: None)
    model.fit_stream([(X, y)]) if route == "stream" else model.fit(X, y)
    coef, rank = shortest(X, y)
    assert model.rank_ == rank == X.shape[1] - 3
    assert_allclose(model.coef_, coef, atol=1e-9)


@pytest.mark.parametrize("n_copies", [0, 30])
def test_lsqr_shortens_its_answer_beside_columns_in_other_units(monkeypatch, n_copies):
    monkeypatch.setattr("jaxreg.solvers.exact.method.DENSE_WORK", 0)
    monkeypatch.setattr("jaxreg.solvers.exact.iterative.LAST_RESORT_WORK", 0)
    X, y = categories(5000, (2, 7, 300))
    X = scipy.sparse.hstack([X, 2 * X[:, 20 : 20 + n_copies]], format="csr")
    numbers, units = np.random.default_rng(1).random((5000, 2)), np.array([1e6, 1e-3])
    model = LinearRegression().fit(scipy.sparse.hstack([numbers * units, X], format="csr"), y)
    coef = shortest(scipy.sparse.hstack([numbers, X]), y)[0]
    assert model.solver_ == "lsqr"
    assert_allclose(model.coef_ * np.r_[units, np.ones(X.shape[1])], coef, atol=1e-7)
    with pytest.raises(ValueError, match="kept no summary"):
        model.partial_fit(np.ones((1, X.shape[1] + 2)), [0])


@pytest.mark.parametrize("unit", [1e3, 1e5, 1e9])
def test_lsqr_keeps_ties_in_unlike_units_apart(monkeypatch, unit):
    monkeypatch.setattr("jaxreg.solvers.exact.method.DENSE_WORK", 0)
    X, y = categories(5000, (2, 300))
    numbers = np.random.default_rng(1).normal(size=(5000, 2))
    y, multiples = y + numbers.sum(axis=1), np.outer([unit, 1 / unit], [1, 2])
    twins = (numbers[:, :, None] * multiples).reshape(-1, 4)
    model = LinearRegression().fit(scipy.sparse.hstack([twins, X], format="csr"), y)
    coef = shortest(scipy.sparse.hstack([numbers, X]), y)[0]
    assert model.solver_ == "lsqr"
    shares = multiples / (multiples**2).sum(axis=1, keepdims=True)
    assert_allclose(model.coef_[:4], (coef[:2, None] * shares).ravel(), rtol=1e-7)
    assert_allclose(model.coef_[4:], coef[2:], atol=1e-7)
