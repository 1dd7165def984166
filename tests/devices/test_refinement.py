"""Extended precision rests on the order of operations, which an optimising compiler must keep."""

import jax
import numpy as np

import jaxreg
from jaxreg.data import placement
from tests.data_sets import correct_digits


def test_refinement_on_a_device_keeps_its_digits(monkeypatch):
    monkeypatch.setattr(placement, "HOST_PLATFORMS", ())
    X = np.arange(21.0)[:, None] ** np.arange(1, 6)
    # Sixth differences are orthogonal to every quintic, so all coefficients are exactly 1.
    y = 1 + X.sum(axis=1) + 1e6 * np.tile([1, -6, 15, -20, 15, -6, 1], 3)
    with jax.enable_x64(True):
        model = jaxreg.LinearRegression().fit(*jax.device_put((X, y)))
    assert correct_digits(np.append(model.coef_, model.intercept_), 1) >= 12  # As on the host.
