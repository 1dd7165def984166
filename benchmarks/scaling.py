"""What ten times the rows costs each feature: `python -m benchmarks.scaling`."""

import functools

import numpy as np

import jaxreg
from benchmarks.harness import make_data, show_time, timed

FEW_ROWS, N_FEATURES = 200_000, 50
STEPS = {"max_iter": 5, "tol": None}
SEARCHES = ("RidgeCV", "LassoCV", "ElasticNetCV")


def calls(X, y):
    models = {
        "LinearRegression": jaxreg.LinearRegression(),
        "Ridge": jaxreg.Ridge(),
        "Lasso": jaxreg.Lasso(0.02),
        "ElasticNet": jaxreg.ElasticNet(0.02),
        **{name: getattr(jaxreg, name)() for name in SEARCHES},
        "BGD on the rows": jaxreg.Ridge(solver=jaxreg.BGD(0.1, **STEPS, moments=False)),
        "SGD": jaxreg.Ridge(solver=jaxreg.SGD(1e-4, **STEPS)),
        "MBGD": jaxreg.Ridge(solver=jaxreg.MBGD(0.01, **STEPS)),
    }
    fitted, cuts = jaxreg.LinearRegression().fit(X, y), range(50_000, len(y), 50_000)
    chunks = list(zip(np.split(X, cuts), np.split(y, cuts), strict=True))
    return {name: functools.partial(model.fit, X, y) for name, model in models.items()} | {
        "degree=2, on 10 columns": lambda: jaxreg.Ridge(degree=2).fit(X[:, :10], y),
        "path": lambda: jaxreg.path(X, y),
        "fit_stream": lambda: jaxreg.Lasso(0.02).fit_stream(chunks),
        "predict": lambda: fitted.predict(X),
        "summary": lambda: fitted.summary(X, y),
    }


def main():
    sizes = FEW_ROWS, 10 * FEW_ROWS
    few, many = (calls(*make_data(n_rows, N_FEATURES)) for n_rows in sizes)
    print(f"| feature | {sizes[0]:,} rows | {sizes[1]:,} rows | ratio |\n|---|--:|--:|--:|")
    for name in few:
        turns = [[timed(each[name])[0] for each in (few, many)] for _ in range(5)]
        short, long = np.min(turns, axis=0)
        print(f"| {name} | {show_time(short)} | {show_time(long)} | {long / short:.1f}× |")


if __name__ == "__main__":
    main()
