"""`python -m benchmarks.gpu` runs the tests on a card, then times tall fits beside their floors.

A floor is the longer of reading X once and of the job's arithmetic, at the rates that this run
measures. With no card, the CPU takes the card's route at a small size, to show that it all runs.
"""

import argparse
import importlib.util
import itertools
import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxreg
from benchmarks.harness import show_time, timed
from jaxreg.data import placement

FOLDS, ALPHAS = 10, np.geomspace(1e-2, 1e4, 20)
BATCHES_A_PASS, PASSES, RATE = 32, 10, 0.01


def best_time(call, repeats=5):
    """After a first call, which compiles."""
    times, results = zip(*(timed(call) for _ in range(repeats + 1)), strict=True)
    return min(times[1:]), results[-1]


def rates(X, side):
    """Bytes read a second, and float64 operations a second in a large matrix product."""
    square = jax.random.normal(jax.random.key(0), (side, side))
    add_up, product = jax.jit(jnp.sum), jax.jit(lambda A: jnp.matmul(A, A, precision="highest"))
    reading = best_time(lambda: add_up(X).block_until_ready())[0]
    multiplying = best_time(lambda: product(square).block_until_ready())[0]
    return X.nbytes / reading, 2 * side**3 / multiplying


def plain_ridge(xp, X, y, alphas=(1.0,)):
    """The plain programs use only what NumPy, PyTorch and CuPy spell alike."""
    x_mean, y_mean = X.mean(0), y.mean()
    centred = X - x_mean
    gram, xy = centred.T @ centred, (y - y_mean) @ centred
    identity = xp.diag(xp.ones_like(xy))
    coefs = xp.stack([xp.linalg.solve(gram + float(alpha) * identity, xy) for alpha in alphas])
    return coefs, y_mean - coefs @ x_mean


def plain_cv(xp, X, y):
    edges, scores = np.linspace(0, len(y), FOLDS + 1).astype(int).tolist(), 0
    for start, stop in itertools.pairwise(edges):
        train = (xp.concatenate([values[:start], values[stop:]]) for values in (X, y))
        coefs, intercepts = plain_ridge(xp, *train, ALPHAS)
        residuals = X[start:stop] @ coefs.T + intercepts[None] - y[start:stop, None]
        scores = scores + (residuals**2).mean(0) / y[start:stop].var()
    return plain_ridge(xp, X, y, [ALPHAS[int(scores.argmin())]])[0][0]


def plain_mbgd(xp, X, y):
    coef, intercept, size = xp.zeros_like(X[0]), 0.0, len(y) // BATCHES_A_PASS
    for _ in range(PASSES):
        for start in range(0, len(y), size):
            batch = X[start : start + size]
            residual = batch @ coef + intercept - y[start : start + size]
            coef = coef - RATE * (residual @ batch) / len(batch)
            intercept = intercept - RATE * residual.mean()
    return coef


def jobs(n_rows, n_features):
    """Each one's estimator, plain program, reads of X, and operations."""
    gram = n_rows * n_features * (n_features + 1)  # A symmetric product needs only half.
    descent = jaxreg.MBGD(RATE, PASSES, None, batch_size=n_rows // BATCHES_A_PASS, shuffle=False)
    return {
        "ridge": (jaxreg.Ridge(), lambda *args: plain_ridge(*args)[0][0], 1, gram),
        f"{FOLDS}-fold RidgeCV": (jaxreg.RidgeCV(ALPHAS, cv=FOLDS), plain_cv, 1, gram),
        f"MBGD, {PASSES} passes": (
            jaxreg.LinearRegression(solver=descent),
            plain_mbgd,
            PASSES,
            PASSES * 4 * n_rows * n_features,
        ),
    }


def peers(has_card):
    """The array libraries that can read this device's memory."""
    names = ("torch", "cupy") if has_card else ("torch", "numpy")
    return [importlib.import_module(name) for name in names if importlib.util.find_spec(name)]


def race(n_rows, n_features, has_card):
    keys = jax.random.split(jax.random.key(0), 3)
    X = jax.random.normal(keys[0], (n_rows, n_features))
    y = X @ jax.random.normal(keys[1], (n_features,)) + jax.random.normal(keys[2], (n_rows,))
    bandwidth, matrix_rate = rates(X, 4096 if has_card else 256)
    print(f"{X.device.device_kind}, {n_rows:,} × {n_features} in float64, already on the device")
    print(
        f"It reads {bandwidth / 1e9:,.1f} GB/s and multiplies at {matrix_rate / 1e9:,.1f} GFLOP/s"
    )
    print("\n| job | jaxreg | floor | over the floor (target 2×) | plain programs (target 2×) |")
    print("|---|--:|--:|--:|---|")
    for name, (model, plain, reads, operations) in jobs(n_rows, n_features).items():
        ours = best_time(lambda model=model: model.fit(X, y))[0]
        floor, others = max(reads * X.nbytes / bandwidth, operations / matrix_rate), []
        for xp in peers(has_card):
            args = xp, xp.from_dlpack(X), xp.from_dlpack(y)
            # Fetching the answer is what waits for the card.
            theirs, coef = best_time(lambda plain=plain, args=args: plain(*args).tolist(), 2)
            np.testing.assert_allclose(model.coef_, coef, rtol=0, atol=1e-6)
            others.append(f"{xp.__name__} {show_time(theirs)}, {theirs / ours:.1f}×")
        cells = name, show_time(ours), show_time(floor), f"{ours / floor:.1f}×"
        print(f"| {' | '.join(cells)} | {'; '.join(others) or 'none installed'} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, help="4,000,000 on a card and 20,000 with none")
    parser.add_argument("--features", type=int, default=100)
    parser.add_argument("--no-tests", action="store_true")
    options, status = parser.parse_args(), 0
    # JAX would take most of the card's memory at its start, and leave none for the peers.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if not options.no_tests:
        on_the_card = "python_files=test_*.py as_on_a_card.py"  # CI runs it only on a stand-in.
        command = [sys.executable, "-m", "pytest", "-q", "-o", on_the_card]
        status = subprocess.call(command, cwd=Path(__file__).parents[1])
    if not (has_card := jax.default_backend() != "cpu"):
        print("JAX finds no card. These times are of a CPU, and say nothing about a GPU.")
        placement.HOST_PLATFORMS = ()
    with jax.enable_x64(True):
        race(options.rows or (4_000_000 if has_card else 20_000), options.features, has_card)
    return status


if __name__ == "__main__":
    sys.exit(main())
