"""Data for the tests: synthetic problems, and readers for the reference files."""

import numpy as np
import pandas as pd
import scipy.sparse

H = np.array([[a, b, c] for a in (1, -1) for b in (1, -1) for c in (1, -1)], float)
h = 10 + H @ [3, -2, 0.5]


def synthetic(n_rows=60, n_features=5, seed=0, noise=0.5):
    """Correlated columns of unequal means and scales, and a sparse truth."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    X[:, 1:] += 0.6 * X[:, :-1]
    X = X * rng.uniform(0.5, 2, n_features) + rng.normal(size=n_features)
    coef = np.zeros(n_features)
    coef[:6:2] = [2.0, -1.5, 1.0][: len(coef[:6:2])]
    return X, X @ coef + 3 + noise * rng.normal(size=n_rows)


def weights_for(y, seed=0):
    return np.random.default_rng(seed).uniform(0.2, 3, len(y))


def load(reference, name):
    """The numeric columns and the target of a reference data set, raw and unscaled."""
    if name == "riboflavin":
        with np.load(reference / "riboflavin.npz") as arrays:
            return arrays["X"].astype(float), arrays["y"].astype(float)
    file, separator, target = {
        "boston": ("BostonHousing.csv", ",", "medv"),
        "california": ("housing.csv", ",", "median_house_value"),
        "gasoline": ("gasoline.csv", ",", "octane"),
        "hitters": ("Hitters.csv", ",", "Salary"),
        "wine": ("winequality-red.csv", ";", "quality"),
    }[name]
    table = pd.read_csv(reference / file, sep=separator).dropna().select_dtypes("number")
    return table.drop(columns=target).to_numpy(float), table[target].to_numpy(float)


NIST = {
    "Norris": {},
    "Pontius": {"degree": 2},
    "NoInt1": {"fit_intercept": False},
    "NoInt2": {"fit_intercept": False},
    "Filip": {"degree": 10},
    "Longley": {},
    **{f"Wampler{number}": {"degree": 5} for number in range(1, 6)},
}


def load_nist(reference, name):
    """X, y, and the certified estimates and standard errors, with any intercept first."""
    lines = (reference / "nist" / f"{name}.dat").read_text().splitlines()
    rows = np.loadtxt(lines[60:], ndmin=2)
    certified = [line.split()[1:] for line in lines[30:60] if line.strip()[:2].startswith("B")]
    return rows[:, 1:], rows[:, 0], *np.array(certified, float).T


def correct_digits(values, certified):
    """Of the worst value, up to the 15 that NIST certifies."""
    return -np.log10(max(np.abs(values / certified - 1).max(), 1e-15))


def categories(n_rows, levels, seed=0):
    """Sparse indicators for every level, of which the last are rare, and a target."""
    rng, parts = np.random.default_rng(seed), []
    for count in levels:
        shares = 1 / np.arange(1, count + 1)
        codes = rng.choice(count, n_rows, p=shares / shares.sum())
        parts.append(scipy.sparse.csr_array((np.ones(n_rows), (np.arange(n_rows), codes))))
    X = scipy.sparse.hstack(parts, format="csr")
    return X, X @ rng.normal(size=X.shape[1]) + rng.normal(size=n_rows)
