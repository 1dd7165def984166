"""SGD and MBGD take one pass over each chunk, and carry their state to the next."""

import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from jaxreg import MBGD, SGD, Lasso, LinearRegression, Params, Ridge, losses
from jaxreg.datasets import make_regression
from tests.data_sets import synthetic, weights_for


def chunked(size, *arrays):
    return [
        tuple(a[start : start + size] for a in arrays) for start in range(0, len(arrays[0]), size)
    ]


def test_a_given_rate_is_the_textbook_update():
    X, y = synthetic(45)
    coef, intercept = np.zeros(5), 0.0
    for chunk in chunked(20, X, y):
        for rows, targets in chunked(8, *chunk):
            residual = rows @ coef + intercept - targets
            coef = coef - 0.02 * residual @ rows / len(rows)
            coef = np.sign(coef) * np.maximum(np.abs(coef) - 0.02 * 0.5, 0)
            intercept -= 0.02 * residual.mean()
    ours = Lasso(0.5, solver=MBGD(0.02, batch_size=8, shuffle=False)).fit_stream(chunked(20, X, y))
    assert_allclose(np.append(ours.coef_, ours.intercept_), np.append(coef, intercept))
    assert ours.gap_ is None


def own_gradient(params, X, y, sample_weight):
    residual = sample_weight * (X @ params.coef + params.intercept - y)
    return Params(residual @ X / len(y), residual.mean())


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": optax.adam(0.05)},
        {"learning_rate": optax.exponential_decay(0.02, 5, 0.5), "gradient": own_gradient},
    ],
)
def test_the_optimisers_state_is_kept_between_calls(options):
    X, y = synthetic(45)
    solver = MBGD(**options, batch_size=8, shuffle=False, tol=None, max_iter=3)
    ours = Ridge(solver=solver, alpha=0.0)
    for _ in range(3):
        ours.partial_fit(X, y, weights_for(y))
    whole = Ridge(solver=solver, alpha=0.0).fit(X, y, weights_for(y))
    assert_allclose(ours.coef_, whole.coef_, 1e-9)


def excess(model, X, y, best, **objective):
    """Over the objective of `best`, as a share of that of the median."""
    ours, least, constant = (
        jaxreg.objective(Params(coef, intercept), X, y, **objective)
        for coef, intercept in [
            (model.coef_, model.intercept_),
            (best.coef_, best.intercept_),
            (0 * best.coef_, np.median(y)),
        ]
    )
    return (ours - least) / constant


@pytest.fixture(scope="module")
def raw():
    """Correlated columns, far from zero and in very different units."""
    scales = np.array([1, 1e3, 1e-2, 5, 1, 1])
    X, y, _ = make_regression(60_000, 6, correlation=0.7, scales=scales, n_informative=3)
    return X + 100 * scales, 50 * y + 1e4


@pytest.mark.parametrize("solver", ["sgd", "mbgd"])
def test_the_automatic_rate_needs_no_scaling_and_gives_zeros(raw, solver):
    X, y = raw
    best = Lasso(5.0, standardize=True).fit(X, y)
    ours = Lasso(5.0, standardize=True, solver=solver).fit_stream(chunked(7000, X, y))
    assert excess(ours, X, y, best, penalty=jaxreg.penalties.l1(5 * X.std(axis=0))) < 3e-4
    # One pass cannot decide a feature that is on the point of joining the model.
    pull = np.abs((y - best.predict(X)) @ (X / X.std(axis=0))) / len(y)
    assert np.count_nonzero(pull < 0.9 * 5) == 2
    assert not ours.coef_[pull < 0.9 * 5].any()
    assert ours.coef_[best.coef_ != 0].all()


@pytest.mark.parametrize("solver", ["sgd", "mbgd"])
def test_a_robust_loss_streams(raw, solver):
    X, y = raw
    y = np.where(np.arange(len(y)) % 20 == 7, y + 1e3, y)
    best = LinearRegression().fit(X, y)
    for _ in range(12):  # Reweighted least squares.
        best.fit(X, y, 10 / np.maximum(np.abs(y - best.predict(X)), 10))
    ours = LinearRegression(loss=losses.huber(10.0), solver=solver).fit_stream(chunked(7000, X, y))
    assert excess(ours, X, y, best, loss=losses.huber(10.0)) < 3e-4


def test_chunks_shorter_than_a_batch_with_several_targets_and_polynomials():
    X, y, coef = make_regression(709, 2, degree=2, snr=1e4)
    ours = Ridge([1e-6, 1e-6], degree=2, solver="mbgd")
    Y = np.c_[y, 3 - y]
    ours.fit_stream(chunked(1, X[:9], Y[:9]) + chunked(7, X[9:], Y[9:]))
    assert_allclose(ours.coef_, [coef, -coef], atol=0.05)


def test_the_seed_decides_the_order():
    chunks = chunked(30, *synthetic())
    first, again, other = (
        Lasso(0.1, solver="sgd", random_state=seed).fit_stream(chunks).coef_ for seed in (1, 1, 2)
    )
    assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_divergence_names_a_stable_rate_and_changes_nothing():
    X, y = synthetic()
    ours = Lasso(0.1, solver=SGD(0.01)).partial_fit(X, y)
    before = ours.coef_.copy()
    for call in (
        lambda: ours.partial_fit(30 * X, y),
        lambda: ours.fit_stream([(X, y), (30 * X, y)]),
    ):
        with pytest.raises(jaxreg.DivergenceError, match="largest stable"):
            call()
        assert_array_equal(ours.coef_, before)


def test_after_a_fit_it_needs_a_warm_start():
    X, y = synthetic()
    ours = Lasso(0.1, solver=SGD(1e-9, tol=None, max_iter=1)).fit(X, y)
    with pytest.raises(ValueError, match="warm_start"):
        ours.partial_fit(X, y)
    ours.coef_[:] = 2
    assert_allclose(ours.set_params(warm_start=True).partial_fit(X, y).coef_, 2, 1e-5)
