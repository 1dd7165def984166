"""The exact solvers, paths and cross-validation, through the estimators with their checks on.

Set GLMNET_PYTHON to a Python that has adelie and python-glmnet to race those too.
"""

import functools
import subprocess
import sys
import warnings

import numpy as np
import scipy.sparse
from sklearn import linear_model

import jaxreg
from benchmarks.glmnet_peers import glmnet_times
from benchmarks.harness import WANTED_GAP, Race, alpha_max, lasso_gap, loosest, make_data

warnings.filterwarnings("ignore", module="sklearn|celer|skglm|glum|numba")


@functools.lru_cache(maxsize=1)
def data(n_rows, n_features):
    """The peers get X in both memory orders. jaxreg gets it in C order, as it was made."""
    X, y = make_data(n_rows, n_features)
    return X, y, {"C": X, "F": np.asfortranarray(X)}


def in_each_order(orders, peers):
    return {
        f"{name}, {order} order": functools.partial(peer, X)
        for name, peer in peers.items()
        for order, X in orders.items()
    }


def lasso_peers(y, alpha, *, tall):
    import celer
    import skglm

    def scikit_learn(X, tol):
        return linear_model.Lasso(alpha, precompute=tall, tol=tol, max_iter=10**5).fit(X, y).coef_

    return {
        "scikit-learn": scikit_learn,
        "skglm": lambda X, tol: skglm.Lasso(alpha, tol=tol).fit(X, y).coef_,
        "celer": lambda X, tol: celer.Lasso(alpha, tol=tol).fit(X, y).coef_,
    }


def lasso(n_rows, n_features, fraction):
    import glum

    X, y, orders = data(n_rows, n_features)
    alpha = alpha_max(X, y) * fraction

    def accurate(coef):
        return lasso_gap(X, y, coef, alpha) <= WANTED_GAP

    peers = lasso_peers(y, alpha, tall=n_rows > 20 * n_features and n_features <= 100)
    if n_rows > n_features:
        peers["glum"] = lambda X, tol: (
            glum.GeneralizedLinearRegressor(alpha=alpha, l1_ratio=1, gradient_tol=tol)
            .fit(X, y)
            .coef_
        )
    return Race(
        lambda: jaxreg.Lasso(alpha).fit(X, y).coef_,
        in_each_order(orders, {name: loosest(peer, accurate) for name, peer in peers.items()}),
        accurate,
        glmnet_times(X, y, [alpha]),
    )


def sparse_lasso():
    rng = np.random.default_rng(0)
    X = scipy.sparse.random(100_000, 50_000, 0.001, "csc", rng=rng, data_rvs=rng.standard_normal)
    signal = X @ (rng.standard_normal(X.shape[1]) * (rng.random(X.shape[1]) < 0.01))
    y = signal + signal.std() / 3 * rng.standard_normal(len(signal))
    alpha = alpha_max(X, y) / 20

    def accurate(coef):
        return lasso_gap(X, y, coef, alpha) <= WANTED_GAP

    peers = {n: loosest(p, accurate) for n, p in lasso_peers(y, alpha, tall=False).items()}
    ours = lambda: jaxreg.Lasso(alpha).fit(X, y).coef_  # noqa: E731
    return Race(ours, in_each_order({"CSC": X}, peers), accurate)


def lasso_path(n_rows, n_features, eps):
    import celer

    X, y, orders = data(n_rows, n_features)
    alphas = alpha_max(X, y) * np.geomspace(1, eps, 100)

    def accurate(coefs):
        fits = list(zip(coefs, alphas, strict=True))[:: -9 if n_rows > n_features else -1]
        return all(lasso_gap(X, y, *fit) <= WANTED_GAP for fit in fits)

    # These paths fit no intercept, so their users have to centre the data first.
    def scikit_learn(X):
        X, options = X - X.mean(axis=0), {"tol": WANTED_GAP / 2, "max_iter": 10**5}
        return linear_model.lasso_path(X, y - y.mean(), alphas=alphas, copy_X=False, **options)[1].T

    def with_celer(X):
        X, options = X - X.mean(axis=0), {"tol": WANTED_GAP / 2, "max_epochs": 10**6}
        return celer.celer_path(X, y - y.mean(), "lasso", alphas=alphas, **options)[1].T

    peers = {"scikit-learn": scikit_learn} | ({"celer": with_celer} if n_rows < n_features else {})
    return Race(
        lambda: jaxreg.path(X, y, alphas=100, eps=eps).coefs,
        in_each_order(orders, peers),
        accurate,
        glmnet_times(X, y, alphas),
    )


def same_call(name, shape, *settings, **options):
    """The same estimator from both libraries. scikit-learn's also gets each of `settings`."""
    X, y, orders = data(*shape)

    def ours():
        return getattr(jaxreg, name)(**options).fit(X, y).coef_

    def theirs(setting, X):
        return getattr(linear_model, name)(**options, **setting).fit(X, y).coef_

    peers = {
        " ".join(["scikit-learn", *(f"{key}={value}" for key, value in setting.items())]): (
            functools.partial(theirs, setting)
        )
        for setting in settings or [{}]
    }
    expected = functools.cache(lambda: theirs((*settings, {})[0], X))
    return Race(
        ours, in_each_order(orders, peers), lambda coef: np.allclose(coef, expected(), 0, 1e-3)
    )


def fresh_process():
    def script(module):
        code = (
            f"import numpy as np; from {module} import Lasso; rng = np.random.default_rng(0); "
            "X = rng.normal(size=(500, 13)); Lasso(0.1).fit(X, X[:, 0] + rng.normal(size=500))"
        )
        return functools.partial(subprocess.run, [sys.executable, "-c", code], check=True)

    return Race(script("jaxreg"), {"scikit-learn": script("sklearn.linear_model")})


TALL, WIDE, SMALL = (1_000_000, 100), (1000, 20_000), (500, 13)
TIGHT = {"tol": WANTED_GAP / 2}
job = functools.partial
JOBS = {
    "E1": ("lasso, 1M × 100", 4, job(lasso, *TALL, 1 / 100)),
    "E2": ("ridge, 1M × 100", 3, job(same_call, "Ridge", TALL)),
    "E3": ("least squares, 1M × 100", 12, job(same_call, "LinearRegression", TALL)),
    "E6": ("path, 1M × 100", 4, job(lasso_path, *TALL, 1e-3)),
    "E8": ("10-fold LassoCV, 1M × 100", 30, job(same_call, "LassoCV", TALL, TIGHT, cv=10)),
    "E9": (
        "leave-one-out RidgeCV, 1M × 100",
        15,
        job(same_call, "RidgeCV", TALL, alphas=np.geomspace(1e-2, 1e5, 50)),
    ),
    "E4": ("lasso, 50k × 1,000", 2, job(lasso, 50_000, 1000, 1 / 100)),
    "E5": ("lasso, 1,000 × 20,000", 2, job(lasso, *WIDE, 1 / 20)),
    "E7": ("path, 1,000 × 20,000", 2, job(lasso_path, *WIDE, 1e-2)),
    "S1": ("sparse lasso, 100k × 50k", 1.5, sparse_lasso),
    "L1a": ("least squares, 500 × 13", 1, job(same_call, "LinearRegression", SMALL)),
    "L1b": ("ridge, 500 × 13", 1, job(same_call, "Ridge", SMALL)),
    "L1c": (
        "lasso, 500 × 13",
        1,
        job(same_call, "Lasso", SMALL, TIGHT, TIGHT | {"precompute": True}, alpha=0.01),
    ),
    "L2": ("fresh process, one small lasso", 0.33, fresh_process),
}
