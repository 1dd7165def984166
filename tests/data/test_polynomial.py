import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import PolynomialFeatures

from jaxreg import polynomial_features
from jaxreg.data.polynomial import Expansion
from tests.data_sets import synthetic


@pytest.mark.parametrize("n_features", [1, 4])
@pytest.mark.parametrize("degree", [1, 2, 5])
def test_the_columns_are_scikit_learns(n_features, degree):
    X, _ = synthetic(n_features=n_features)
    terms = polynomial_features(X, degree)
    assert_allclose(terms, PolynomialFeatures(degree, include_bias=False).fit_transform(X), 1e-14)
    assert not np.shares_memory(terms, X)


def test_integers_do_not_overflow():
    cubes = polynomial_features(np.int32([[1990], [2000], [2024]]), 3)[:, 2]
    assert_array_equal(cubes, [7880599000, 8000000000, 8291469824])


def test_it_can_be_differentiated_under_jit():
    slopes = jax.jit(jax.grad(lambda X: polynomial_features(X, 2).sum()))(np.array([[2.0, 3.0]]))
    assert_array_equal(slopes, [[1 + 4 + 3, 1 + 2 + 6]])


def test_centred_powers_span_the_same_polynomials():
    X, _ = synthetic(n_features=2)
    centred, ones = Expansion(3).centred(X.mean(axis=0), X.std(axis=0)), np.ones(len(X))
    assert_allclose(
        np.c_[ones, Expansion(3)(X)] @ centred.to_plain(), np.c_[ones, centred(X)], 0, 1e-12
    )
    assert_allclose(centred.to_plain() @ centred.from_plain(), np.eye(10), atol=1e-12)


@pytest.mark.parametrize(
    ("X", "degree", "message"),
    [
        ([[1.0]], 0, "degree"),
        ([[1.0]], 2.5, "degree"),
        ([1.0, 2.0], 2, "reshape"),
        ([[np.nan]], 2, "X contains NaN"),
        ([[1e200]], 2, "overflow"),
        (np.ones((1, 100)), 10, "past the limit"),
    ],
)
def test_bad_input_is_named(X, degree, message):
    with pytest.raises(ValueError, match=message):
        polynomial_features(X, degree)
