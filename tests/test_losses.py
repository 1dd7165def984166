import jax
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

from jaxreg import losses

RESIDUALS = np.array([-800.0, -3.0, -1.5, -1.0, -1e-9, 0.0, 0.3, 1.0, 1.5, 40.0])


def test_squared_errors():
    assert_allclose(losses.squared_error(RESIDUALS, 0.0), RESIDUALS**2)
    assert_allclose(losses.half_squared_error(0.0, RESIDUALS), RESIDUALS**2 / 2)


def test_huber_is_scipys():
    assert_allclose(losses.huber(1.5)(RESIDUALS, 0.0), scipy.special.huber(1.5, RESIDUALS), 1e-15)


def test_log_cosh_keeps_its_digits_at_both_ends():
    values = losses.log_cosh(np.array([1e-9, 0.7, -3.0, -800.0]), 0.0)
    assert_allclose(values, [5e-19, *np.log(np.cosh([0.7, 3.0])), 800 - np.log(2)], 1e-14)


def test_log_cosh_has_a_finite_gradient_far_out():
    assert jax.grad(losses.log_cosh)(-1e6, 0.0) == -1


def test_integers_do_not_overflow():
    assert losses.squared_error(np.int32([100_000]), np.int32([0])) == 1e10
    assert losses.squared_error(np.uint8([1]), np.uint8([3])) == 4


def test_a_column_never_broadcasts_against_a_row():
    with pytest.raises(ValueError, match="same shape"):
        losses.squared_error(np.ones(3), np.ones((3, 1)))


@pytest.mark.parametrize("delta", [0, -1.0, np.nan, np.inf, "1", [1.0, 2.0]])
def test_an_impossible_delta_is_named(delta):
    with pytest.raises(ValueError, match="delta"):
        losses.huber(delta)
