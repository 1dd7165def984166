import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

from jaxreg import Status, minimize
from tests.compiling import compilations


def parabola(x):
    return (x - 0.1) ** 2 / 2


@pytest.mark.parametrize("grad", [None, lambda x: x - 0.1])
def test_the_parabola_takes_19_steps_in_float64(grad):
    found = minimize(parabola, 4, learning_rate=0.5, tol=1e-10, grad=grad)
    assert (found.n_iter, found.status, found.x) == (19, Status.CONVERGED, 0.10000743865966798)
    assert_allclose(found.trajectory, 0.1 + 3.9 / 2 ** np.arange(20), rtol=1e-15)
    assert isinstance(found.trajectory, np.ndarray)
    assert not jax.config.jax_enable_x64


def test_a_pytree_follows_a_schedule():
    start = {"a": np.array([1.0, -2.0]), "b": 3.0}
    schedule = optax.exponential_decay(0.5, 1, 0.5)
    found = minimize(lambda p: (p["a"] @ p["a"] + p["b"] ** 2) / 2, start, schedule, None, 3)
    shrinking = np.cumprod([1, 0.5, 0.75, 0.875])
    assert found.status == Status.COMPLETED
    assert_allclose(found.trajectory["a"], np.outer(shrinking, start["a"]))
    assert_allclose(found.trajectory["b"], 3 * shrinking)


def test_failure_is_a_status():
    assert minimize(parabola, 4.0, 0.001, max_iter=600)[2::2] == (600, Status.MAX_ITER)
    found = minimize(parabola, 4.0, 1e3)
    assert found.status == Status.DIVERGED
    assert np.isfinite([found.fun, *found.trajectory]).all()


def test_new_numbers_compile_nothing():
    minimize(parabola, 4.0)
    with compilations() as compiled:
        minimize(lambda x: (x - 0.1) ** 2 / 2, -1, learning_rate=0.3, tol=1e-4, max_iter=50)
    assert not compiled


def test_a_changed_closure_is_never_stale():
    target, shift = np.array([1.0, 2.0]), 0.0

    def f(x):
        return jax.jit(lambda x: ((x - target - shift) ** 2).sum())(x)

    assert_allclose(minimize(f, np.zeros(2), 0.5).x, [1, 2])
    target[0] = 5
    assert_allclose(minimize(f, np.zeros(2), 0.5).x, [5, 2])
    shift = 1e-13
    assert_allclose(minimize(f, np.zeros(2), 0.5).x - [5, 2], 1e-13, rtol=0.01)


def test_under_vmap_each_member_stops_alone_and_is_padded():
    with jax.enable_x64(True):
        found = jax.vmap(lambda rate: minimize(parabola, 4.0, rate, max_iter=40))(
            np.array([0.5, 1])
        )
    assert found.n_iter.tolist() == [19, 2]
    assert found.trajectory.shape == (2, 41)
    assert_allclose(np.asarray(found.trajectory)[0, 19:], 0.10000743865966798, rtol=1e-15)


def test_a_closure_can_be_differentiated():
    def end(centre):
        return minimize(lambda x: (x - centre) ** 2 / 2, 4.0, 0.5, tol=None, max_iter=3).x

    assert jax.grad(end)(1.0) == 0.875


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x0": np.nan}, "x0"),
        ({"x0": None}, "x0"),
        ({"x0": np.ones(2)}, "scalar"),
        ({"f": jnp.log, "x0": -1.0}, r"f\(x0\)"),
        ({"learning_rate": 0}, "learning_rate"),
        ({"tol": -1}, "tol"),
        ({"max_iter": 0}, "max_iter"),
        ({"grad": lambda x: jnp.ones(2)}, "grad must"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        minimize(**{"f": parabola, "x0": 4.0} | change)


def test_a_bounce_to_the_same_height_is_not_convergence():
    found = minimize(lambda x: x**2, 3.0, learning_rate=1.0)
    assert (found.x, found.n_iter, found.status) == (-3, 1, Status.STALLED)
    assert minimize(lambda x: x**2, 3.0, learning_rate=0.99).converged
