import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxreg import Params, analytic, losses, objective, penalties
from tests.data_sets import synthetic, weights_for

LOSSES = [losses.squared_error, losses.half_squared_error, losses.huber(1.5), losses.log_cosh]
PENALTIES = [
    None,
    penalties.l1(0.3),
    penalties.l2(0.3),
    penalties.elastic_net(np.array([0.1, 0.2, 0, 0.4, 0.5]), 0.7),
]


@pytest.mark.parametrize("loss", LOSSES, ids=["squared", "half", "huber", "log_cosh"])
def test_hand_derivation_equals_autodiff(loss):
    X, y = synthetic()
    y[:3] = 0, 1.5, -1  # At zero parameters: no residual, and where each loss changes its form.
    cases = [
        {"penalty": penalty, "sample_weight": weights}
        for penalty in PENALTIES
        for weights in (None, weights_for(y) * (np.arange(60) != 5))
    ]
    for params in (Params(np.zeros(5), 0.0), Params(np.array([1.7, 0, -1.2, 0, 0.9]), 2.5)):
        for case in cases:
            for by_hand, transform in (
                (analytic.gradient, jax.grad),
                (analytic.hessian, jax.hessian),
            ):
                with jax.enable_x64(True):
                    wanted = transform(objective)(params, X, y, loss=loss, **case)
                found = by_hand(params, X, y, loss=loss, **case)
                jax.tree.map(lambda a, b: assert_allclose(a, b, 1e-12, 1e-12), found, wanted)


@pytest.mark.parametrize(
    "own", [{"loss": lambda p, y: (p - y) ** 4}, {"penalty": lambda coef: coef @ coef}]
)
@pytest.mark.parametrize("derive", [analytic.gradient, analytic.hessian])
def test_own_functions_have_no_derivation(derive, own):
    with pytest.raises(ValueError, match="hand-derived"):
        derive(Params(np.ones(5)), *synthetic(), **own)
