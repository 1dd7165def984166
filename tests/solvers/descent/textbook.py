"""The descents as a textbook writes them, in NumPy."""

import itertools

import jax.numpy as jnp
import numpy as np

from jaxreg.solvers.descent.shuffle import permutation


def descend(
    X, y, rate, passes, batch_size=None, *, seed=None, weights=None, l1=0.0, l2=0.0,
    slope=lambda residual: residual, proximal=True, method="plain", intercept=True,
):  # fmt: skip
    """The coefficients, and last the intercept, after each pass."""
    n = len(y)
    A, batch_size = np.c_[X, np.full(n, intercept, float)], batch_size or n
    weights = np.ones(n) if weights is None else weights / weights.mean()
    penalised = np.r_[np.ones(X.shape[1]), 0]
    w, table, steps, iterates = np.zeros(A.shape[1]), np.zeros_like(A), itertools.count(), []

    def each_row(w):
        return (weights * slope(A @ w - y))[:, None] * A

    for count in range(passes):
        order = np.arange(n) if seed is None else np.array(permutation(n, seed, jnp.array(count)))
        if method == "svrg":
            table = each_row(w)
        for start in range(0, n, batch_size):
            rows, gradients = order[start : start + batch_size], each_row(w)
            gradient = (gradients - table)[rows].mean(axis=0) + table.mean(axis=0)
            if method == "saga":
                table[rows] = gradients[rows]
            step = rate(next(steps)) if callable(rate) else rate
            w = w - step * (gradient + penalised * (l2 * w + (not proximal) * l1 * np.sign(w)))
            w = np.sign(w) * np.maximum(np.abs(w) - proximal * step * l1 * penalised, 0)
        iterates.append(w)
    return np.array(iterates)


def iterates(solution):
    return np.c_[solution.history.params.coef, solution.history.params.intercept]
