"""Fits that between them take every route by which rows are read."""

import jax.numpy as jnp
import numpy as np
from sklearn.model_selection import ShuffleSplit

import jaxreg
from jaxreg import BGD, MBGD, SAGA, Params, losses
from tests.data_sets import synthetic, weights_for


def tall():
    return synthetic(404, 6)


def weighted():
    X, y = tall()
    weights = weights_for(y)
    weights[:120] = 0  # More than a device's share.
    return X, y, weights


def far_from_zero():
    X, y = tall()
    return X[np.argsort(y)] + 1e6, np.sort(y) + 1e6


def dependent():
    X, y = tall()
    X[:, 5] = X[:, 0] - X[:, 1]
    return X, y


def two_targets():
    X, y = tall()
    return X, np.column_stack([y, np.sin(y)])


def without_noise():
    return synthetic(404, 6, noise=0)


def wide():
    return synthetic(40, 300)


def by_hand(params, X, y):
    residual = X @ params.coef + params.intercept - y
    return Params(residual @ X / len(y), jnp.mean(residual))


huber = losses.huber(1.0)
random_splits = ShuffleSplit(1, test_size=0.3, random_state=0)
few_passes = {"max_iter": 3, "tol": None, "batch_size": 32}

EXACT = {
    "least squares": (jaxreg.LinearRegression(), far_from_zero),
    "qr": (jaxreg.LinearRegression(), dependent),
    "polynomial": (jaxreg.Ridge(degree=2), tall),
    "weights": (jaxreg.ElasticNet(0.05, standardize=True), weighted),
    "folds": (jaxreg.LassoCV(cv=3, alphas=10), tall),
    "random splits": (jaxreg.RidgeCV([1e-6, 1], cv=random_splits), without_noise),
    "leave one out": (jaxreg.RidgeCV([0.1, 10], alpha_per_target=True), two_targets),
    "residuals left out": (jaxreg.RidgeCV([0.1, 10], store_cv_results=True), weighted),
    "wide lasso": (jaxreg.Lasso(0.5, tol=1e-13), wide),
    "wide ridge": (jaxreg.Ridge(), wide),
}
DESCENTS = {
    "bgd": (jaxreg.Lasso(0.05, loss=huber, solver=BGD(max_iter=20, tol=None)), weighted),
    "mbgd": (jaxreg.Ridge(solver=MBGD(**few_passes)), tall),
    "mbgd on folds": (
        jaxreg.RidgeCV([1.0], cv=random_splits, solver=MBGD(0.01, **few_passes)),
        weighted,
    ),
    "own gradient": (jaxreg.Ridge(solver=MBGD(0.01, gradient=by_hand, **few_passes)), tall),
    "saga": (jaxreg.Ridge(solver=SAGA(0.01, **few_passes)), tall),
}
CASES = EXACT | DESCENTS


def outcome(model):
    """All that a fit has found."""
    found = {"coef": model.coef_, "intercept": model.intercept_}
    if hasattr(model, "cv_curve_"):
        curves = model.cv_curve_ if isinstance(model.cv_curve_, list) else [model.cv_curve_]
        found |= {"alpha": model.alpha_, "errors": [curve.error for curve in curves]}
    if hasattr(model, "cv_results_"):
        found["results"] = model.cv_results_
    if model.history_ is not None:
        found["objective"] = model.history_.objective
    return found


def assert_same(found, expected, rtol=1e-8):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(
            found[name], values, rtol=0, atol=rtol * np.abs(values).max(), err_msg=name
        )
