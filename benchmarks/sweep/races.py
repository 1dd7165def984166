"""Each feature beside its peers. All of them get the job's data as it is."""

import functools
import json
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
from sklearn import linear_model
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import jaxreg
from benchmarks.command_line import PEER
from benchmarks.glmnet_peers import glmnet_times
from benchmarks.harness import WANTED_GAP, Race, alpha_max, lasso_gap, loosest

FLOAT32_GAP = 1e-4


class Contest:
    def __init__(self, job):
        self.job = job
        self.X, self.y, self.weights = job.data()
        self.is_sparse, self.is_tall = job.form == "sparse", job.n_rows > job.n_columns
        self.gap = FLOAT32_GAP if job.dtype == "float32" else WANTED_GAP
        # What answers are judged on.
        self.terms = self.expanded(
            self.X.astype(float) if self.is_sparse else np.array(self.X, float)
        )
        self.targets = self.y.reshape(len(self.y), -1).T.astype(float)
        self.l1_ratio = 0.5 if job.feature.startswith("ElasticNet") else 1.0
        self.top = alpha_max(self.terms, self.targets[0], self.weights) / self.l1_ratio

    def race(self):
        by_feature = {
            "LinearRegression": self.direct,
            "Ridge": self.direct,
            "RidgeCV": self.direct,
            "Lasso": self.lasso,
            "ElasticNet": self.lasso,
            "solve": self.lasso,
            "LassoCV": self.lasso_cv,
            "ElasticNetCV": self.lasso_cv,
            "path": self.path,
            "predict": self.predict,
            "SGD": self.sgd,
            "command": self.command,
        }
        return by_feature[self.job.feature]()

    def expanded(self, X):
        degree = self.job.degree
        return X if degree == 1 else PolynomialFeatures(degree, include_bias=False).fit_transform(X)

    def ours(self, **options):
        model = getattr(jaxreg, self.job.feature)(degree=self.job.degree, **options)
        return model.fit(self.X, self.y, self.weights)

    def theirs(self, model):
        weights = {} if self.weights is None else {"sample_weight": self.weights}
        return model.fit(self.expanded(self.X), self.y, **weights)

    def is_certified(self, coefs, alpha):
        fits = zip(self.targets, np.atleast_2d(coefs).astype(float), strict=True)
        return all(
            lasso_gap(self.terms, *fit, alpha, self.l1_ratio, self.weights) <= self.gap
            for fit in fits
        )

    def loss(self, coefs):
        residuals = self.targets - np.atleast_2d(coefs).astype(float) @ self.terms.T
        return sum(np.cov(residual, aweights=self.weights, ddof=0) for residual in residuals)

    def direct(self):
        """Everyone must come within the gap of the lowest objective that anyone has reached."""
        name, total = self.job.feature, len(self.y) if self.weights is None else self.weights.sum()
        alpha = self.job.strength * total
        options = {
            "Ridge": {"alpha": alpha},
            "RidgeCV": {"alphas": alpha * np.geomspace(0.01, 100, 20)},
        }
        options, unit, least = options.get(name, {}), self.loss(0 * self.ours().coef_), {}

        def accurate(model):
            alpha = getattr(model, "alpha_", getattr(model, "alpha", 0))
            value = self.loss(model.coef_) + alpha / total * np.sum(model.coef_.astype(float) ** 2)
            least[alpha] = min(value, least.get(alpha, np.inf))
            return value - least[alpha] <= self.gap * unit

        def peer(**tol):
            return self.theirs(getattr(linear_model, name)(**options, **tol))

        if self.is_sparse and name != "RidgeCV":
            peer = loosest(lambda tol, peer=peer: peer(tol=tol), accurate)
        accurate(self.ours(**options))
        return Race(lambda: self.ours(**options), {"scikit-learn": peer}, accurate)

    def lasso(self):
        import celer
        import skglm

        alpha, l1_ratio = self.top * self.job.strength, self.l1_ratio
        mix = {"l1_ratio": l1_ratio} if l1_ratio < 1 else {}
        name = "ElasticNet" if mix else "Lasso"
        accurate = functools.partial(self.is_certified, alpha=alpha)

        def ours():
            if self.job.feature != "solve":
                return self.ours(alpha=alpha).coef_
            penalty = jaxreg.penalties.l1(alpha)
            return jaxreg.solve(
                self.X, self.y, penalty=penalty, sample_weight=self.weights
            ).params.coef

        def peer(library, **options):
            model = functools.partial(getattr(library, name), alpha, **mix, **options)
            return loosest(lambda tol: self.theirs(model(tol=tol)).coef_, accurate)

        peers = {"scikit-learn": peer(linear_model, max_iter=20_000)}
        if len(self.y) > self.terms.shape[1] and not self.is_sparse:
            peers["scikit-learn, Gram"] = peer(linear_model, max_iter=20_000, precompute=True)
        is_single = self.job.n_targets == 1
        if is_single and self.weights is None:
            peers |= {"skglm": peer(skglm), "celer": peer(celer)}
        return Race(ours, peers, accurate, self.glmnet([alpha]) if is_single else {})

    def glmnet(self, alphas):
        if self.is_sparse or self.job.degree > 1:
            return {}
        return glmnet_times(self.terms, self.y, alphas, self.l1_ratio, self.weights, self.gap)

    def lasso_cv(self):
        options = {"eps": self.job.strength / 10 if self.is_tall else 0.01}

        def peer():
            model = getattr(linear_model, self.job.feature)
            return self.theirs(model(tol=self.gap / 2, max_iter=20_000, **options))

        return Race(
            lambda: self.ours(**options),
            {"scikit-learn": peer},
            lambda model: (
                not isinstance(model, jaxreg.LassoCV | jaxreg.ElasticNetCV)
                or self.is_certified(model.coef_, model.alpha_)
            ),
        )

    def path(self):
        eps = self.job.strength / 10 if self.is_tall else 0.01
        alphas = self.top * np.geomspace(1, eps, 100)

        def accurate(coefs):
            return all(map(self.is_certified, coefs[::-9], alphas[::-9]))

        def peer(tol):  # It fits no intercept, so its users have to centre the data.
            X, y = np.asarray(self.X), self.y - self.y.mean()
            options = {"alphas": alphas, "tol": tol, "max_iter": 20_000, "copy_X": False}
            return linear_model.lasso_path(X - X.mean(axis=0), y, **options)[1].T

        return Race(
            lambda: jaxreg.path(self.X, self.y, eps=eps).coefs,
            {"scikit-learn": loosest(peer, accurate, self.gap / 2)},
            accurate,
            self.glmnet(alphas),
        )

    def predict(self):
        degree, few = self.job.degree, slice(min(len(self.y), 200))
        ours = jaxreg.Ridge(degree=degree).fit(self.X[few], self.y[few])
        last = linear_model.Ridge()
        theirs = (
            make_pipeline(PolynomialFeatures(degree, include_bias=False), last)
            if degree > 1
            else last
        )
        theirs.fit(self.X[few], self.y[few])
        last.coef_, last.intercept_ = ours.coef_, ours.intercept_
        wanted = self.terms @ ours.coef_.T.astype(float) + ours.intercept_
        return Race(
            lambda: ours.predict(self.X),
            {"scikit-learn": lambda: theirs.predict(self.X)},
            lambda found: np.mean((found - wanted) ** 2) <= self.gap**2 * np.mean(wanted**2),
        )

    def sgd(self, passes=10):
        """The same passes at the same constant rate. Our loss must not be clearly the worse."""
        rate = 0.02 / (1 + np.mean(np.sum(self.terms**2, axis=1)))
        weights = None if self.weights is None else self.weights / self.weights.mean()
        alpha, steps = self.job.strength, {"max_iter": passes, "tol": None}
        options = {"learning_rate": "constant", "eta0": rate, "random_state": 0, **steps}
        ours = jaxreg.ElasticNet(alpha, l1_ratio=0, solver=jaxreg.SGD(rate, **steps))

        def peer():
            return (
                linear_model.SGDRegressor(alpha=alpha, **options)
                .fit(self.X, self.y, sample_weight=weights)
                .coef_
            )

        limit = self.loss(peer()) + 0.03 * self.loss(0 * peer())
        return Race(
            lambda: ours.fit(self.X, self.y, weights).coef_,
            {"SGDRegressor": peer},
            lambda coef: self.loss(coef) <= limit,
        )

    def command(self):
        self.folder, alpha = tempfile.TemporaryDirectory(), self.job.strength * len(self.y)
        file = f"{self.folder.name}/table.csv"
        pd.DataFrame(self.terms).add_prefix("x").assign(y=self.y).to_csv(file, index=False)
        wanted = self.loss(linear_model.Ridge(alpha).fit(self.terms, self.y).coef_)

        def run(*arguments):
            output = subprocess.check_output([sys.executable, *arguments])
            return np.array(list(json.loads(output)["coef"].values()))

        options = "--target", "y", "--model", "ridge", "--alpha", repr(alpha), "--json"
        script = PEER.format(estimator=f"Ridge({alpha!r})")
        return Race(
            lambda: run("-m", "jaxreg", "fit", file, *options),
            {
                f"pandas ({engine}) and scikit-learn": functools.partial(
                    run, "-c", script, file, engine
                )
                for engine in ("c", "pyarrow")
            },
            lambda coef: abs(self.loss(coef) - wanted) <= self.gap * self.y.var(),
        )
