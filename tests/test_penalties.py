import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal

from jaxreg import penalties
from jaxreg.penalties import check_penalty

W = np.array([3.0, -4.0, 0.0, 0.5, 0.1])
GROUPS = [0, 0, 1, 1, 2]


def test_values():
    assert penalties.l1(2)(W) == pytest.approx(15.2)
    assert penalties.l2(2)(W) == pytest.approx(25.26)
    assert penalties.elastic_net(2, 0.25)(W) == pytest.approx(0.25 * 15.2 + 0.75 * 25.26)
    assert penalties.l1([1, 0, 5, 2, 0])(W) == 4
    assert penalties.group_lasso([1, 2, 10], list("bbaac"))(W) == pytest.approx(11.5, rel=1e-15)


def test_the_soft_threshold_gives_exact_zeros():
    assert_array_equal(penalties.l1(2.0).prox(W, 0.5), [2, -3, 0, 0, 0])


def test_group_lasso_shrinks_each_group_towards_zero():
    shrunk = penalties.group_lasso(2.0, GROUPS).prox(W, 0.5)
    assert_allclose(shrunk, [2.4, -3.2, 0, 0, 0], rtol=1e-15)


def test_group_lasso_with_no_alpha_changes_nothing():
    assert_allclose(penalties.group_lasso(0.0, GROUPS).prox(W, 1.0), W, rtol=1e-15)


def test_the_group_prox_is_optimal_for_steps_of_any_sizes():
    rng = np.random.default_rng(0)
    step = 10.0 ** rng.uniform(-8, 8, (200, 4))
    coef = step * rng.normal(size=step.shape) * 0.6
    penalty = penalties.group_lasso(1.0, np.arange(800) // 4)
    moved = penalty.prox(coef.ravel(), step.ravel()).reshape(step.shape)
    pull, norms = (coef - moved) / step, np.linalg.norm(moved, axis=1)
    zero = norms == 0
    assert 20 < zero.sum() < 180
    assert np.all(np.linalg.norm(pull[zero], axis=1) <= 1)
    assert_allclose(pull[~zero], moved[~zero] / norms[~zero, None], atol=1e-12)


def test_the_group_prox_has_true_derivatives():
    @jax.jit
    def prox(coef, step, alpha):
        return penalties.group_lasso(alpha, GROUPS).prox(coef, step)

    with jax.enable_x64(True):
        check_grads(prox, (W, np.array([0.1, 2, 1, 3, 0.01]), 1.3), order=2, eps=1e-6)


@pytest.mark.parametrize(
    "penalty", [penalties.elastic_net(0.7), penalties.group_lasso(0.7, GROUPS)]
)
def test_scaling_and_standardising(penalty):
    spread, step = np.array([0.1, 2, 1, 3, 5]), np.array([1, 0.5, 2, 0.01, 0.1])
    changed = penalty.scaled(3.0).standardised(spread)
    assert changed(W) == pytest.approx(3 * penalty(spread * W), rel=1e-14)
    assert_allclose(changed.prox(W, step), penalty.prox(spread * W, 3 * step * spread**2) / spread)


def test_group_lasso_can_be_pickled():
    assert pickle.loads(pickle.dumps(penalties.group_lasso(1.0, GROUPS)))(W) == pytest.approx(5.6)


def test_a_prox_that_takes_one_step_is_given_one():
    def prox(coef, step):
        assert step.shape == ()
        return coef / (1 + step)

    own = penalties.custom(lambda coef: coef @ coef / 2, prox).standardised(np.arange(1.0, 6))
    steps = own.steps(np.array([4.0, 0.5, 0, 1, 1]))
    assert_allclose(steps, 2 / np.arange(1, 6) ** 2)
    assert_allclose(own.prox(W, steps), W / 3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: penalties.l1(-1), "alpha"),
        (lambda: penalties.l2(np.nan), "alpha"),
        (lambda: penalties.elastic_net(1, 1.5), "l1_ratio"),
        (lambda: penalties.l1([1, 2]), "each of the 5 features"),
        (lambda: penalties.l1, "needs its arguments"),
        (lambda: "l1", "penalty must"),
        (lambda: jnp.abs, "one number"),
        (lambda: penalties.group_lasso(1, [[0, 1], [2, 3, 4]]), "one label a feature"),
        (lambda: penalties.group_lasso(1, [0, 1]), "2 labels for 5 features"),
        (lambda: penalties.group_lasso([1, 2], GROUPS), "each of 3 groups"),
        (lambda: penalties.group_lasso(1, GROUPS).scaled(np.ones(5)), "penalty_factor"),
        (lambda: penalties.custom(jnp.sum, args=0.5), "args must be a tuple"),
        (lambda: penalties.custom(jnp.sum, args=(np.nan,)), "args contains NaN"),
        (lambda: penalties.custom(jnp.sum, lambda coef, step: step).prox(W, 1), "prox must return"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        check_penalty(make(), 5)
