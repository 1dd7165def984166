"""Autodiff against gradients derived by hand: agreement, speed, and a wrong derivation caught."""

import time

import matplotlib.pyplot as plt
import numpy as np

import jaxreg
from jaxreg import BGD, Params, analytic

rng = np.random.default_rng(0)
X = rng.normal(size=(100_000, 10))
y = 2 + X @ rng.normal(size=10) + rng.normal(size=len(X))

coefs = []
for gradient in ("autodiff", "analytic"):
    # With moments=False, every step differentiates the loss on the rows.
    solver = BGD(learning_rate=0.1, max_iter=200, tol=None, gradient=gradient, moments=False)
    jaxreg.solve(X, y, solver=solver)  # The first call compiles.
    start = time.perf_counter()
    coefs.append(jaxreg.solve(X, y, solver=solver).params.coef)
    print(f"{gradient}: 200 steps in {time.perf_counter() - start:.2f} s")
print(f"Their coefficients differ by at most {np.abs(coefs[0] - coefs[1]).max():.1e}.\n")


def slipped(params, X, y):
    residual = X @ params.coef + params.intercept - y
    return Params(residual @ X / len(y), residual.sum())  # The intercept's should be a mean.


point = Params(rng.normal(size=10), 0.5)
figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for ax, (name, gradient) in zip(
    axes, {"analytic.gradient": analytic.gradient, "with a slip": slipped}.items(), strict=True
):
    report = jaxreg.check_gradient(jaxreg.objective, gradient, point, X[:1000], y[:1000])
    print(f"{name}: {report}\n")
    jaxreg.plot.gradient_check(report, ax=ax).set_title(name)
figure.savefig("autodiff_against_hand.png")
