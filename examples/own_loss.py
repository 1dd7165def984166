"""A robust fit with your own loss: a line through data of which a sixth is wrong."""

import jax.numpy as jnp
import numpy as np

import jaxreg


def cauchy(prediction, y):
    """Its slope fades for large residuals, so an outlier has almost no pull."""
    return jnp.log1p((prediction - y) ** 2)


rng = np.random.default_rng(0)
X = rng.uniform(0, 10, (120, 1))
y = 1 + 2 * X[:, 0] + rng.normal(size=120)
broken = np.argsort(X[:, 0])[-40::2]
y[broken] -= rng.uniform(10, 30, len(broken))

models = {
    "least squares": jaxreg.LinearRegression(),
    "Huber": jaxreg.LinearRegression(loss=jaxreg.losses.huber(1.0)),
    "Cauchy": jaxreg.LinearRegression(loss=cauchy),
}
print(f"{'truth':>13}: y = 1.00 + 2.00 x")
for name, model in models.items():
    model.fit(X, y)
    print(f"{name:>13}: y = {model.intercept_:.2f} + {model.coef_[0]:.2f} x")
jaxreg.plot.fit(models, X, y).figure.savefig("own_loss.png")
