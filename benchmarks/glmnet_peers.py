"""Time adelie and glmnet. They need NumPy 1, so this runs in an environment of its own.

Usage: python -m benchmarks.glmnet_peers FILE, where the file holds X, y and alphas.
"""

import json
import sys

import numpy as np

from benchmarks.harness import WANTED_GAP, alpha_max, lasso_gap, timed


def with_adelie(X, y, alphas, tol):
    import adelie

    state = adelie.grpnet(
        X, adelie.glm.gaussian(y), lmda_path=alphas, tol=tol, early_exit=False, progress_bar=False
    )
    return state.betas.toarray()


def with_glmnet(X, y, alphas, tol):
    import glmnet

    model = glmnet.ElasticNet(lambda_path=alphas, standardize=False, n_splits=0, tol=tol)
    return model.fit(X, y).coef_path_.T


def best_time(solve, X, y, alphas):
    """At the loosest tolerance that reaches the gap; for one alpha, with or without a lead-in."""
    paths = [alphas, np.geomspace(alpha_max(X, y), alphas[0], 10)] if len(alphas) == 1 else [alphas]
    times = []
    for path in paths:
        for tol in 10.0 ** -np.arange(10, 20):
            seconds, coefs = timed(lambda path=path, tol=tol: solve(X, y, path, tol))
            fits = zip(coefs[::-1], alphas[::-1], strict=False)
            if len(coefs) == len(path) and all(lasso_gap(X, y, *fit) <= WANTED_GAP for fit in fits):
                times += [seconds, timed(lambda path=path, tol=tol: solve(X, y, path, tol))[0]]
                break
    return min(times, default=np.inf)


if __name__ == "__main__":
    with np.load(sys.argv[1]) as job:
        X, y, alphas = np.asfortranarray(job["X"]), job["y"], job["alphas"]
    peers = {"adelie": with_adelie, "glmnet": with_glmnet}
    print(json.dumps({name: best_time(solve, X, y, alphas) for name, solve in peers.items()}))
