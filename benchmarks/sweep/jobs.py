"""What a job is, how one is drawn, and its data."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse

from benchmarks.harness import make_data
from tests.data_sets import load

# The most numbers in X, after any expansion, that keep the slowest peer to seconds.
FEATURES = {
    "LinearRegression": 2e7,
    "Ridge": 4e7,
    "Lasso": 2e7,
    "ElasticNet": 2e7,
    "RidgeCV": 1e7,
    "LassoCV": 1e6,
    "ElasticNetCV": 1e6,
    "path": 4e6,
    "solve": 2e7,
    "predict": 4e7,
    "SGD": 2e7,
    "command": 4e6,
}
REAL = ["boston", "california", "gasoline", "wine", "riboflavin"]
ESTIMATORS = list(FEATURES)[:7]
TAKE_TARGETS = [*ESTIMATORS[:5], "predict"]


@dataclass(frozen=True)
class Job:
    feature: str
    n_rows: int
    n_columns: int
    correlation: float = 0.6
    strength: float = 0.01
    """The penalty, as a share of the least L1 weight that zeroes every coefficient."""
    form: str = "C"
    """A memory order, "frame" or "sparse"."""
    dtype: str = "float64"
    weighted: bool = False
    n_targets: int = 1
    degree: int = 1
    file: str | None = None
    seed: int = 0

    def __str__(self):
        notes = {
            self.file or f"ρ {self.correlation:g}": True,
            f"penalty {self.strength:.1g}": self.feature not in ("LinearRegression", "predict"),
            self.form: self.feature != "command",
            "float32": self.dtype == "float32",
            "weights": self.weighted,
            f"{self.n_targets} targets": self.n_targets > 1,
            f"degree {self.degree}": self.degree > 1,
        }
        shape = f"{self.n_rows:,} × {self.n_columns:,}"
        return ", ".join([self.feature, shape, *(note for note in notes if notes[note])])

    def data(self):
        """X in the job's form, y, and the weights."""
        rng = np.random.default_rng(self.seed)
        if self.file:
            X, y = _real(self.file)
        elif self.form == "sparse":
            shape, filled = (self.n_rows, self.n_columns), 0.01
            X = scipy.sparse.random(*shape, filled, "csr", rng=rng, data_rvs=rng.standard_normal)
            y = X @ (
                rng.standard_normal(shape[1]) * (rng.random(shape[1]) < min(shape) / 10 / shape[1])
            )
            y += (y.std() / 3 or 1) * rng.standard_normal(len(y))
        else:
            X, y = make_data(self.n_rows, self.n_columns, self.correlation, self.seed)
        if self.n_targets > 1:
            y = y[:, None] + y.std() / 3 * rng.standard_normal((len(y), self.n_targets))
        X, y = X.astype(self.dtype), y.astype(self.dtype)
        if self.form != "sparse":
            X = np.asarray(X, order="C" if self.form == "C" else "F")
        if self.form == "frame":
            X = pd.DataFrame(X, columns=[f"x{j}" for j in range(X.shape[1])])
        return X, y, rng.uniform(0.2, 3, len(y)) if self.weighted else None


def draw(count, seed):
    """The features take turns. Everything else is random, and sizes are uniform in their logs."""
    rng = np.random.default_rng(seed)
    return [_draw(list(FEATURES)[index % len(FEATURES)], rng) for index in range(count)]


def _draw(feature, rng):
    def log_uniform(low, high):
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    def sometimes(chance, features=FEATURES):
        return rng.random() < chance and feature in features

    arrays = [name for name in FEATURES if name != "command"]
    degree = int(rng.integers(2, 4)) if sometimes(0.15, [*ESTIMATORS, "predict"]) else 1
    form = str(rng.choice(["C", "F", "frame"], p=[0.55, 0.25, 0.2]))
    form = "sparse" if degree == 1 and sometimes(0.15, [*ESTIMATORS, "solve", "predict"]) else form
    file = None
    if form != "sparse" and degree == 1 and sometimes(0.12) and _folder():
        file = str(rng.choice(REAL))
    while True:
        shape = int(log_uniform(50, 2e6)), int(log_uniform(1, 50_000))
        size = shape[0] * (math.comb(shape[1] + degree, degree) - 1)
        most = FEATURES[feature] * (10 if form == "sparse" else 1)
        if size <= most and (form != "sparse" or min(shape) >= 200):
            break
    shape = _real(file)[0].shape if file else shape
    return Job(
        feature,
        *shape,
        correlation=0 if form == "sparse" else float(rng.choice([0, 0.3, 0.6, 0.9, 0.99])),
        strength=log_uniform(1e-3 if shape[0] > shape[1] else 1e-2, 0.5),
        form=form,
        dtype="float32" if sometimes(0.25, arrays) else "float64",
        weighted=sometimes(0.25, [*ESTIMATORS, "solve", "SGD"]),
        n_targets=int(rng.integers(2, 9)) if sometimes(0.25, TAKE_TARGETS) else 1,
        degree=degree,
        file=file,
        seed=int(rng.integers(2**31)),
    )


def _folder():
    return os.environ.get("JAXREG_REFERENCE_DATA")


def _real(name):
    return load(Path(_folder()), name)
