"""Properties that follow from algebra, on seeded random problems, across solvers and interfaces."""

import warnings

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import linear_model

import jaxreg
from jaxreg import BGD, MBGD, SGD, ElasticNet, Exact, Params, penalties
from tests.data_sets import synthetic

seeds = st.integers(0, 2**16)
ratios = st.sampled_from([0.0, 0.5, 1.0])
alphas = st.sampled_from([0.01, 0.1, 1.0])
# Few shapes, since a descent compiles for each.
EXACT_SHAPES, DESCENT_SHAPE = st.sampled_from([(30, 6), (12, 30), (15, 300)]), (30, 6)
each_solver = pytest.mark.parametrize("solver", ["auto", "bgd", "sgd", "mbgd"])


@st.composite
def problems(draw, solver="auto"):
    X, y = synthetic(*draw(EXACT_SHAPES) if solver == "auto" else DESCENT_SHAPE, seed=draw(seeds))
    return X, y, draw(alphas), draw(ratios), np.random.default_rng(draw(seeds))


def fitted(solver, X, y, alpha, l1_ratio, weights=None):
    return ElasticNet(alpha, l1_ratio=l1_ratio, solver=solver).fit(X, y, weights)


def assert_agree(model, predictions, expected, y, weights=None):
    """A gap g bounds the mean squared distance from the optimal predictions by g·var(y)."""
    variance = np.cov(y, aweights=weights, ddof=0)
    distance = np.average((predictions - expected) ** 2, weights=weights)
    assert distance <= (1.01 * model.gap_ + 1e-12) * variance


@each_solver
@given(st.data())
def test_an_integer_weight_repeats_its_row(solver, data):
    X, y, alpha, l1_ratio, rng = data.draw(problems(solver))
    counts = np.r_[1, 1, rng.integers(0, 4, len(y) - 2)]
    model = fitted(solver, X, y, alpha, l1_ratio, counts)
    repeated = fitted("auto", X.repeat(counts, 0), y.repeat(counts), alpha, l1_ratio)
    assert_agree(model, model.predict(X), repeated.predict(X), y, counts)


@each_solver
@given(st.data(), st.sampled_from([1e-9, 1, 1e9]), st.sampled_from([0, 1e6]))
def test_order_shifts_and_units_change_only_what_algebra_says(solver, data, unit, shift):
    X, y, alpha, l1_ratio, rng = data.draw(problems(solver))
    moved = X[:, rng.permutation(X.shape[1])] + shift * rng.normal(size=X.shape[1])
    rows = rng.permutation(len(y))
    # The L1 weight has the units of y, and the L2 weight has none.
    l1, l2 = alpha * l1_ratio * unit, alpha * (1 - l1_ratio)
    penalty = penalties.Penalty(l1, l2)
    found = jaxreg.solve(moved[rows], unit * (y[rows] + shift), penalty=penalty, solver=solver)
    assert found.converged
    predictions = (moved @ found.params.coef + found.params.intercept) / unit - shift
    distance = np.mean((predictions - fitted("auto", X, y, alpha, l1_ratio).predict(X)) ** 2)
    assert distance <= (1.01 * found.gap + 1e-12) * y.var()


@given(problems(), st.booleans())
def test_whole_chunked_and_sparse_data_give_one_fit(problem, standardize):
    X, y, alpha, l1_ratio, rng = problem
    X[rng.random(X.shape) < 0.6] = 0
    model = ElasticNet(alpha, l1_ratio=min(l1_ratio, 0.9), standardize=standardize, tol=1e-12)
    whole = model.fit(X, y).predict(X)
    assert_allclose(model.fit(scipy.sparse.csr_array(X), y).predict(X), whole, atol=1e-8)
    cuts = np.unique(rng.integers(1, len(y), 4))
    model.fit_stream(zip(np.split(X, cuts), np.split(y, cuts), strict=True))
    assert_allclose(model.predict(X), whole, atol=1e-8)


@given(problems())
def test_warm_starts_and_screening_equal_cold_fits(problem):
    X, y, _, l1_ratio, _ = problem
    found = jaxreg.path(X, y, l1_ratio, alphas=30, eps=0.01)
    for index in (1, 15, 29):
        cold = fitted("auto", X, y, found.alphas[index], l1_ratio)
        assert_allclose(
            X @ found.coefs[index] + found.intercepts[index], cold.predict(X), atol=1e-6
        )


@pytest.mark.parametrize(
    "solver",
    [Exact(max_iter=1), BGD(max_iter=3), SGD(max_iter=2), MBGD(max_iter=2, batch_size=8)],
    ids=lambda s: type(s).__name__,
)
@given(st.data())
def test_the_gap_is_never_below_the_true_distance(solver, data):
    X, y, alpha, l1_ratio, _ = data.draw(problems("auto" if isinstance(solver, Exact) else ""))
    penalty = penalties.elastic_net(alpha, l1_ratio)
    oracle = linear_model.ElasticNet(alpha, l1_ratio=l1_ratio or 1e-12, tol=0, max_iter=3000)
    with warnings.catch_warnings(action="ignore"):
        oracle.fit(X, y)
    found = jaxreg.solve(X, y, penalty=penalty, solver=solver)
    ours, theirs = (
        jaxreg.objective(params, X, y, penalty=penalty)
        for params in (found.params, Params(oracle.coef_, oracle.intercept_))
    )
    assert found.gap >= (ours - theirs) / (y.var() / 2) - 1e-13


@given(
    st.integers(1, 4),
    st.integers(1, 6),
    seeds,
    st.sampled_from(["LinearRegression", "Ridge", "Lasso"]),
)
def test_tiny_and_degenerate_data_fit_no_worse_than_the_mean(n_rows, n_features, seed, name):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(2, size=(n_rows, n_features)), rng.integers(2, size=n_rows)
    residual = y - getattr(jaxreg, name)().fit(X, y).predict(X)
    assert abs(residual.mean()) < 1e-12
    assert residual.var() <= y.var() + 1e-12


@given(
    problems(),
    st.sampled_from([np.nan, np.inf, -np.inf]),
    st.sampled_from(["X", "y", "sample_weight"]),
)
def test_a_value_that_is_not_finite_is_named_wherever_it_is(problem, value, name):
    X, y, alpha, l1_ratio, rng = problem
    arguments = {"X": X, "y": y, "sample_weight": np.ones(len(y))}
    arguments[name].flat[rng.integers(arguments[name].size)] = value
    for call in (ElasticNet(alpha, l1_ratio=l1_ratio).fit, jaxreg.solve, jaxreg.path):
        with pytest.raises(ValueError, match=f"^{name} contains"):
            call(**arguments)
