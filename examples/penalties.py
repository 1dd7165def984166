"""Ridge, the lasso and the elastic net side by side: which coefficients reach zero?"""

import numpy as np

import jaxreg

rng = np.random.default_rng(0)
X = rng.normal(size=(80, 12))
X[:, 1] = X[:, 0] + 0.05 * rng.normal(size=80)  # Near twins, of which the lasso keeps one.
y = X[:, :4] @ [1.5, 1.5, -2.0, 1.0] + rng.normal(size=80)

models = {
    "ridge": jaxreg.Ridge(alpha=20).fit(X, y),
    "lasso": jaxreg.Lasso(alpha=0.25).fit(X, y),
    "elastic net": jaxreg.ElasticNet(alpha=0.25, l1_ratio=0.5).fit(X, y),
}
print("Only x0 to x3 matter.")
for name, model in models.items():
    zeros = [f"x{j}" for j in np.flatnonzero(model.coef_ == 0)]
    print(f"{name:12} R² = {model.score(X, y):.3f}   exactly zero: {' '.join(zeros) or 'none'}")

jaxreg.plot.coefficients(models).figure.savefig("penalties.png")
