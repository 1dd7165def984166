"""A fit as a table: with standard errors and p values for least squares, and else its support."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.special
from sklearn.preprocessing import PolynomialFeatures

from jaxreg._arrays import Array, epsilon, full_precision, ratio
from jaxreg._checks import check_choice, check_range
from jaxreg.data.dataset import Dataset
from jaxreg.losses import constant_curvature, half_squared_error
from jaxreg.penalties import Penalty
from jaxreg.solvers.covariance import uncertainty
from jaxreg.solvers.problem import DEFAULT_TOL, Problem

CLOSE_ENOUGH = 0.1
"""Estimates count as least squares within this many standard errors of it."""


@dataclass(frozen=True, repr=False)
class Summary:
    """One target's fit, which prints as a table. Each array has any intercept first.

    Attributes:
        names: Of the terms.
        coef: The estimates.
        r_squared: On these rows: about the mean of y, or about zero where there is no intercept.
        n_rows: Those of positive weight.
        note: Why values are missing, if any are.
        std_error: The classical standard errors. This and all below are `None` unless the fit is
            least squares on these rows, and NaN for an estimate that the rows leave open.
        std_error_hc3: Those that hold for noise of unequal variance too.
        errors: Which of the two `t`, `p`, `lower` and `upper` come from.
        t: Each estimate over its standard error.
        p: Two-sided, from Student's t.
        lower: With `upper`, the confidence interval at `level`.
        residual_std: The estimated standard deviation of the noise, at a weight of 1.
        degrees_of_freedom: The rows less the rank.
        condition_number: Of the weighted terms as given, with the intercept's column of ones.
    """

    names: list[str]
    coef: np.ndarray
    r_squared: float
    n_rows: int
    errors: str
    level: float
    note: str | None = None
    std_error: np.ndarray | None = None
    std_error_hc3: np.ndarray | None = None
    t: np.ndarray | None = None
    p: np.ndarray | None = None
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None
    adjusted_r_squared: float | None = None
    residual_std: float | None = None
    degrees_of_freedom: int | None = None
    condition_number: float | None = None

    @property
    def support(self) -> np.ndarray:
        """Which estimates are not zero."""
        return self.coef != 0

    def __repr__(self) -> str:
        facts = [f"{self.n_rows:,} rows", f"R² {self.r_squared:.4f}"]
        columns: dict[str, tuple[Any, str]] = {"coef": (self.coef, ".6g")}
        if self.std_error is None:
            shown = np.flatnonzero(self.support)
            facts.append(f"{len(shown):,} of {len(self.coef):,} terms are not zero")
        else:
            shown, tail = np.arange(len(self.coef)), 50 * (1 - self.level)
            facts += [
                f"adjusted {self.adjusted_r_squared:.4f}",
                f"residual std {self.residual_std:.4g}",
                f"condition number {self.condition_number:.3g}",
            ]
            columns |= {
                "std error": (self.std_error, ".4g"),
                "HC3 error": (self.std_error_hc3, ".4g"),
                "t (HC3)" if self.errors == "hc3" else "t": (self.t, ".4g"),
                "p": (self.p, ".3g"),
                f"{tail:.6g}%": (self.lower, ".4g"),
                f"{100 - tail:.6g}%": (self.upper, ".4g"),
            }
        table = [_padded(["", *(self.names[j] for j in shown)], str.ljust)]
        for title, (values, style) in columns.items():
            table.append(_padded([title, *(format(values[j], style) for j in shown)], str.rjust))
        lines = [", ".join(facts), *map("  ".join, zip(*table, strict=True)), self.note]
        return "\n".join(filter(None, lines))


def _padded(cells: list[str], justify: Any) -> list[str]:
    width = max(map(len, cells))
    return [justify(cell, width) for cell in cells]


def summarise(
    estimator: Any,
    X: Array,
    y: Array,
    sample_weight: Array | None = None,
    *,
    errors: str = "classical",
    level: float = 0.95,
) -> Summary | list[Summary]:
    """A `Summary` of a fitted estimator on the rows that it was fitted to, or one a target."""
    check_choice("errors", errors, ("classical", "hc3"))
    check_range("level", level, most=1, positive=True)
    fitted = np.asarray(estimator.predict(X))
    with full_precision():
        X, y = estimator._check_X(X, reset=False), estimator._check_y(y)
        data = Dataset.checked(X, y, sample_weight, estimator.degree)
        coefs = np.atleast_2d(estimator.coef_)
        if len(coefs) != data.n_targets:
            raise ValueError(f"y has {data.n_targets} targets, but the fit has {len(coefs)}")
        has_intercept = bool(estimator.fit_intercept)
        estimates = np.column_stack([np.zeros(len(coefs)) + estimator.intercept_, coefs])
        names = ["intercept", *term_names(estimator)][not has_intercept :]
        n_rows = int(data.n_rows if data.weights is None else np.count_nonzero(data.weights))
        residuals = data.Y - fitted.reshape(data.Y.shape)
        mean_squares = np.average(residuals**2, axis=0, weights=data.weights)
        whole = Problem(data, Penalty(), None, has_intercept)
        obstacle = _obstacle(estimator, data)
        means = whole.marginals() if obstacle else whole.moments()
        # What storing the estimates and predicting in the data's precision can leave in the fit.
        sizes = np.abs(estimates) @ np.append(1, np.sqrt(means.variance + means.x_mean**2))
        rounding = 8 * max(epsilon(fitted), epsilon(coefs)) * sizes
        summaries = []
        for index, mean_square in enumerate(mean_squares):
            is_exact = mean_square <= rounding[index] ** 2
            r_squared = float(1 - ratio(mean_square, means.yy[index], not is_exact))
            coef = estimates[index, not has_intercept :]
            summary = Summary(names, coef, r_squared, n_rows, errors, float(level), obstacle)
            if obstacle is None:
                summary = _with_errors(summary, whole.target(index), mean_square, rounding[index])
            summaries.append(summary)
    return summaries[0] if len(summaries) == 1 else summaries


def term_names(estimator: Any) -> list[str]:
    """A name for each coefficient, from the columns that the estimator was fitted with."""
    terms = PolynomialFeatures(estimator.degree, include_bias=False)
    terms.fit(np.zeros((1, estimator.n_features_in_)))
    return list(terms.get_feature_names_out(getattr(estimator, "feature_names_in_", None)))


def _obstacle(estimator: Any, data: Dataset) -> str | None:
    """Why this kind of fit has no p values, unless it is least squares."""
    penalty = getattr(estimator, "penalty", None)
    terms = [penalty.l1, penalty.l2] if type(penalty) is Penalty else [penalty is not None]
    if any(map(np.any, [*terms, getattr(estimator, "alpha", 0)])):
        return "No p values: the penalty biases the estimates. See jaxreg.bootstrap."
    if hasattr(estimator, "alpha_"):
        return "No p values: the penalty was chosen from the data. See jaxreg.bootstrap."
    if estimator.positive or estimator.bounds is not None:
        return "No p values: they do not hold for bounded coefficients. See jaxreg.bootstrap."
    if not constant_curvature(getattr(estimator, "loss", None) or half_squared_error):
        return "No p values: the loss is not the squared error. See jaxreg.bootstrap."
    if not data.is_tall:
        return "No p values: there are more terms than rows."
    return None


def _with_errors(
    summary: Summary, problem: Problem, mean_square: float, rounding: float
) -> Summary:
    found, yy = uncertainty(problem), problem.marginals().yy[0]
    freedom = found.degrees_of_freedom
    if freedom <= 0:
        return replace(summary, note="No p values: no rows are left over to measure the noise.")
    allowed = max(CLOSE_ENOUGH**2 * found.mean_square / freedom, 2 * DEFAULT_TOL * yy)
    if mean_square > (np.sqrt(found.mean_square + allowed) + rounding) ** 2:
        return replace(
            summary,
            note="No p values: these estimates are not least squares on these rows. Pass the rows "
            "and weights of the fit, or refit with a lower tol.",
        )

    classical, hc3 = (values[not problem.fit_intercept :] for values in found[:2])
    error = hc3 if summary.errors == "hc3" else classical
    with np.errstate(divide="ignore", invalid="ignore"):  # A perfect fit has errors of zero.
        t = summary.coef / error
        reach = scipy.special.stdtrit(freedom, (1 + summary.level) / 2) * error
    note = None
    if np.isnan(classical).any():
        note = "nan: this term is a combination of others, so the rows leave its estimate open."
    elif np.isnan(hc3).any():
        note = "nan: one row alone fixes this estimate, so it has no HC3 error."
    unexplained = (1 - summary.r_squared) * (summary.n_rows - problem.fit_intercept) / freedom
    return replace(
        summary,
        note=note,
        std_error=classical,
        std_error_hc3=hc3,
        t=t,
        p=2 * scipy.special.stdtr(freedom, -np.abs(t)),
        lower=summary.coef - reach,
        upper=summary.coef + reach,
        adjusted_r_squared=1 - unexplained,
        residual_std=float(np.sqrt(found.mean_square * problem.data.total_weight / freedom)),
        degrees_of_freedom=freedom,
        condition_number=found.condition_number,
    )
