"""Secant steps on each source of products, against scikit-learn and an independent gap."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn import linear_model

import jaxreg
from benchmarks.harness import alpha_max, lasso_gap, make_data
from jaxreg.solvers.exact import secant, unscreened
from tests.data_sets import weights_for


@pytest.fixture
def tries(monkeypatch, on_the_host):
    """The Hessian of each try and whether it finished. Small data gets an allowance too."""
    seen = []

    def take_steps(quadratic, *rest):
        fit = secant.take_steps(quadratic, *rest)
        seen.append((type(quadratic.hessian).__name__, fit is not None))
        return fit

    monkeypatch.setattr(unscreened, "take_steps", take_steps)
    monkeypatch.setattr(unscreened, "allowance", lambda *_: 60)
    return seen


def weakly_correlated(hessian):
    if hessian == "Implicit":
        rng = np.random.default_rng(0)
        X = scipy.sparse.random_array((4000, 900), density=0.02, format="csr", rng=rng)
        X.data -= 0.45
        return X, X @ rng.normal(size=900) + rng.normal(size=4000)
    X, y = make_data(2000, 210 if hessian == "Factored" else 300, correlation=0.2)
    X *= np.geomspace(0.5, 20, X.shape[1])
    X[:, 3] = 0
    return X, y


@pytest.mark.parametrize("hessian", ["Factored", "Streamed", "Implicit"])
@pytest.mark.parametrize(
    "options", [{"l1_ratio": 1}, {"l1_ratio": 0.4}, {"positive": True}, {"fit_intercept": False}]
)
def test_they_reach_the_optimum(tries, hessian, options):
    X, y = weakly_correlated(hessian)
    alpha, weights = alpha_max(X, y) / 200, weights_for(y)
    ours = jaxreg.ElasticNet(alpha, **options).fit(X, y, weights)
    theirs = linear_model.ElasticNet(alpha, tol=1e-13, **options).fit(X, y, weights)
    assert tries == [(hessian, True)]
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-5)
    assert np.array_equal(ours.coef_ == 0, theirs.coef_ == 0)


@pytest.mark.parametrize("mean", [0, 1e4, 1e9])
def test_large_means_cost_the_rows_no_accuracy(tries, mean):
    X, y = weakly_correlated("Streamed")
    alpha, moved = alpha_max(X, y) / 200, X + mean
    assert lasso_gap(moved - mean, y, jaxreg.Lasso(alpha).fit(moved, y).coef_, alpha) <= 1e-8
    assert tries[0][0] == "Streamed"


def test_all_alphas_of_an_elastic_net_step_together(tries):
    X, y = make_data(2000, 40, correlation=0.2)
    path = jaxreg.path(X, y, l1_ratio=0.5)
    assert tries == [("Factored", True)]
    assert not path.coefs[0].any()
    for coef, alpha in zip(path.coefs, path.alphas, strict=True):
        assert lasso_gap(X, y, coef, alpha, 0.5) <= 1e-8


def test_they_give_way_on_correlated_features(tries):
    X, y = make_data(2000, 210, correlation=0.99)
    alpha = alpha_max(X, y) / 200
    assert lasso_gap(X, y, jaxreg.Lasso(alpha).fit(X, y).coef_, alpha) <= 1e-8
    assert tries == [("Factored", False)]


def test_a_large_sparse_working_set_takes_them_unprompted(tries, monkeypatch):
    monkeypatch.setattr(unscreened, "allowance", secant.allowance)
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((2500, 5000), density=0.004, format="csr", rng=rng)
    y = X @ (rng.normal(size=5000) * (rng.random(5000) < 0.1)) + 0.1 * rng.normal(size=2500)
    alpha = alpha_max(X, y) / 50
    assert lasso_gap(X, y, jaxreg.Lasso(alpha).fit(X, y).coef_, alpha) <= 1e-8
    assert ("Implicit", True) in tries
