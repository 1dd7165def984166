"""A 2 GB CSV from the command line, against a script that uses pandas and scikit-learn.

Each side is a fresh process, imports included. The file is in the page cache.
"""

import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.harness import Race, make_data

N_ROWS, N_FEATURES = 1_020_000, 100
MOST_BYTES = 10**9

PEER = """
import json, sys
import pandas as pd
from sklearn.linear_model import LassoCV, LinearRegression, Ridge
X = pd.read_csv(sys.argv[1], engine=sys.argv[2])
y = X.pop("y")
model = {estimator}.fit(X, y)
print(json.dumps({{"coef": dict(zip(X.columns, model.coef_)), "r2": model.score(X, y)}}))
"""

# Started from this large process, a child would inherit its peak memory.
MEASURED = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
unit = 1 if sys.platform == "darwin" else 1024
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit)
"""


@functools.cache
def table():
    """The folder, which lasts until the process ends, and its file's least-squares fit."""
    folder = tempfile.TemporaryDirectory()
    X, y = make_data(N_ROWS, N_FEATURES)
    columns = {f"x{j}": column for j, column in enumerate(np.ascontiguousarray(X.T))}
    pyarrow.csv.write_csv(pa.table(columns | {"y": y}), Path(folder.name) / "table.csv")
    os.sync()
    return folder, np.linalg.lstsq(np.cov(X.T), (y - y.mean()) @ X / (N_ROWS - 1))[0]


def run(*arguments):
    command = [sys.executable, "-c", MEASURED, sys.executable, *map(str, arguments)]
    *lines, peak = subprocess.check_output(command, text=True).splitlines()
    return np.array(list(json.loads("".join(lines))["coef"].values())), int(peak)


def race(model, estimator, tolerance):
    folder, least_squares = table()
    file = Path(folder.name) / "table.csv"
    peaks = []

    def ours():
        coef, peak = run("-m", "jaxreg", "fit", file, "--target", "y", "--model", model, "--json")
        if peak >= MOST_BYTES:
            raise AssertionError(f"jaxreg took {peak / 1e6:.0f} MB")
        if not peaks:
            print(f"    a file of {file.stat().st_size / 1e9:.2f} GB, in {peak / 1e6:.0f} MB")
        peaks.append(peak)
        return coef

    def peer(engine):
        return run("-c", PEER.format(estimator=estimator), file, engine)[0]

    return Race(
        ours,
        {f"pandas ({e}) and scikit-learn": functools.partial(peer, e) for e in ("c", "pyarrow")},
        lambda coef: np.abs(coef - least_squares).max() <= tolerance,
    )


JOBS = {
    "C1": ("least squares from a 2 GB CSV", 2, lambda: race("ols", "LinearRegression()", 1e-9)),
    # The folds differ, but on so many rows both choose an alpha that shrinks very little.
    "C2": ("cross-validated lasso from a 2 GB CSV", 2, lambda: race("lasso", "LassoCV()", 0.02)),
}
