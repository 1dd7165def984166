"""A line through 100 noisy points, and the way down the error surface over (b, m)."""

import matplotlib.pyplot as plt
import numpy as np

import jaxreg
from jaxreg import Params, losses

rng = np.random.default_rng(0)
X = rng.uniform(0, 4, size=(100, 1))
y = 3 + 1.5 * X[:, 0] + rng.normal(scale=0.8, size=100)


def error(line):
    b, m = line
    return jaxreg.objective(Params(m[None], b), X, y, loss=losses.squared_error)


descent = jaxreg.minimize(error, np.zeros(2), learning_rate=0.12, tol=None, max_iter=30)
exact = jaxreg.LinearRegression().fit(X, y)
best = np.array([exact.intercept_, exact.coef_[0]])
for name, (b, m) in {"30 steps": descent.x, "least squares": best}.items():
    print(f"{name:14} b = {b:.4f}   m = {m:.4f}   error = {error(np.array([b, m])):.4f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
lines = {"least squares": exact, "30 steps": Params(descent.x[1:], descent.x[0])}
jaxreg.plot.fit(lines, X, y, ax=left)
jaxreg.plot.trajectory(error, descent, optimum=best, names=["intercept b", "slope m"], ax=right)
figure.savefig("line.png")
