"""Many fits at once, and tuning by gradient: `python -m benchmarks.research` runs the tuning."""

import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.linear_model import Lasso

import jaxreg
from benchmarks.harness import WANTED_GAP, Race, alpha_max, lasso_gap, make_data, timed
from jaxreg import penalties


def peer_loops(X, y, alpha, weights, accurate):
    """scikit-learn in a loop, each variant at the loosest tolerance that is accurate."""

    def variant(X, precompute):
        def loop(tol, weights):
            model = Lasso(alpha, precompute=precompute, tol=tol)
            return np.array([model.fit(X, y, each).coef_ for each in weights])

        tols = WANTED_GAP * np.array([10, 1, 0.5, 0.1, 0.01])
        tol = next(tol for tol in tols if accurate(loop(tol, weights[:200])))
        return lambda: loop(tol, weights)

    return {
        f"scikit-learn loop{', Gram' * precompute}, {order} order": variant(
            np.asarray(X, order=order), precompute
        )
        for precompute in (True, False)
        for order in "CF"
    }


def weighted_lassos(n_fits=1000, n_rows=2000, n_features=50, fraction=0.01, correlation=0.6):
    X, y = make_data(n_rows, n_features, correlation)
    alpha = alpha_max(X, y) * fraction
    weights = np.random.default_rng(1).exponential(size=(n_fits, n_rows))

    def fit(X, y, weights):
        return jaxreg.solve(X, y, penalty=penalties.l1(alpha), sample_weight=weights).params.coef

    fit_all = jax.jit(jax.vmap(fit, in_axes=(None, None, 0)))

    def ours():
        with jax.enable_x64(True):
            return np.asarray(fit_all(X, y, weights))

    def accurate(coefs):
        fits = zip(weights, coefs, strict=False)
        return all(lasso_gap(X, y, coef, alpha, 1, each) <= WANTED_GAP for each, coef in fits)

    return Race(ours, peer_loops(X, y, alpha, weights, accurate), accurate)


def bootstrapped_lassos(n_fits=1000, n_rows=2000, n_features=50):
    """The peer is given the draws, and jaxreg makes them."""
    X, y = make_data(n_rows, n_features)
    alpha = alpha_max(X, y) / 100
    draws = np.random.default_rng(0).integers(n_rows, size=(n_fits, n_rows))
    weights = np.array([np.bincount(rows, minlength=n_rows) for rows in draws], float)

    def accurate(coefs):
        fits = zip(weights, coefs, strict=False)
        return all(lasso_gap(X, y, coef, alpha, 1, each) <= WANTED_GAP for each, coef in fits)

    return Race(
        lambda: jaxreg.bootstrap(X, y, n_fits, penalty=penalties.l1(alpha)).coefs,
        peer_loops(X, y, alpha, weights, accurate),
        accurate,
    )


JOBS = {
    "R1": ("1,000 weighted lassos by vmap, 2,000 × 50", 5, weighted_lassos),
    "R2": ("bootstrap of 1,000 lassos, 2,000 × 50", 2, bootstrapped_lassos),
}


def tuning(n_rows=300, n_held_out=2000, n_features=200, steps=100):
    """Tune a ridge penalty for each feature on validation rows, and judge it on test rows.

    Both methods start from the best single penalty. The random search gets all the time that
    the gradient took, compiling included, and its own compiling is free.
    """
    X, y = make_data(n_rows + 2 * n_held_out, n_features)
    cuts = [n_rows, n_rows + n_held_out]
    train, validation, test = zip(np.split(X, cuts), np.split(y, cuts), strict=True)

    def error(log_alphas, rows=validation):
        params = jaxreg.solve(*train, penalty=penalties.l2(jnp.exp(log_alphas))).params
        return jnp.mean((rows[0] @ params.coef + params.intercept - rows[1]) ** 2)

    errors = jax.jit(jax.vmap(error))
    grid = np.linspace(-8, 4, 32)[:, None] + np.zeros((1, n_features))
    start = grid[np.argmin(errors(grid))]
    optimizer = optax.adam(0.3)

    @jax.jit
    def step(point, state):
        updates, state = optimizer.update(jax.grad(error)(point), state)
        return optax.apply_updates(point, updates), state

    def descend():
        point, state = start, optimizer.init(start)
        for _ in range(steps):
            point, state = step(point, state)
        return np.asarray(point)

    def search(seconds, *, follows_best):
        rng, best, least, fits = np.random.default_rng(0), start, np.inf, 0
        deadline = time.perf_counter() + seconds
        while time.perf_counter() < deadline:
            spreads = 10 ** rng.uniform(-1, 0.5, (len(grid), 1))
            points = (best if follows_best else start) + spreads * rng.normal(size=grid.shape)
            found, fits = np.asarray(errors(points)), fits + len(points)
            if found.min() < least:
                best, least = points[found.argmin()], found.min()
        return best, fits

    seconds, tuned = timed(descend)
    results = {
        "best single penalty": (start, len(grid)),
        "gradient (Adam)": (tuned, steps),
        "random search": search(seconds, follows_best=False),
        "random search around the best so far": search(seconds, follows_best=True),
    }
    print(
        f"{n_features} penalties, {seconds:.2f} s each ({timed(descend)[0]:.2f} s once compiled)\n"
    )
    print("| method | fits | validation error | test error |\n|---|--:|--:|--:|")
    for name, (point, fits) in results.items():
        print(f"| {name} | {fits:,} | {error(point):.3f} | {error(point, test):.3f} |")


if __name__ == "__main__":
    with jax.enable_x64(True):
        tuning()
