"""Which rows move a lasso's prediction for one patient? One gradient answers for all of them.

The diabetes data is from Efron, Hastie, Johnstone and Tibshirani (2004), through scikit-learn.
"""

import jax
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes

import jaxreg
from jaxreg import penalties

jax.config.update("jax_enable_x64", True)
X, y = load_diabetes(return_X_y=True)
patient, X, y = X[0], X[1:], y[1:]


def prediction(weights):
    params = jaxreg.solve(X, y, penalty=penalties.l1(0.2), sample_weight=weights).params
    return patient @ params.coef + params.intercept


# Leaving a row out lowers its weight by 1. To check the estimate, refit without each in turn.
with_all, slopes = jax.jit(jax.value_and_grad(prediction))(np.ones(len(y)))
estimated = -np.asarray(slopes)
refitted = np.asarray(jax.vmap(prediction)(1 - np.eye(len(y))) - with_all)

print(f"prediction: {with_all:.1f}. Its change without the most influential rows:")
print("row  by gradient  by refitting")
strongest = np.argsort(-np.abs(estimated))[:5]
for row in strongest:
    print(f"{row:3d}  {estimated[row]:+11.3f}  {refitted[row]:+12.3f}")
print(f"correlation over all {len(y)} rows: {np.corrcoef(estimated, refitted)[0, 1]:.4f}")

# The points off the diagonal are rows without which the lasso selects other features.
figure, ax = plt.subplots(layout="constrained")
ax.axline((0, 0), slope=1, color="grey", linestyle=":")
ax.scatter(estimated, refitted, s=14, alpha=0.6, linewidths=0)
for row in strongest[:3]:
    place = estimated[row], refitted[row]
    ax.annotate(f"row {row}", place, xytext=(-6, 4), textcoords="offset points", ha="right")
ax.set(xlabel="estimated by one gradient", ylabel=f"found by {len(y)} refits")
ax.set_title("Change in the prediction when a row is left out")
ax.margins(0.2)
ax.spines[["top", "right"]].set_visible(False)
figure.savefig("row_influence.png", dpi=150)
print("saved row_influence.png")
