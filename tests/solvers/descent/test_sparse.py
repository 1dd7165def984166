import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso

from jaxreg import BGD, MBGD, SAGA, Params, objective, penalties, solve
from jaxreg.data import rows
from jaxreg.data.dataset import Dataset
from jaxreg.solvers.descent.stability import largest_stable_rate
from jaxreg.solvers.problem import Problem
from tests.data_sets import synthetic
from tests.solvers.descent.test_textbook import FIXED, own_gradient
from tests.solvers.descent.textbook import descend, iterates

X, y = synthetic()
X = X * (np.random.default_rng(1).random(X.shape) < 0.3)


@pytest.mark.parametrize(
    ("kind", "solver", "textbook"),
    [
        ("csc", BGD(0.02, **FIXED, gradient=own_gradient), {}),
        ("coo", SAGA(0.02, **FIXED, batch_size=7), {"batch_size": 7, "seed": 0, "method": "saga"}),
    ],
)
def test_sparse_rows_give_the_textbook_iterates(monkeypatch, kind, solver, textbook):
    monkeypatch.setattr(rows, "CACHED_BLOCK", 64)
    solution = solve(scipy.sparse.csr_array(X).asformat(kind), y, solver=solver)
    assert_allclose(iterates(solution), descend(X, y, 0.02, 6, **textbook), rtol=1e-11)


@pytest.mark.parametrize("solver", [BGD(), MBGD(batch_size=4096)], ids=["bgd", "mbgd"])
def test_too_many_features_for_moments_converge(solver):
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((20_000, 20_000), density=5e-5, rng=rng)
    X = scipy.sparse.hstack([X, rng.poisson(0.2, (20_000, 2))], "csr")
    y = X[:, -2:] @ [2.0, -1.0] + rng.normal(size=20_000)
    penalty = penalties.l1(0.01)
    solution, peer = solve(X, y, penalty=penalty, solver=solver), Lasso(0.01, tol=1e-12).fit(X, y)
    assert solution.converged
    assert not solution.params.coef[:-2].any()
    found, least = (
        objective(Params(coef[-2:], intercept), X[:, -2:].toarray(), y, penalty=penalty)
        for coef, intercept in (solution.params, (peer.coef_, peer.intercept_))
    )
    assert (found - least) / (y.var() / 2) <= solution.gap + 1e-12


def test_the_stable_rate_is_that_of_the_dense_matrix():
    dense, sparse = (
        largest_stable_rate(Problem(Dataset.checked(A, y[:5]), penalties.l2(0.1)), 2)
        for A in (X.T, scipy.sparse.csr_array(X.T))
    )
    assert sparse == pytest.approx(dense, rel=1e-10)
