"""Tune a ridge penalty for each of 200 features, by the gradient of the validation error."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxreg
from jaxreg import penalties, plot

jax.config.update("jax_enable_x64", True)
rng = np.random.default_rng(0)
truth = np.r_[np.linspace(2, 0.5, 10), np.zeros(190)]


def rows(count):
    X = rng.normal(size=(count, len(truth)))
    return X, X @ truth + 2 * rng.normal(size=count)


train, validation, test = rows(250), rows(1000), rows(5000)


def fit(log_alphas):
    return jaxreg.solve(*train, penalty=penalties.l2(jnp.exp(log_alphas))).params


@jax.jit
def error(log_alphas, held_out):
    return jaxreg.objective(fit(log_alphas), *held_out, loss=jaxreg.losses.squared_error)


optimizer = optax.adam(0.2)


@jax.jit
def step(log_alphas, state):
    updates, state = optimizer.update(jax.grad(error)(log_alphas, validation), state)
    return optax.apply_updates(log_alphas, updates), state


# Start from the best single penalty.
grid = [np.full(len(truth), value) for value in np.linspace(-5, 2, 29)]
single = tuned = min(grid, key=lambda log_alphas: error(log_alphas, validation))
state, curves = optimizer.init(tuned), []
for _ in range(40):
    tuned, state = step(tuned, state)
    curves.append([error(tuned, validation), error(tuned, test)])

print(f"test error with the best single penalty: {error(single, test):.2f}")
print(f"test error with one for each feature:    {error(tuned, test):.2f} (the noise alone is 4)")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 5.5), layout="constrained")
for curve, label, style in zip(
    np.transpose(curves), ["validation", "test"], ["-", "--"], strict=True
):
    left.plot(np.arange(1, len(curve) + 1), curve, style, label=label)
left.axhline(4, color="grey", linestyle=":", label="noise alone")
left.set(xlabel="gradient steps", ylabel="mean squared error")
left.spines[["top", "right"]].set_visible(False)
left.legend()
fits = {"truth": jaxreg.Params(truth), "one penalty": fit(single), "tuned": fit(tuned)}
plot.coefficients(fits, ax=right)
figure.savefig("tune_penalties.png", dpi=150)
print("saved tune_penalties.png")
