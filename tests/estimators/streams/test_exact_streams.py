"""With an exact solver, a stream gives what `fit` gives on all of its rows."""

import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import PredefinedSplit, ShuffleSplit

import jaxreg
from jaxreg import BGD, ElasticNet, ElasticNetCV, Lasso, LassoCV, LinearRegression, Ridge, RidgeCV
from jaxreg.data.dataset import Dataset
from jaxreg.datasets import make_regression, stream_regression
from jaxreg.estimators.streaming import ChunkError
from jaxreg.estimators.streams.summary import RowSummary, merged
from jaxreg.estimators.streams.surrogate import Surrogate
from tests.data_sets import NIST, H, correct_digits, h, load_nist, synthetic, weights_for

SINGLE = [
    LinearRegression(),
    LinearRegression(fit_intercept=False),
    LinearRegression(degree=2),
    Ridge(3.0, standardize=True, degree=2),
    Lasso(0.1),
    ElasticNet(0.05, standardize=True, positive=True, penalty_factor=[0, 1, 1, 2, 1]),
]
SEARCHES = [
    LassoCV(alphas=12, cv=4),
    ElasticNetCV(l1_ratio=[0.3, 1], alphas=12, cv=4, standardize=True, rule="1se"),
    RidgeCV(np.logspace(-2, 2, 5), cv=4, degree=2),
]


def chunked(size, *arrays):
    for start in range(0, arrays[0].shape[0], size):
        yield tuple(array[start : start + size] for array in arrays)


def assert_same_fit(ours, whole, tol=1e-8):
    for name in ("coef_", "intercept_"):
        assert_allclose(getattr(ours, name), getattr(whole, name), tol, tol, strict=True)


def dealt(model, n_rows):
    return clone(model).set_params(cv=PredefinedSplit(np.arange(n_rows) % model.cv))


@pytest.mark.parametrize("model", SINGLE, ids=repr)
@pytest.mark.parametrize("size", [1, 7, 50, 1000])
def test_any_chunks_in_any_order_give_the_whole_fit(model, size):
    X, y = synthetic(130)
    weights = weights_for(y) * (np.arange(130) % 9 > 0)
    whole = clone(model).fit(X, y, weights)
    for order in (np.arange(130), np.argsort(X[:, 0]), np.argsort(-y)):
        chunks = chunked(size, X[order], y[order], weights[order])
        assert_same_fit(clone(model).fit_stream(chunks), whole)


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(), Lasso(0.1)], ids=repr)
@pytest.mark.parametrize("size", [1, 64])
@pytest.mark.parametrize("mean", [1e6, 1e10])
def test_large_means_cost_few_digits(model, size, mean):
    X, y = synthetic(500)
    order = np.argsort(X[:, 0])
    X, y = X[order] + mean, y[order] + mean
    ours = clone(model).fit_stream(chunked(size, X, y))
    whole = clone(model).fit(X - mean, y - mean)
    tol = max(1e-8, 1e-16 * mean)  # The rows themselves hold no more.
    assert_allclose(ours.coef_, whole.coef_, atol=tol)
    assert_allclose(ours.intercept_, whole.intercept_ + mean * (1 - whole.coef_.sum()), 10 * tol)


@pytest.mark.parametrize("model", SINGLE, ids=repr)
def test_each_partial_fit_equals_fit_on_the_rows_so_far(model):
    X, y = synthetic(40)
    ours, start = clone(model), 0
    for stop in (1, 2, 4, 25, 40):
        ours.partial_fit(X[start:stop], y[start:stop])
        # On so few rows an unpenalised feature may fit them in many ways.
        if stop > 4 or not isinstance(model, ElasticNet):
            assert_same_fit(ours, clone(model).fit(X[:stop], y[:stop]))
        start = stop


def test_bgd_takes_the_same_steps_as_on_all_rows():
    X, y = synthetic(40, 2)
    model = RidgeCV([1.0, 5.0], cv=2, degree=2, solver=BGD(0.002, max_iter=2, tol=None))
    ours, whole = clone(model).fit_stream(chunked(9, X, y)), dealt(model, 40).fit(X, y)
    assert_allclose(ours.cv_curve_.error, whole.cv_curve_.error)
    assert_same_fit(ours, whole)


@pytest.mark.parametrize("model", SINGLE, ids=repr)
def test_partial_fit_carries_on_from_fit(model):
    X, y = synthetic(100)
    weights = weights_for(y)
    if isinstance(model, LinearRegression | Ridge):  # These have one answer for equal columns.
        X[:, 4] = X[:, 0]
    ours = clone(model).fit(X[:60], y[:60], weights[:60]).partial_fit(X[60:], y[60:], weights[60:])
    assert_same_fit(ours, clone(model).fit(X, y, weights))


@pytest.mark.parametrize("model", SEARCHES, ids=repr)
@pytest.mark.parametrize("size", [1, 31])
def test_cross_validation_takes_one_pass_and_deals_rows_to_folds(model, size):
    X, y = synthetic(90)
    ours = clone(model).fit_stream(chunked(size, X, y, weights_for(y)))
    whole = dealt(model, 90).fit(X, y, weights_for(y))
    assert_allclose(ours.cv_curve_.error, whole.cv_curve_.error, 1e-8)
    assert_allclose(ours.alpha_, whole.alpha_, 1e-10)
    assert_same_fit(ours, whole)


def test_a_search_carries_on_with_the_folds_of_its_fit():
    X, y = synthetic(90)
    ours = LassoCV(alphas=12, cv=4).fit(X[:60], y[:60]).partial_fit(X[60:], y[60:])
    folds = PredefinedSplit(np.r_[np.arange(60) // 15, np.arange(30) % 4])
    assert_allclose(ours.mse_path_, LassoCV(alphas=12, cv=folds).fit(X, y).mse_path_, 1e-8)


@pytest.mark.parametrize("model", [*SEARCHES, RidgeCV()], ids=repr)
def test_a_search_can_start_from_one_row(model):
    X, y = synthetic(6)
    ours = clone(model)
    for chunk in chunked(1, X, y):
        assert np.isfinite(ours.partial_fit(*chunk).predict(X)).all()
    assert_same_fit(ours, clone(model).fit_stream([(X, y)]))


def test_ridge_without_folds_uses_generalised_cross_validation():
    X, y = synthetic(50, noise=3)
    alphas, A, wanted = np.logspace(-1, 3, 9), X - X.mean(axis=0), []
    for alpha in alphas:
        hat = 1 / 50 + A @ np.linalg.solve(A.T @ A + alpha * np.eye(5), A.T)
        wanted.append(np.mean((y - hat @ y) ** 2) / (1 - hat.trace() / 50) ** 2)
    streamed = RidgeCV(alphas).fit_stream(chunked(9, X, y))
    carried = RidgeCV(alphas).fit(X[:30], y[:30]).partial_fit(X[30:], y[30:])
    for ours in (streamed, carried):
        assert_allclose(ours.cv_curve_.error, wanted, 1e-9)
        assert_same_fit(ours, Ridge(alphas[np.argmin(wanted)]).fit(X, y))


@pytest.mark.parametrize("size", [1, 3, 40])
def test_hard_cases_keep_their_answers(size):
    def coef(X):
        return LinearRegression().fit_stream(chunked(size, np.tile(X, (9, 1)), np.tile(h, 9))).coef_

    assert_allclose(coef(np.c_[H, H[:, 0]]), [1.5, -2, 0.5, 1.5])
    assert_allclose(coef(np.c_[H, H[:, 0]] + 1e6 + 0.1), [1.5, -2, 0.5, 1.5])
    assert_allclose(coef(np.c_[H, np.full(8, 0.7)]), [3, -2, 0.5, 0], atol=1e-12)
    assert_allclose(coef(H * 1e-12), [3e12, -2e12, 0.5e12])
    assert_allclose(coef((H + 10000).astype("f4")), np.float32([3, -2, 0.5]), 1e-6, strict=True)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("size", [1, 13, 100])
def test_dependent_terms_get_the_shortest_answer(seed, size):
    rng = np.random.default_rng(seed)
    group = rng.permutation(np.arange(300) % 2) if seed % 2 else np.sort(rng.random(300) < 0.4)
    X = np.c_[group, 1 - group, rng.normal(size=300)]
    y = X @ [1, -1, 2] + rng.normal(size=300)
    for degree in (1, 2, 3):
        terms = jaxreg.polynomial_features(X, degree)
        wanted = np.linalg.pinv(terms - terms.mean(axis=0), 1e-10) @ y
        ours = LinearRegression(degree=degree).fit_stream(chunked(size, X, y))
        assert_allclose(ours.coef_, wanted, atol=1e-8)


@pytest.mark.parametrize("size", [1, 10, 200])
def test_a_polynomial_of_years_stays_accurate(size):
    years = np.linspace(1950, 2024, 300)[:, None]
    y = np.sin(years[:, 0] / 9) + np.random.default_rng(0).normal(0, 0.1, 300)
    wanted = np.polynomial.Chebyshev.fit(years[:, 0], y, 7)(years[:, 0])
    ours = LinearRegression(degree=7).fit_stream(chunked(size, years, y))
    assert_allclose(ours.predict(years), wanted, atol=1e-9)
    assert_allclose(ours.coef_, LinearRegression(degree=7).fit(years, y).coef_, 1e-8)
    carried = LinearRegression(degree=5).fit(years[: size + 9], y[: size + 9])
    carried.partial_fit(years[size + 9 :], y[size + 9 :])
    assert_allclose(carried.coef_, LinearRegression(degree=5).fit(years, y).coef_, 1e-8)


@pytest.mark.parametrize("name", ["Norris", "Pontius", "NoInt1", "Filip", "Longley", "Wampler2"])
def test_certified_answers_are_met_in_one_pass(reference, name):
    X, y, certified, _ = load_nist(reference, name)
    ours = LinearRegression(**NIST[name]).fit_stream(chunked(5, X, y))
    found = np.append(ours.intercept_, ours.coef_)[-len(certified) :]
    assert correct_digits(found, certified) > 9


def nearly_dependent(closeness):
    X, y = synthetic(400)
    X[:, 4] = X[:, 0] + closeness * X[:, 4]
    return X, y


def test_nearly_dependent_columns_keep_their_digits_or_say_so():
    X, y = nearly_dependent(1e-6)
    assert_same_fit(LinearRegression().fit_stream(chunked(50, X, y)), LinearRegression().fit(X, y))
    with pytest.raises(ValueError, match="too few digits"):
        LinearRegression().fit(X, y).partial_fit(X, y)
    with pytest.warns(jaxreg.ConvergenceWarning, match=r"only \d digits"):
        LinearRegression().fit_stream(chunked(50, *nearly_dependent(1e-11)))


@pytest.mark.parametrize(
    "model", [Ridge([0.1, 9.0], degree=2), Lasso(0.1), RidgeCV(cv=3)], ids=repr
)
def test_several_targets(model):
    X, y = synthetic(60, 3)
    Y = np.c_[y, X[:, 1] ** 2]
    whole = dealt(model, 60) if hasattr(model, "cv") else clone(model)
    assert_same_fit(clone(model).fit_stream(chunked(11, X, Y)), whole.fit(X, Y))


@pytest.mark.parametrize("model", [Ridge(), Lasso(0.3)], ids=repr)
@pytest.mark.parametrize("n_rows", [40, 700])
def test_many_features(model, n_rows):
    X, y = synthetic(n_rows, 300)
    assert_same_fit(clone(model).fit_stream(chunked(150, X, y)), clone(model).fit(X, y))


@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.csc_matrix, pd.DataFrame])
def test_other_kinds_of_chunk_equal_dense_ones(kind):
    X, y = synthetic(200)
    X[np.abs(X) < 1.5] = 0
    model = LassoCV(alphas=12, cv=4)
    ours = clone(model).fit_stream((kind(X), y) for X, y in chunked(70, X, y))
    assert_same_fit(ours, dealt(model, 200).fit(X, y))
    assert_allclose(ours.predict(kind(X)), ours.predict(X))


def test_summaries_of_any_size_are_like_pytrees_that_merge():
    X, y = synthetic(80, 2)
    parts = [
        RowSummary.of(Dataset.checked(X[rows], y[rows], degree=2)).square()
        for rows in (slice(1), slice(1, 9), slice(9, 80))
    ]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *parts)
    total = merged(jax.tree.map(lambda leaf, i=i: leaf[i], stacked) for i in range(3))
    terms = jaxreg.polynomial_features(X, 2)
    assert_allclose(Surrogate.of(total).moments().xx, np.cov(terms.T, bias=True))


@pytest.mark.parametrize("model", [Lasso(0.1), LassoCV(alphas=12, cv=4)], ids=repr)
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X, y: (np.where(X[6, 2] == X, np.nan, X), y), r"NaN at X\[6, 2\]"),
        (lambda X, y: (X, y * np.inf), "y contains infinity"),
        (lambda X, y: (X[:1] * 1e200, y[:1]), "too large"),
        (lambda X, y: (X[:, 1:], y), "4 features"),
        (lambda X, y: (X, y[1:]), "inconsistent"),
        (lambda X, y: (X, np.c_[y, y]), "2 targets"),
        (lambda X, y: (X, y, -1.0), "sample_weight"),
        (lambda X, y: X, r"must be \(X, y\)"),
    ],
)
def test_a_bad_chunk_is_named_and_the_earlier_ones_are_kept(model, spoil, message):
    X, y = synthetic(60)
    chunks, ours = list(chunked(20, X, y)), clone(model)
    with pytest.raises(ChunkError, match=f"chunk 2: .*{message}") as caught:
        ours.fit_stream([*chunks[:2], spoil(*chunks[2])])
    assert caught.value.position == 2
    assert_array_equal(ours.coef_, clone(model).fit_stream(chunks[:2]).coef_)
    with pytest.raises(ValueError, match="NaN"):
        ours.partial_fit(X * np.nan, y)
    assert_array_equal(ours.partial_fit(*chunks[2]).coef_, clone(model).fit_stream(chunks).coef_)


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_a_failing_source_keeps_its_error_and_the_rows_before(failure):
    X, y = synthetic()

    def source():
        yield X, y
        assert not jax.config.jax_enable_x64
        raise failure

    with pytest.raises(failure) as caught:
        (ours := Ridge()).fit_stream(source())
    assert "chunk 1" in caught.value.__notes__[0]
    assert_same_fit(ours, Ridge().fit(X, y))


def test_a_stream_with_no_good_rows_leaves_the_estimator_as_it_was():
    X, y = synthetic()
    ours = Ridge().fit(X, y)
    for chunks in ([], [(X[:0], y[:0])], [(X, y, 0 * y)], [(X[:, :2] * np.nan, y)]):
        with pytest.raises(ValueError, match=r"no row|NaN"):
            ours.fit_stream(chunks)
    assert_allclose(ours.predict(X), Ridge().fit(X, y).predict(X))
    assert_same_fit(Ridge().fit_stream([(X[:0], y[:0]), (X, -y, 0 * y), (X, y)]), ours)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Lasso(-1), "alpha"),
        (LassoCV(eps=2), "eps"),
        (LassoCV(cv=1), "cv"),
        (LassoCV(cv=ShuffleSplit()), "number of folds"),
        (LassoCV(scoring="neg_median_absolute_error"), "scoring"),
        (LassoCV(solver="sgd"), "many passes"),
        (RidgeCV(rule="1se"), "second pass"),
        (Ridge(loss=jaxreg.losses.log_cosh), "solver='mbgd'"),
    ],
)
def test_what_a_stream_cannot_do_is_refused_at_its_first_chunk(model, message):
    chunks = chunked(20, *synthetic(60))
    with pytest.raises(ValueError, match=message):
        model.fit_stream(chunks)
    assert len(list(chunks)) == 2


def test_alpha_may_change_between_calls_but_not_what_is_kept():
    X, y = synthetic()
    ours = Ridge().partial_fit(X[:30], y[:30]).set_params(alpha=7).partial_fit(X[30:], y[30:])
    assert_same_fit(ours, Ridge(7).fit(X, y))
    with pytest.raises(ValueError, match="degree has changed"):
        ours.set_params(degree=2).partial_fit(X, y)
    with pytest.raises(ValueError, match="cannot carry on"):
        Ridge().fit(X[:3], y[:3]).partial_fit(X, y)


def peak_memory(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_ten_times_the_rows_take_no_more_memory():
    def fitted(n_rows):
        chunks, coef = stream_regression(n_rows, 20, n_informative=5, chunk_size=32_768)
        model = LassoCV(alphas=12).fit_stream(chunks)
        return np.abs(model.coef_ - coef).max(), sum(array.nbytes for array in jax.live_arrays())

    fitted(100)
    ((_, held), peak), ((error, held_later), peak_later) = (
        peak_memory(lambda n=n_rows: fitted(n)) for n_rows in (70_000, 700_000)
    )
    assert peak_later < 1.1 * peak
    assert held_later <= held + 2**22
    assert error < 0.01


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("model", [Ridge(), LassoCV(alphas=12, cv=4)], ids=repr)
def test_a_memory_mapped_x_is_read_block_by_block(tmp_path, model, method):
    X, y, _ = make_regression(500_000, 20, dtype="f4")
    np.save(tmp_path / "X.npy", X)
    wanted = getattr(clone(model), method)(X, y).predict(X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    found, peak = peak_memory(lambda: getattr(clone(model), method)(mapped, y).predict(mapped))
    assert peak < X.nbytes / 3
    assert_array_equal(found, wanted)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("levels", [np.eye(3), np.array([[1.0, -1], [-1, -1], [1, 1]])])
def test_a_polynomial_term_that_is_constant_stays_so(levels, fit_intercept):
    rng = np.random.default_rng(0)
    X = levels[rng.integers(3, size=100)]
    y = X[:, :2] @ [1, 2] + rng.normal(size=100)
    model = Ridge(degree=2, standardize=True, fit_intercept=fit_intercept)
    whole = clone(model).fit(X, y)
    assert_same_fit(clone(model).fit_stream(chunked(30, X, y)), whole)
    assert_same_fit(model.fit(X[:50], y[:50]).partial_fit(X[50:], y[50:]), whole)


def test_a_fold_may_get_no_weight_from_a_sparse_chunk():
    X, y = synthetic()
    weights = np.arange(len(y)) % 3
    sparse = LassoCV(cv=3).partial_fit(scipy.sparse.csr_array(X), y, weights)
    assert_same_fit(sparse, LassoCV(cv=3).partial_fit(X, y, weights))
