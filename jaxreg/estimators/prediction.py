"""Fitted values, with polynomial terms made one block of rows at a time."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg._arrays import Array, as_floats, full_precision, namespace, tracing
from jaxreg._checks import check_finite, is_sparse, is_traced
from jaxreg.data.dataset import Dataset
from jaxreg.data.fitted import fitted_in_place
from jaxreg.data.polynomial import Expansion
from jaxreg.model import Params


def predict(X: Array, expansion: Expansion, params: Params) -> Array:
    """One column a target, in X's precision and in X's kind of array."""
    coef, intercept = np.atleast_2d(params.coef).T, np.reshape(params.intercept, (1, -1))
    if isinstance(X, jax.Array) and not tracing():
        fitted = fitted_in_place(X, expansion, coef, intercept)
    elif isinstance(X, jax.Array):
        dtype = as_floats(X[:0]).dtype
        with full_precision():
            fitted = (expansion(X.astype(jnp.result_type(float))) @ coef + intercept).astype(dtype)
    else:
        with np.errstate(all="ignore"):
            fitted = _on_host(X, expansion, coef, intercept)
    # A value of X that is not finite spoils its row's prediction, which is far cheaper to check.
    if (
        not is_traced(fitted)
        and not (np if tracing() else namespace(fitted)).isfinite(fitted).all()
    ):
        check_finite("X", X)
        raise ValueError(f"X is too large: the predictions overflow {fitted.dtype}")
    return fitted


def _on_host(X: Array, expansion: Expansion, coef: Array, intercept: Array) -> Array:
    dtype = np.float32 if X.dtype == np.float32 else np.float64
    if expansion.degree == 1 and (X.dtype == coef.dtype or is_sparse(X)):
        fitted = np.asarray(X @ coef)
        fitted += intercept
        return fitted.astype(dtype, copy=False)
    data = Dataset(X, np.empty((X.shape[0], 0)), None, expansion)
    parts = data.map_blocks(lambda block: [block.X @ coef + intercept], list.__add__, "predicting")
    return np.concatenate(parts, dtype=dtype)
