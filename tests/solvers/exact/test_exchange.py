"""Fits that a Gram matrix cannot finish, judged in rational arithmetic or by another solver."""

import itertools
from fractions import Fraction

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes

import jaxreg
from jaxreg.solvers.exact.exchange import _exchange
from jaxreg.solvers.quadratic import Terms
from tests.data_sets import synthetic
from tests.solvers.quick_jit import jit

YEARS = np.arange(1990.0, 2020.0, 0.25)
WAVE = np.sin(YEARS / 3)
exact = np.vectorize(Fraction, otypes=[object])


class ExactLasso:
    """The objective on powers of the years, over that of the mean, with no rounding at all."""

    def __init__(self, degree, alpha):
        powers, y = exact(YEARS)[:, None] ** np.arange(1, degree + 1), exact(WAVE)
        powers, y = powers - powers.mean(axis=0), y - y.mean()
        self.xx, self.xy, self.yy = powers.T @ powers, y @ powers, y @ y
        self.l1 = Fraction(alpha) * len(y)

    def objective(self, coef):
        of_loss = self.yy - 2 * self.xy @ coef + coef @ self.xx @ coef
        return float((of_loss + 2 * self.l1 * abs(coef).sum()) / self.yy)

    def least(self, most_zeros):
        """Over every pattern of signs. No point's objective is below the optimum's."""
        patterns = itertools.product((-1, 0, 1), repeat=len(self.xy))
        return min(
            self.objective(self.on(np.array(p))) for p in patterns if p.count(0) <= most_zeros
        )

    def on(self, signs):
        used, coef = np.flatnonzero(signs), 0 * self.xy
        system = np.c_[
            self.xx[np.ix_(used, used)], (self.xy - self.l1 * signs.astype(object))[used]
        ]
        for row in range(len(used)):
            pivot = system[row] / system[row, row]
            system -= np.outer(system[:, row], pivot)
            system[row] = pivot
        coef[used] = system[:, -1]
        return coef


@pytest.mark.parametrize("degree", [4, 5])
def test_raw_years_reach_the_exact_optimum(degree):
    model, problem = jaxreg.Lasso(0.007, degree=degree), ExactLasso(degree, 0.007)
    excess = problem.objective(exact(model.fit(YEARS[:, None], WAVE).coef_)) - problem.least(degree)
    assert 0 <= excess <= model.gap_ <= 1e-8
    assert_allclose(model.predict(YEARS[:, None]).mean(), WAVE.mean(), atol=1e-7)


@pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")
@pytest.mark.parametrize("l1_ratio", [1, 0.5])
@pytest.mark.parametrize("bounds", [None, (-0.1, 1)])
def test_powers_past_float64_still_fit_the_wave(l1_ratio, bounds):
    model = jaxreg.ElasticNet(1e-3, l1_ratio=l1_ratio, degree=8, bounds=bounds)
    assert model.fit(YEARS[:, None], WAVE).score(YEARS[:, None], WAVE) > 0.95
    assert model.gap_ < 1e-3


def test_raw_cubic_terms_converge():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    model = jaxreg.Lasso(0.01, degree=3).fit(X, y)
    terms = jaxreg.polynomial_features(X, 3)
    terms, used = terms - terms.mean(axis=0), model.coef_ != 0
    unit = 1 / np.linalg.norm(terms[:, used], axis=0)
    # The optimum for these signs, by the singular values.
    inverse = np.linalg.pinv(terms[:, used] * unit)
    pull = 0.01 * len(y) * unit * np.sign(model.coef_[used])
    coef = unit * (inverse @ (y - y.mean() - pull @ inverse))
    assert_allclose(model.coef_[used], coef, rtol=1e-4)
    residual = y - y.mean() - terms[:, used] @ coef
    # Powers of the binary column tie with those in use.
    assert abs(residual @ terms[:, ~used]).max() / len(y) == pytest.approx(0.01, rel=1e-5)


@pytest.mark.parametrize("shape", [(40, 12), (12, 40)])
@pytest.mark.parametrize("l1_ratio", [1, 0.3])
@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (0, np.inf), (-0.3, 0.5), (0.01, 1)])
def test_exchanges_alone_agree_with_the_pivots(shape, l1_ratio, bounds):
    X, y = synthetic(*shape)
    factor, ones = np.r_[0, np.linspace(0.5, 2, shape[1] - 1)], np.ones(shape[1])
    model = jaxreg.ElasticNet(0.05, l1_ratio=l1_ratio, penalty_factor=factor, bounds=bounds)
    weights = 0.05 * len(y) * factor
    terms = Terms(l1_ratio * weights, (1 - l1_ratio) * weights, *np.outer(bounds, ones))
    means = X.mean(axis=0)
    coef, excess = _exchange(X - means, y - y.mean(), terms, terms.clip(0.0), abs(means))
    assert_allclose(coef, model.fit(X, y).coef_, atol=1e-7)
    assert excess < 1e-10


@pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")
@pytest.mark.parametrize(("alpha", "tol"), [(1e-12, 1e-6), (1e-6, 1e-4), (1e-9, 1e-2)])
def test_the_gap_holds_at_a_loose_tol(alpha, tol):
    model, problem = jaxreg.Lasso(alpha, degree=5, tol=tol), ExactLasso(5, alpha)
    excess = problem.objective(exact(model.fit(YEARS[:, None], WAVE).coef_)) - problem.least(5)
    assert excess <= model.gap_ <= 1e-4


@pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")
def test_a_gram_matrix_that_curves_downwards_does_not_run_away():
    X = 1990 + 30 * np.random.default_rng(0).random((600, 4))
    y = np.sin(X / 5).sum(axis=1)
    assert jaxreg.Lasso(1e-3, degree=5).fit(X, y).score(X, y) > 0.99
    terms, penalty = jaxreg.polynomial_features(X, 5), jaxreg.penalties.l1(1e-3)
    with jax.enable_x64(True):
        coef = np.asarray(jit(lambda: jaxreg.solve(terms, y, penalty=penalty).params.coef)())
    assert np.var(y - terms @ coef) <= np.var(y)


def test_unpenalised_twins_do_not_grow_to_fit_their_rounding():
    X, y = synthetic(40, 3)
    X = np.c_[X, X[:, 0] * 3] - np.c_[X, X[:, 0] * 3].mean(axis=0)
    terms = Terms(*np.outer([0, 0, -np.inf, np.inf], np.ones(4)))
    coef, _ = _exchange(X, y - y.mean(), terms, np.ones(4), np.zeros(4))
    assert_allclose(X @ coef, X @ np.linalg.lstsq(X, y - y.mean())[0], atol=1e-12)
    assert abs(coef).max() < 10


@pytest.mark.parametrize("seed", range(4))
def test_constant_features_take_no_part_in_exchanges(seed):
    rng = np.random.default_rng(seed)
    X, y, ridge = rng.normal(size=(8, 40)), rng.normal(size=8), np.full(40, 1e-3)
    X[:, 1::3] = 0
    terms = Terms(0 * ridge, ridge, ridge - np.inf, ridge + np.inf)
    coef, excess = _exchange(X, y, terms, np.zeros(40), np.zeros(40))
    assert_allclose(coef, X.T @ np.linalg.solve(X @ X.T + 1e-3 * np.eye(8), y), atol=1e-10)
    assert excess < 1e-16
