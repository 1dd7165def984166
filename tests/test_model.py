import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxreg import Params, losses, objective, penalties
from tests.data_sets import synthetic, weights_for

X, y = synthetic()
PARAMS = Params(np.array([1.0, 0, -2, 0.5, 0]), 0.3)
RESIDUALS = X @ PARAMS.coef + 0.3 - y


def test_the_objective_is_a_weighted_mean_plus_the_penalty():
    weights = weights_for(y)
    value = objective(PARAMS, X, y, penalty=penalties.l1(0.1), sample_weight=weights)
    assert isinstance(value, np.float64)
    assert value == pytest.approx(np.average(RESIDUALS**2 / 2, weights=weights) + 0.35, rel=1e-14)


def test_own_functions_run_in_float64():
    own = {"loss": lambda p, y: jnp.abs(p - y), "penalty": lambda w: jnp.sum(w**4) / 3}
    wanted = np.abs(RESIDUALS).mean() + np.sum(PARAMS.coef**4) / 3
    assert objective(PARAMS, X, y, **own) == pytest.approx(wanted, rel=1e-14)


def test_y_may_be_a_column():
    assert objective(PARAMS, X, y[:, None]) == objective(PARAMS, X, y)


def test_it_works_under_jit_and_vmap():
    def at(alpha):
        return objective(PARAMS, X, y, loss=losses.huber(alpha), penalty=penalties.l2(alpha))

    assert_allclose(jax.jit(jax.vmap(at))(np.array([0.5, 2])), [at(0.5), at(2)], rtol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.where(X > 3, np.nan, X)}, "X contains NaN"),
        ({"y": y[1:]}, "inconsistent"),
        ({"y": np.c_[y, y]}, "one target"),
        ({"params": PARAMS.coef}, "params must be"),
        ({"params": Params(np.ones(4))}, r"params\.coef"),
        ({"sample_weight": -np.ones(60)}, "sample_weight"),
        ({"loss": "huber"}, "loss must be a function"),
        ({"loss": losses.huber}, "threshold"),
        ({"loss": lambda p, y: ((p - y) ** 2).mean()}, "one value a row"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        objective(**{"params": PARAMS, "X": X, "y": y} | change)
