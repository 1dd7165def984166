"""Descents under `grad` and `vmap`, and what compiles."""

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose

from jaxreg import BGD, MBGD, SAGA, SGD, Params, Status, penalties, solve
from tests.compiling import compilations
from tests.data_sets import synthetic, weights_for

X, y = synthetic()


@pytest.mark.parametrize(
    "make",
    [
        lambda rate: BGD(rate, 8, None),
        lambda rate: SAGA(rate, 3, None, batch_size=20),
        lambda rate: BGD("auto", 3, None),
    ],
    ids=["bgd", "saga", "auto"],
)
def test_with_no_tol_gradients_go_through_the_steps(make):
    def score(rate, init, alpha, X, y, weights):
        problem = {"penalty": penalties.elastic_net(alpha), "sample_weight": weights}
        params = solve(X, y, solver=make(rate), init=init, **problem).params
        return params.coef @ np.arange(1.0, 6) + params.intercept**2

    inputs = (0.02, Params(np.array([0.3, 0, -0.2, 0.1, 0]), 0.5), 0.4, X, y, weights_for(y))
    with jax.enable_x64(True):
        value_and_grad = jax.jit(jax.value_and_grad(lambda inputs: score(*inputs)))
        gradient = value_and_grad(inputs)[1]
        for index in range(len(inputs)):
            flat, unravel = ravel_pytree(inputs[index])
            direction = np.random.default_rng(index).normal(size=flat.shape)
            ends = []
            for step in (1e-6, -1e-6):
                moved = jax.tree.map(
                    lambda leaf: np.array(leaf)[()], unravel(flat + step * direction)
                )
                moved = float(moved) if np.ndim(flat) == 1 and len(flat) == 1 else moved
                ends.append(value_and_grad((*inputs[:index], moved, *inputs[index + 1 :]))[0])
            found = ravel_pytree(gradient[index])[0] @ direction
            assert_allclose(found, (ends[0] - ends[1]) / 2e-6, rtol=1e-6, atol=1e-8)


def test_forward_mode_gives_the_derivative_of_one_step():
    def coef(rate):
        return solve(X, y, solver=BGD(rate, 1, None)).params.coef

    assert_allclose(jax.jit(jax.jacfwd(coef))(0.01), y @ X / 60, rtol=1e-5)


def test_vmap_over_rates_and_seeds_equals_the_loop_and_a_failure_stays_alone():
    def fit(rate, seed):
        return solve(X, y, solver=MBGD(rate, 400, 1e-3, batch_size=10, seed=seed))

    rates, seeds = np.array([0.01, 0.01, 5.0, 0.02]), np.array([0, 1, 1, 2])
    with jax.enable_x64(True):
        batch = jax.device_get(jax.jit(jax.vmap(fit))(rates, seeds))
    assert batch.status.tolist() == [0, 0, Status.DIVERGED, 0]
    assert not np.allclose(*batch.params.coef[:2])
    for index, alone in enumerate(map(fit, rates, seeds)):
        assert batch.n_iter[index] == alone.n_iter
        assert_allclose(batch.params.coef[index], alone.params.coef, rtol=1e-9)
        padded = np.pad(alone.history.objective, (0, 400 - alone.n_iter), "edge")
        assert_allclose(batch.history.objective[index], padded, rtol=1e-9)


def test_vmap_does_not_copy_the_data_for_each_member():
    X, y = synthetic(200, 50)
    batch = jax.vmap(lambda rate: solve(X, y, solver=BGD(rate, 3, None, moments=False)).params)
    assert "[17,200,50]" not in str(jax.make_jaxpr(batch)(np.ones(17)))


def test_new_numbers_compile_nothing():
    with compilations() as compiled:
        solve(X[:31], y[:31], penalty=penalties.l1(0.1), solver=SGD(0.01, 5, 1e-3))
    assert compiled
    with compilations() as compiled:
        solve(X[:31] + 1, y[:31], penalty=penalties.l1(1), solver=SGD(1, 9, 0, seed=2**40))
        solve(
            X[:31], y[:31], penalty=penalties.l1(0), solver=SGD(np.float32(0.002), seed=np.int8(1))
        )
    assert not compiled


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: BGD(0), "learning_rate"),
        (lambda: BGD("fast"), "learning_rate"),
        (lambda: BGD(max_iter=0), "max_iter"),
        (lambda: BGD(tol=np.nan), "tol"),
        (lambda: BGD(optimizer="adam"), "optimizer"),
        (lambda: BGD(0.1, optimizer=object()), "own learning rate"),
        (lambda: BGD(gradient="numeric"), "gradient"),
        (lambda: BGD(gradient=lambda params, X, y: params.coef), "gradient must return Params"),
        (lambda: BGD(moments=True, gradient=lambda params, X, y: params), "moments=True"),
        (lambda: BGD(l1="soft"), "l1"),
        (lambda: SGD(seed=-1), "seed"),
        (lambda: SGD(shuffle="yes"), "shuffle"),
        (lambda: MBGD(batch_size=0.5), "batch_size"),
        (lambda: SAGA(gradient=print), "SVRG"),
    ],
)
def test_impossible_options_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        solve(X, y, solver=make())
