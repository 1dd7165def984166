"""Fitted values, with polynomial terms made one block of rows at a time."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg._arrays import Array, as_floats, full_precision, is_all, tracing
from jaxreg._checks import check_finite, is_sparse, is_traced
from jaxreg.data.blocks import ROOMY_BLOCK
from jaxreg.data.fitted import fitted_in_place
from jaxreg.data.polynomial import Expansion
from jaxreg.data.threads import dot, map_reduce
from jaxreg.model import Params


def predict(X: Array, expansion: Expansion, params: Params) -> Array:
    """One column a target, in X's precision and in X's kind of array."""
    coef, intercept = (
        np.array(params.coef, copy=None, ndmin=2).T,
        np.array(params.intercept, ndmin=2),
    )
    # A value of X that is not finite spoils its row's prediction, which is far cheaper to check.
    if type(X) is np.ndarray or not isinstance(X, jax.Array):
        fitted = _on_host(X, expansion, coef, intercept)
        is_finite = is_all(np.isfinite(fitted))
    elif tracing():
        dtype = as_floats(X[:0]).dtype
        with full_precision():
            fitted = (expansion(X.astype(jnp.result_type(float))) @ coef + intercept).astype(dtype)
        is_finite = is_traced(fitted) or is_all(np.isfinite(fitted))
    else:
        fitted = fitted_in_place(X, expansion, coef, intercept)
        is_finite = bool(jnp.isfinite(fitted).all())
    if not is_finite:
        check_finite("X", X)
        raise ValueError(f"X is too large: the predictions overflow {fitted.dtype}")
    return fitted


@np.errstate(all="ignore")
def _on_host(X: Array, expansion: Expansion, coef: Array, intercept: Array) -> Array:
    dtype = np.float32 if X.dtype == np.float32 else np.float64
    if expansion.degree == 1 and (X.dtype == coef.dtype or is_sparse(X)):
        fitted = np.asarray(dot(X, coef))
        fitted += intercept
        return fitted.astype(dtype, copy=False)
    # A row makes the terms below the top degree, and a sum for each column and target.
    lower = replace(expansion, degree=max(expansion.degree - 1, 1)).n_terms(X.shape[1])
    step = max(16, ROOMY_BLOCK // (lower + (expansion.degree > 1) * X.shape[1] * coef.shape[1]))
    X, fitted = X.tocsr() if is_sparse(X) else X, np.empty((X.shape[0], coef.shape[1]), dtype)
    evaluate = expansion.evaluator(X.shape[1], coef)

    def fill(start: int) -> None:
        rows = X[start : start + step]
        rows = np.asarray(rows.toarray() if is_sparse(rows) else rows, float)
        fitted[start : start + step] = evaluate(rows) + intercept

    map_reduce(fill, lambda *_: None, range(0, len(fitted), step), "predicting", 64)
    return fitted
