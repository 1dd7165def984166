"""Time adelie and glmnet. They need NumPy 1, so they run in the Python that GLMNET_PYTHON names."""

import functools
import json
import os
import subprocess
import sys
import tempfile

import numpy as np

from benchmarks.harness import WANTED_GAP, alpha_max, lasso_gap, timed


def glmnet_times(X, y, alphas, l1_ratio=1.0, weights=None, gap=WANTED_GAP):
    """Each one's seconds on dense X, which it gets in Fortran order and float64."""
    if "GLMNET_PYTHON" not in os.environ:
        return {}
    weights = np.ones(len(y)) if weights is None else weights
    with tempfile.TemporaryDirectory() as folder:
        file = f"{folder}/job.npz"
        np.savez(file, X=X, y=y, alphas=alphas, l1_ratio=l1_ratio, weights=weights, gap=gap)
        command = [os.environ["GLMNET_PYTHON"], "-m", "benchmarks.glmnet_peers", file]
        return json.loads(subprocess.check_output(command).splitlines()[-1])


def with_adelie(X, y, l1_ratio, weights, alphas, tol):
    import adelie

    options = {"alpha": l1_ratio, "tol": tol, "early_exit": False, "progress_bar": False}
    model = adelie.glm.gaussian(y, weights=weights)
    return adelie.grpnet(X, model, lmda_path=alphas, **options).betas.toarray()


def with_glmnet(X, y, l1_ratio, weights, alphas, tol):
    import glmnet

    # glmnet scales y to a spread of 1, which an L2 term feels.
    l1, l2 = l1_ratio, (1 - l1_ratio) * np.sqrt(np.cov(y, aweights=weights, ddof=0))
    options = {"standardize": False, "n_splits": 0, "tol": tol, "max_iter": 10**6}
    model = glmnet.ElasticNet(l1 / (l1 + l2), lambda_path=alphas * (l1 + l2), **options)
    return model.fit(X, y, weights).coef_path_.T


def best_time(solve, accurate, paths, limit):
    """At the loosest tolerance that reaches the gap, unless a call takes more than `limit`."""
    best = np.inf
    for path in paths:
        solve(path[:1], 1e-2)
        for tol in 10.0 ** -np.arange(7, 20):
            call = functools.partial(solve, path, tol)
            seconds, coefs = timed(call)
            if len(coefs) == len(path) and accurate(coefs):
                repeats = int(np.clip(0.1 / seconds, 1, 50))
                best = min(best, seconds, *(timed(call)[0] for _ in range(repeats)))
            if seconds > min(limit, 1.5 * best) or (len(coefs) == len(path) and accurate(coefs)):
                break
    return best


def main(X, y, alphas, l1_ratio, weights, gap):
    X, y, l1_ratio = np.asfortranarray(X, float), y.astype(float), float(l1_ratio)
    paths = [alphas]
    if len(alphas) == 1:  # A lead-in of larger alphas is often quicker than none.
        paths.insert(0, np.geomspace(alpha_max(X, y, weights) / l1_ratio, alphas[0], 10))

    def accurate(coefs):
        fits = zip(coefs[::-1], alphas[::-1], strict=False)
        return all(lasso_gap(X, y, *fit, l1_ratio, weights) <= gap for fit in fits)

    peers = {"adelie": with_adelie} | ({"glmnet": with_glmnet} if X.shape[1] > 1 else {})
    times = {}
    for name, solve in peers.items():
        limit = min(20, 1.5 * min(times.values(), default=np.inf))
        solve = functools.partial(solve, X, y, l1_ratio, weights)
        times[name] = best_time(solve, accurate, paths, limit)
    print(json.dumps(times))


if __name__ == "__main__":
    with np.load(sys.argv[1]) as job:
        main(**job)
