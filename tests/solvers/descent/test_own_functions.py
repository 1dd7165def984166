"""The user's own loss and penalty, and the group lasso."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model

from jaxreg import BGD, MBGD, SAGA, Exact, objective, penalties, solve
from tests.compiling import compilations
from tests.data_sets import synthetic

X, y = synthetic()
TIGHT = BGD(tol=1e-15)


def block_descent(X, y, alpha, groups):
    """The group lasso by proximal steps on one group at a time."""
    X, residual, coef = X - X.mean(axis=0), y - y.mean(), np.zeros(X.shape[1])
    blocks = [np.flatnonzero(groups == group) for group in np.unique(groups)]
    steps = [len(y) / np.linalg.norm(X[:, block], 2) ** 2 for block in blocks]
    for _ in range(1500):
        for block, step in zip(blocks, steps, strict=True):
            moved = coef[block] + step * residual @ X[:, block] / len(y)
            moved *= max(0, 1 - step * alpha / np.linalg.norm(moved))
            residual -= X[:, block] @ (moved - coef[block])
            coef[block] = moved
    return coef


@pytest.mark.parametrize(("shape", "solver"), [((60, 12), SAGA(tol=1e-15)), ((20, 30), TIGHT)])
def test_group_lasso_equals_block_coordinate_descent(shape, solver):
    X, y = synthetic(*shape)
    groups = np.arange(shape[1]) // 2 % 5
    wanted = block_descent(X, y, 0.5, groups)
    solution = solve(X, y, penalty=penalties.group_lasso(0.5, groups), solver=solver)
    assert solution.converged
    assert_allclose(solution.params.coef, wanted, atol=1e-6)
    with compilations() as compiled:
        solve(X, y, penalty=penalties.group_lasso(2, groups), solver=solver)
    assert not compiled
    assert 0 < np.sum(wanted == 0) < len(wanted)
    assert ((solution.params.coef == 0) == (wanted == 0)).all()


def test_group_lasso_converges_on_unequal_scales_within_its_gap():
    raw, penalty = X * [1000, 1, 0.01, 1, 30], penalties.group_lasso(0.1, [0, 0, 0, 1, 1])
    best, rough = (solve(raw, y, penalty=penalty, solver=s) for s in ("auto", MBGD(batch_size=10)))
    assert (best.solver, best.converged, rough.converged) == ("bgd", True, True)
    values = [objective(each.params, raw, y, penalty=penalty) for each in (rough, best)]
    assert (values[0] - values[1]) / (y.var() / 2) <= rough.gap


def test_a_smooth_penalty_gives_its_closed_form():
    """It also moves a constant column, which the loss ignores."""
    wider = np.c_[X, np.ones(60)]
    D, centred = np.diff(np.eye(6), axis=0), wider - wider.mean(axis=0)
    wanted = np.linalg.solve(centred.T @ centred / 60 + 2 * D.T @ D, y @ centred / 60)
    solution = solve(wider, y, penalty=lambda coef: jnp.sum(jnp.diff(coef) ** 2), solver=TIGHT)
    assert_allclose(solution.params.coef, wanted, atol=1e-6)


def test_a_constraint_holds_though_zero_breaks_it():
    sums_to_nine = penalties.custom(lambda coef: 0.0, lambda coef, step: coef - coef.mean() + 9 / 5)
    reduced = linear_model.LinearRegression().fit(X[:, 1:] - X[:, :1], y - 9 * X[:, 0]).coef_
    solution = solve(X, y, penalty=sums_to_nine, solver=TIGHT)
    assert_allclose(solution.params.coef, [9 - reduced.sum(), *reduced], atol=1e-6)


def test_a_loss_with_a_link_is_scikit_learns_poisson():
    counts = np.random.default_rng(0).poisson(np.exp(y / 6))
    peer = linear_model.PoissonRegressor(alpha=0.1, solver="newton-cholesky", tol=1e-12)
    problem = {"loss": lambda p, y: jnp.exp(p) - y * p, "penalty": penalties.l2(0.1)}
    solution = solve(X, counts, **problem, solver=TIGHT)
    assert_allclose(solution.params.coef, peer.fit(X, counts).coef_, atol=1e-6)


def test_a_changed_closure_is_never_stale_and_an_equal_one_compiles_nothing():
    def fit(scale, alpha):
        box[0] = scale
        ridge = penalties.custom(lambda coef, alpha: alpha * coef @ coef / 2, args=(alpha,))
        return solve(X, y, loss=loss, penalty=ridge, solver=BGD(0.05, 5, None)).params.coef

    def loss(prediction, y):
        return box[0] * (prediction - y) ** 2

    box = [None]
    halved, doubled = fit(0.5, 0.3), fit(1.0, 0.3)
    assert np.abs(halved - doubled).max() > 0.1
    with compilations() as compiled:
        fit(1.0, 0.7)
        assert_allclose(fit(0.5, 0.3), halved, rtol=0)
    assert not compiled


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": (0, None)}, "bounds"),
        ({"solver": Exact()}, "L1"),
        ({"loss": lambda p, y: jnp.sum(p - y)}, "one value a row"),
        ({"loss": lambda p, y: jnp.log(p - y)}, "loss"),
    ],
)
def test_what_does_not_suit_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        solve(X, y, penalty=penalties.group_lasso(0.1, [0, 0, 0, 1, 1]), **options)
