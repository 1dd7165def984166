"""BGD, SGD and MBGD on one problem of 200,000 rows and 50 correlated features."""

import numpy as np

import jaxreg
from jaxreg import BGD, MBGD, SGD

rng = np.random.default_rng(0)
X = rng.normal(size=(200_000, 50))
X[:, 1:] += 0.6 * X[:, :-1]
y = X @ rng.normal(size=50) + rng.normal(size=len(X))

solvers = {
    "BGD": BGD(learning_rate=0.5, max_iter=20, tol=None),
    "SGD": SGD(learning_rate=0.001, max_iter=20, tol=None),
    "MBGD": MBGD(learning_rate=0.02, max_iter=20, tol=None, batch_size=256),
}
solutions = {name: jaxreg.solve(X, y, solver=solver) for name, solver in solvers.items()}
optimum = jaxreg.objective(jaxreg.solve(X, y).params, X, y)

print(f"The least objective is {optimum:.6f}. The distance from it, after")
print(f"{'':6}{'1 pass':>10}{'20 passes':>12}")
for name, solution in solutions.items():
    distance = solution.history.objective - optimum
    print(f"{name:6}{distance[0]:10.1e}{distance[-1]:12.1e}")

ax = jaxreg.plot.convergence(solutions, optimum=optimum)
ax.set_title("At a fixed rate, small batches start fast and end in their own noise")
ax.figure.savefig("three_descents.png")
