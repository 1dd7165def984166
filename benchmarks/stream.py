"""A lasso with cross-validation on a synthetic stream: rows a second, and peak memory.

python -m benchmarks.stream --rows 1e9
"""

import argparse
import resource
import sys
import time

import numpy as np

from jaxreg import LassoCV
from jaxreg.datasets import stream_regression


def peak_megabytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 * (1 if sys.platform == "darwin" else 1024)


def measure(n_rows, n_features):
    """The fitted model, the truth, and the seconds spent making rows and fitting them."""
    chunks, coef = stream_regression(
        n_rows, n_features, n_informative=max(1, n_features // 4), correlation=0.6, snr=9
    )
    making = 0.0

    def timed():
        nonlocal making
        for index in range(len(chunks)):
            start = time.perf_counter()
            chunk = chunks[index]
            making += time.perf_counter() - start
            yield chunk
            del chunk

    start = time.perf_counter()
    # So many rows want less shrinkage than the default grid reaches.
    model = LassoCV(eps=1e-5).fit_stream(timed())
    return model, coef, making, time.perf_counter() - start - making


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=lambda text: int(float(text)), default=50_000_000)
    parser.add_argument("--features", type=int, default=20)
    options = parser.parse_args()
    measure(1000, options.features)  # Compiles.
    model, coef, making, fitting = measure(options.rows, options.features)
    found = model.coef_ != 0
    print(f"{options.rows:,} rows by {options.features} features, 5 folds, 100 alphas")
    for job, seconds in {"making": making, "fitting": fitting, "both": making + fitting}.items():
        print(f"{job}: {seconds:.1f} s, {options.rows / seconds / 1e6:.1f} million rows a second")
    print(f"peak memory of the process: {peak_megabytes():.0f} MB")
    print(f"alpha: {model.alpha_:.2g}; largest error: {np.abs(model.coef_ - coef).max():.2g}")
    print(
        f"found {np.sum(found & (coef != 0))} of {np.count_nonzero(coef)} true features, and "
        f"{np.sum(found & (coef == 0))} others of size up to "
        f"{np.abs(model.coef_[coef == 0]).max(initial=0):.2g}"
    )


if __name__ == "__main__":
    main()
