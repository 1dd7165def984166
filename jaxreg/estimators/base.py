"""What all estimators share: their options, their input checks, and `predict`."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from jaxreg._arrays import Array, is_all
from jaxreg._checks import (
    check_bounds,
    check_choice,
    check_count,
    check_flag,
    is_pandas,
    is_sparse,
    real_array,
)
from jaxreg.data.dataset import Dataset
from jaxreg.data.polynomial import Expansion
from jaxreg.estimators.failure import report, report_lost_digits
from jaxreg.estimators.prediction import predict
from jaxreg.estimators.streams.surrogate import Surrogate, for_solver
from jaxreg.losses import Loss, half_squared_error
from jaxreg.model import Params
from jaxreg.penalties import Penalty
from jaxreg.selection.paths import check_penalty_factor
from jaxreg.selection.recipe import Recipe
from jaxreg.solvers.api import choose_solver, on_host
from jaxreg.solvers.problem import Problem, Solver
from jaxreg.solvers.solution import CentredPolynomial, Solution, stack

if TYPE_CHECKING:
    from jaxreg.estimators.summary import Summary

SCIKIT_LEARN_SOLVERS = ("svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")
"""These name ways to the same answer, so they leave the choice to "auto"."""
NO_EXPANSION = Expansion()
SMALL_FRAME = 2**18
"""In cells. A larger frame is converted only once its first row has given floats."""


@dataclass(eq=False, repr=False, kw_only=True)
class LinearModel(RegressorMixin, BaseEstimator):
    """The parameters and the fitted attributes of every estimator.

    Attributes:
        fit_intercept: Whether to fit an intercept, or hold it at zero.
        degree: Fit a polynomial of this degree in the columns. `predict` takes the raw columns.
        standardize: Penalise the standardised coefficients. `coef_` stays in X's units.
        penalty_factor: One penalty weight a feature; 0 leaves a feature unpenalised.
        bounds: (lower, upper) for the coefficients; each a number, one a feature, or `None`.
        positive: Keep every coefficient at or above zero.
        solver: "auto", "bgd", "sgd", "mbgd", or a solver object.
        tol: The gap to reach. `None` leaves the solver's own, as for the next two.
        max_iter: The most rounds of the exact solver, or passes of a descent.
        random_state: Seeds the shuffle of SGD and MBGD.
        copy_X: Has no effect: X is never changed.
        coef_: One coefficient a feature, in the order of `polynomial_features`; a row a target.
        intercept_: A number, or one a target.
        gap_: How far the objective may be from its least, over that of the best constant.
        n_iter_: The solver's count of rounds or passes.
        solver_: The name of what ran.
        history_: A descent's `History`, and `None` for the exact solver.
    """

    fit_intercept: bool = True
    degree: int = 1
    standardize: bool = False
    penalty_factor: Array | None = None
    bounds: tuple[Array | None, Array | None] | None = None
    positive: bool = False
    solver: str | Solver = "auto"
    tol: float | None = None
    max_iter: int | None = None
    random_state: Any = None
    copy_X: bool = True

    _keep_column_axis: ClassVar[tuple[str, ...]] = ("intercept_",)
    """Which have an axis of targets for a y of one column, as in scikit-learn's class."""

    def predict(self, X: Array) -> Array:
        """The fitted values for the raw columns X: one a row, or a column a target."""
        if not hasattr(self, "coef_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first")
        X = self._check_X(X, reset=False)
        params, precise = Params(self.coef_, self.intercept_), vars(self).get("_precise", ())
        if precise is None:
            expansion = NO_EXPANSION  # Whatever `degree` has been set to since the fit.
        elif not precise:
            expansion = Expansion(self.degree)
        else:
            rounded, polynomial = precise
            expansion = Expansion(polynomial.expansion.degree)
            if all(map(np.array_equal, params, rounded)):  # Unless the user has changed them.
                expansion, params = polynomial
        fitted = predict(X, expansion, params)
        return fitted if np.ndim(self.coef_) == 2 else fitted[:, 0]

    def summary(
        self,
        X: Array,
        y: Array,
        sample_weight: Array | None = None,
        *,
        errors: str = "classical",
        level: float = 0.95,
    ) -> "Summary | list[Summary]":
        """A table of the fit on these rows, with standard errors for least squares."""
        from jaxreg.estimators.summary import summarise  # A fit needs none of its imports.

        return summarise(self, X, y, sample_weight, errors=errors, level=level)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.input_tags.sparse = True
        return tags

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        before = vars(self).copy()
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _check_X(self, X: Any, *, reset: bool) -> Array:
        """X's shape and column names. Its values are checked by the pass that reads them."""
        values, names = _without_names(X)
        is_plain = type(values) in (np.ndarray, np.memmap) or isinstance(values, jax.Array)
        is_plain = is_plain or (is_sparse(values) and values.format in ("csr", "csc"))
        if is_plain and values.ndim == 2 and values.size and values.dtype.kind in "fiub":
            fitted = self.__dict__
            if reset:
                fitted.pop("feature_names_in_", None)
                self.n_features_in_ = X.shape[1]
                if names:
                    self.feature_names_in_ = np.array(names, object)
            else:
                known = (
                    fitted["feature_names_in_"].tolist() if "feature_names_in_" in fitted else []
                )
                if values.shape[1] != fitted.get("n_features_in_") or names != known:
                    validate_data(self, X, reset=False, skip_check_array=True)
            return values
        if np.ma.is_masked(X):
            raise ValueError("X has masked entries; drop or fill them")
        X = validate_data(
            self, X, reset=reset, accept_sparse=("csr", "csc"), ensure_all_finite=False
        )
        return X if is_sparse(X) else real_array("X", X)

    def _check_y(self, y: Any) -> Array:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        values = y.to_numpy() if is_pandas(y) else y
        if (type(values) is np.ndarray and values.dtype.kind in "fiub") or isinstance(y, jax.Array):
            return values
        if np.ma.is_masked(y):
            raise ValueError("y has masked entries; drop or fill them")
        return check_array(y, ensure_2d=False, ensure_all_finite=False, input_name="y")

    def _recipe(self, data: Dataset, penalty: Penalty, **options: Any) -> Recipe:
        for flag in ("fit_intercept", "standardize", "positive"):
            check_flag(flag, getattr(self, flag))
        if self.penalty_factor is not None:
            penalty = penalty.scaled(check_penalty_factor(self.penalty_factor, data.n_features))
        bounds = check_bounds(self.bounds, data.n_features)
        if self.positive:
            lower, upper = bounds or (0.0, np.inf)
            if np.any(upper < 0):
                raise ValueError("positive=True contradicts an upper limit below zero in bounds")
            bounds = check_bounds((np.maximum(lower, 0), upper), data.n_features)
        return Recipe(on_host(penalty), bounds, self.fit_intercept, self.standardize, **options)

    def _solver(self, loss: Loss = half_squared_error, penalty: Penalty | None = None) -> Solver:
        is_hint = isinstance(self.solver, str) and self.solver in SCIKIT_LEARN_SOLVERS
        solver: Any = choose_solver("auto" if is_hint else self.solver, loss, penalty)
        overrides = {"tol": self.tol, "max_iter": self.max_iter}
        if self.random_state is not None and any(f.name == "seed" for f in fields(solver)):
            overrides["seed"] = _seed(self.random_state)
        overrides = {name: value for name, value in overrides.items() if value is not None}
        return replace(solver, **overrides) if overrides else solver

    def _solve(self, problem: Problem, alpha: Array = 1.0, init: Params | None = None) -> Solution:
        """Solve with the penalty scaled by `alpha`, which may be one number a target."""
        solver = self._solver(problem.loss, problem.penalty)
        if isinstance(alpha, float):
            problem = problem.scaled(alpha)
            if (data := for_solver(problem.data, solver)) is not problem.data:
                problem = replace(problem, data=data)
            solution = solver.solve(problem, init)
            report(solver, problem, solution)
            if solution.solver == "qr" and isinstance(problem.data, Surrogate):
                report_lost_digits(problem)
            return solution
        if problem.data.suits_moments:  # The targets share them.
            problem.data.moments()
        return stack([self._solve(problem.target(i), a).only_target() for i, a in enumerate(alpha)])

    def _adopt(
        self, solution: Solution, expansion: Expansion, is_float32: bool, is_column: bool
    ) -> None:
        dtype = np.float32 if is_float32 else np.float64
        coef: Array = np.array(solution.params.coef, dtype)
        intercept: Array = np.array(solution.params.intercept, dtype)
        if not (is_all(np.isfinite(coef)) and is_all(np.isfinite(intercept))):
            raise ValueError(f"the coefficients overflow {coef.dtype}; rescale X or y")
        single = solution.only_target() if len(coef) == 1 else solution
        with_axis = self._keep_column_axis if is_column else ()
        self.coef_ = coef if len(coef) > 1 or "coef_" in with_axis else coef[0]
        self.intercept_ = intercept if len(coef) > 1 or "intercept_" in with_axis else intercept[0]
        self.n_iter_, self.gap_ = single.n_iter, single.gap
        self.solver_, self.history_ = single.solver, single.history
        self._precise = None
        if expansion.degree > 1:
            polynomial = solution.centred or CentredPolynomial(expansion, solution.params)
            self._precise = Params(self.coef_.copy(), self.intercept_.copy()), polynomial


def _without_names(X: Any) -> tuple[Any, list[str]]:
    """A plain frame's values and names, since scikit-learn's checks can take longer than a fit."""
    if type(X) is np.ndarray or not (hasattr(type(X), "to_numpy") and hasattr(X, "columns")):
        return X, []
    names = X.columns.tolist() if is_pandas(X) else list(X.columns)
    kinds = set(map(type, names))
    is_plain = kinds == {int} or (kinds == {str} and len(set(names)) == len(names))
    if is_plain and (math.prod(X.shape) <= SMALL_FRAME or X[:1].to_numpy().dtype.kind == "f"):
        return X.to_numpy(), names if kinds == {str} else []
    return X, []


def check_hints(estimator: Any) -> None:
    """scikit-learn's options for coordinate descent cannot change the answer, but can be wrong."""
    check_choice("selection", estimator.selection, ("cyclic", "random"))
    if not hasattr(estimator.precompute, "shape"):
        check_choice("precompute", estimator.precompute, ("auto", True, False))


def absolute_gap(gap: Array | None, problem: Problem) -> Array | None:
    """scikit-learn's `dual_gap_`, which is in the units of the objective."""
    return None if gap is None else (gap * problem.target_moments()[1] / 2).squeeze()[()]


def _seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    return check_count("random_state", random_state, least=0)
