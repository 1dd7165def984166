"""The descents against NumPy loops and `SGDRegressor`, doing the same steps at the same rate."""

import functools

import numpy as np
from sklearn.linear_model import SGDRegressor

import jaxreg
from benchmarks.harness import Race, make_data, timed

PASSES = 10
BATCH_RATE = 0.1
SAMPLED_STEPS = 20


def numpy_descent(X, y, steps, slope=lambda residual: residual):
    coef, intercept = np.zeros(X.shape[1]), 0.0
    for _ in range(steps):
        residual = X @ coef
        residual += intercept
        residual -= y
        slopes = slope(residual)
        coef -= BATCH_RATE / len(y) * (slopes @ X)
        intercept -= BATCH_RATE * slopes.mean()
    return coef, intercept


def in_both_orders(name, run, X):
    by_columns = np.asfortranarray(X)
    return {name: lambda: run(X), f"{name}, Fortran order": lambda: run(by_columns)}


def least_squares(X, y):
    mean = X.mean(axis=0)
    coef = np.linalg.solve(X.T @ X - len(y) * np.outer(mean, mean), (y - y.mean()) @ X)
    return coef, y.mean() - mean @ coef


def batch_descent(n_rows=1_000_000, n_features=100, steps=1000):
    """NumPy would take over a minute, and all its steps cost the same, so a few are timed."""
    X, y = make_data(n_rows, n_features)
    solver = jaxreg.BGD(BATCH_RATE, max_iter=steps, tol=None)
    loops = in_both_orders("", lambda X: numpy_descent(X, y, SAMPLED_STEPS), X)
    sampled = min(timed(loop)[0] for loop in loops.values() for _ in range(2))
    best, _ = least_squares(X, y)
    return Race(
        lambda: jaxreg.solve(X, y, solver=solver).params,
        {},
        lambda params: np.allclose(params[0], best, atol=1e-8),
        {f"NumPy loop, scaled up from {SAMPLED_STEPS} steps": sampled * steps / SAMPLED_STEPS},
    )


def huber_descent(n_rows=1_000_000, n_features=100, steps=20):
    X, y = make_data(n_rows, n_features)
    solver = jaxreg.BGD(BATCH_RATE, max_iter=steps, tol=None)

    def loop(X):
        return numpy_descent(X, y, steps, lambda residual: residual.clip(-1, 1, out=residual))

    wanted, _ = loop(X)
    return Race(
        lambda: jaxreg.solve(X, y, loss=jaxreg.losses.huber(1.0), solver=solver).params,
        in_both_orders("NumPy loop", loop, X),
        lambda params: np.allclose(params[0], wanted, atol=1e-10),
    )


def stochastic_descent(n_rows, n_features, batch_size=1):
    """Our squared error must end within 2% of the peer's, which needs C order."""
    X, y = make_data(n_rows, n_features)
    rate = 0.01 / n_features
    options = {"learning_rate": rate * batch_size, "max_iter": PASSES, "tol": None}
    solver = (
        jaxreg.SGD(**options) if batch_size == 1 else jaxreg.MBGD(**options, batch_size=batch_size)
    )
    peer = SGDRegressor(
        penalty=None, learning_rate="constant", eta0=rate, max_iter=PASSES, tol=None, random_state=0
    )

    def error(params):
        return np.mean((X @ params[0] + params[1] - y) ** 2)

    def run_peer():
        return peer.fit(X, y).coef_, peer.intercept_

    theirs = error(run_peer())
    return Race(
        lambda: jaxreg.solve(X, y, solver=solver).params,
        {"SGDRegressor": run_peer},
        lambda params: error(params) <= 1.02 * theirs,
    )


def stochastic_job(name, n_rows, n_features, target, batch_size=1):
    race = functools.partial(stochastic_descent, n_rows, n_features, batch_size)
    return f"{name}, {PASSES} passes, {n_rows:,} × {n_features:,}", target, race


# The three D2 jobs aim at 2× as a geometric mean, with none under 1.3×.
JOBS = {
    "D1": ("BGD, 1,000 steps, 1,000,000 × 100", 100, batch_descent),
    "D2a": stochastic_job("SGD", 1_000_000, 10, 2),
    "D2b": stochastic_job("SGD", 256_000, 100, 2),
    "D2c": stochastic_job("SGD", 50_000, 1000, 2),
    "D3": stochastic_job("MBGD, batch 256", 256_000, 100, 3, batch_size=256),
    "D4": ("BGD, Huber loss, 20 steps, 1,000,000 × 100", 1.3, huber_descent),
}
