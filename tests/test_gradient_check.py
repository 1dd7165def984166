import jax.numpy as jnp
import numpy as np
import pytest

from jaxreg import Params, analytic, check_gradient, objective
from tests.data_sets import synthetic

X, y = synthetic()
PARAMS = Params(np.array([1.0, 0, -2, 0.5, 0.1]), 0.3)


def check(slip, params=PARAMS, X=X, y=y):
    return check_gradient(objective, lambda *args: slip(analytic.gradient(*args)), params, X, y)


def test_a_right_gradient_passes():
    report = check(lambda g: g)
    assert report.ok
    assert report.max_error < 1e-12
    assert "passed" in str(report)
    np.testing.assert_allclose(report.finite_differences, report.autodiff, rtol=1e-7)


def test_a_right_gradient_passes_at_the_optimum():
    best = np.linalg.lstsq(np.c_[X, np.ones(60)], y)[0]
    report = check(lambda g: g, Params(best[:5], best[5]))
    assert report.ok
    assert report.diagnosis == ""


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_change_no_verdict(unit):
    params = Params(PARAMS.coef * unit, 0.3 * unit)
    assert check(lambda g: g, params, y=y * unit).ok
    assert not check(lambda g: Params(1.01 * g.coef, g.intercept), params, y=y * unit).ok


@pytest.mark.parametrize(
    ("factor", "words"),
    [
        (-1, "the sign is flipped"),
        (2, "an extra factor of 2"),
        (60, "an extra factor of n = 60"),
        (-1 / 60, "flipped and a factor of n = 60 is missing"),
        (3.7, "3.7 times"),
        (np.nan, "not finite"),
    ],
)
def test_the_usual_slips_are_named(factor, words):
    report = check(lambda g: Params(factor * g.coef, factor * g.intercept))
    assert not report.ok
    assert words in report.diagnosis


def test_the_wrong_entry_is_named():
    report = check(lambda g: g._replace(coef=g.coef * np.array([1, 1, 1.1, 1, 1])))
    assert "FAILED in 1 of 6" in str(report)
    assert "x.coef[2]" in str(report)
    assert report.max_error == pytest.approx(1 / 11)


def test_a_slip_in_one_leaf_is_named():
    assert "x.intercept is zero" in check(lambda g: g._replace(intercept=0.0)).diagnosis


def test_numbers_and_dicts_are_pytrees_too():
    assert check_gradient(jnp.sin, np.cos, 1).ok
    f, slopes = (
        lambda p: p["a"] * p["b"] ** 2,
        lambda p: {"a": p["b"] ** 2, "b": 2 * p["a"] * p["b"]},
    )
    assert check_gradient(f, slopes, {"a": 2.0, "b": 3.0}).ok


def test_a_kink_is_pointed_out():
    assert "not be smooth" in check_gradient(jnp.abs, np.sign, 0.0).diagnosis


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="scalar"):
        check_gradient(jnp.sin, jnp.cos, np.ones(2))
    with pytest.raises(ValueError, match="grad_f must return"):
        check_gradient(jnp.sum, jnp.sum, np.ones(2))
    with pytest.raises(ValueError, match="x contains NaN"):
        check_gradient(jnp.sin, jnp.cos, np.nan)
