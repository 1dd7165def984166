"""Gradient descent down the parabola (x − 0.1)² / 2, with its steps drawn on it."""

import jaxreg


def parabola(x):
    return (x - 0.1) ** 2 / 2


found = jaxreg.minimize(parabola, 4.0, learning_rate=0.5, tol=1e-10)
print("The first points:", found.trajectory[:5])
print(f"After {found.n_iter} steps, x = {found.x}")

ax = jaxreg.plot.trajectory(parabola, found, optimum=0.1)
ax.set_title("At rate 0.5, each step goes half of the way")
ax.figure.savefig("parabola.png")
