"""Correct digits on NIST's regression sets: `python -m benchmarks.nist FOLDER`, which has nist/."""

import sys
from pathlib import Path

import numpy as np
from sklearn import linear_model

import jaxreg
from tests.data_sets import NIST, correct_digits, load_nist


def main(folder):
    print("| set | jaxreg | scikit-learn |\n|---|--:|--:|")
    for name, options in NIST.items():
        X, y, certified, _ = load_nist(folder, name)
        ours = jaxreg.LinearRegression(**options).fit(X, y)
        theirs = linear_model.LinearRegression(fit_intercept=ours.fit_intercept)
        theirs.fit(jaxreg.polynomial_features(X, ours.degree), y)
        found = (
            np.r_[model.intercept_, model.coef_][-len(certified) :] for model in (ours, theirs)
        )
        digits = " | ".join(f"{max(0, correct_digits(each, certified)):.1f}" for each in found)
        print(f"| {name} | {digits} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
