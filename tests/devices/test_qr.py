import jax
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

from jaxreg._arrays import full_precision
from jaxreg.solvers.exact.qr import _by_projections
from tests.solvers.quick_jit import jit


@pytest.mark.parametrize("shape", [(12, 7), (6, 9)])
def test_a_cards_pivoted_qr_reveals_the_rank_as_lapack_does(shape):
    rng = np.random.default_rng(0)
    A = rng.normal(size=(shape[0], 4)) * [1, 1e-3, 1e-6, 1e-9] @ rng.normal(size=(4, shape[1]))
    with full_precision():
        Q, R, order = jax.device_get(jit(_by_projections)(A))
    expected, its_order = scipy.linalg.qr(A, mode="r", pivoting=True)
    assert order[:4].tolist() == its_order[:4].tolist()
    assert sorted(order) == list(range(shape[1]))
    assert_allclose(np.abs(R.diagonal()), np.abs(expected.diagonal()), atol=1e-14)
    assert_allclose(Q @ R, A[:, order], atol=1e-14)
