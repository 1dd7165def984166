import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

from jaxreg.solvers.descent.shuffle import permutation


def orders(size, n):
    return np.array(jax.jit(jax.vmap(lambda count: permutation(size, 7, count)))(jnp.arange(n)))


@pytest.mark.parametrize("size", [1, 2, 3, 64, 65, 70_001])
def test_every_row_comes_once(size):
    assert (np.sort(orders(size, 5)) == np.arange(size)).all()


def test_any_row_is_as_likely_as_another_in_each_place_and_after_each_row():
    drawn = orders(23, 5000)
    places = np.bincount((drawn * 23 + np.arange(23)[None]).ravel())
    neighbours = np.bincount((drawn[:, :-1] * 23 + drawn[:, 1:]).ravel(), minlength=23 * 23)
    assert scipy.stats.chisquare(places).pvalue > 1e-3
    neighbours = neighbours[~np.eye(23, dtype=bool).ravel()]
    assert np.abs(neighbours / neighbours.mean() - 1).max() < 0.35
