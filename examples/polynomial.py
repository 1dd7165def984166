"""Polynomials that underfit, fit and overfit 25 noisy points of a wave."""

import matplotlib.pyplot as plt
import numpy as np

import jaxreg

rng = np.random.default_rng(1)
X = rng.uniform(0, 1, size=(1025, 1))
y = np.sin(2 * np.pi * X[:, 0]) + rng.normal(scale=0.25, size=len(X))
train, test = slice(25), slice(25, None)

figure, axes = plt.subplots(1, 3, figsize=(11, 3.6), layout="constrained", sharey=True)
print(f"{'degree':>6}{'R² on its rows':>17}{'R² on new rows':>17}")
for ax, (degree, verdict) in zip(
    axes, {1: "underfits", 4: "fits", 15: "overfits"}.items(), strict=True
):
    model = jaxreg.LinearRegression(degree=degree).fit(X[train], y[train])
    print(f"{degree:6}{model.score(X[train], y[train]):17.3f}{model.score(X[test], y[test]):17.3f}")
    jaxreg.plot.fit(model, X[train], y[train], ax=ax).set_title(f"Degree {degree} {verdict}")
figure.savefig("polynomial.png")
