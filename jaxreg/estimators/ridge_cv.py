"""Ridge, with alpha chosen by exact leave-one-out or by any other cross-validation."""

from dataclasses import KW_ONLY, dataclass

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

from jaxreg._arrays import Array, ratio
from jaxreg._checks import check_choice, check_flag
from jaxreg.data.dataset import Dataset
from jaxreg.estimators.search import AlphaSearch, Folds
from jaxreg.estimators.streams.surrogate import Surrogate
from jaxreg.penalties import l2
from jaxreg.selection.leave_one_out import (
    error_sums,
    leave_one_out,
    leave_one_out_sums,
    weighted_squares,
)
from jaxreg.selection.paths import check_alphas, solve_in_any_order
from jaxreg.selection.recipe import Recipe
from jaxreg.selection.validation import Curve, squared_errors
from jaxreg.solvers.exact.method import Exact
from jaxreg.solvers.exact.spectrum import tall_spectrum
from jaxreg.solvers.solution import Solution


@dataclass(eq=False, repr=False)
class RidgeCV(AlphaSearch):
    """`Ridge` at the alpha that cross-validation chooses.

    With `cv=None` it leaves out each row in turn, by an exact formula, and scores the mean squared
    error. With folds it scores R², as scikit-learn does. A stream cannot see a row twice, so there
    `cv=None` is generalised cross-validation: the same formula with every leverage at the mean.

    Attributes:
        alphas: The values to try, in `Ridge`'s sense of alpha.
        alpha_per_target: Choose an alpha for each target; leave-one-out only. `cv_curve_` is
            then a list.
        store_cv_results: Keep `cv_results_`; leave-one-out only.
        gcv_mode: Has no effect.
        cv_results_: Each row's weighted squared error, or with `scoring` its prediction, as
            rows × alphas, or rows × targets × alphas.
    """

    alphas: Array = (0.1, 1.0, 10.0)
    _: KW_ONLY
    alpha_per_target: bool = False
    store_cv_results: bool = False
    gcv_mode: str | None = None

    def _n_cells(self) -> int | None:
        return 1 if self.cv is None else super()._n_cells()

    def _check_options(self, data: Dataset) -> None:
        recipe = self._model(data)[0]
        needs_rows = {
            "scoring": self.scoring is not None,
            "rule='1se'": self.rule == "1se",
            "store_cv_results": self.store_cv_results,
            "bounds or positive": recipe.bounds is not None,
        }
        for option, is_used in needs_rows.items():
            if is_used and self.cv is None:
                raise ValueError(
                    f"leave-one-out with {option} needs a second pass over the rows, and a stream "
                    "gives one. Pass a number of folds, such as cv=10"
                )

    def _model(self, data: Dataset) -> tuple[Recipe, np.ndarray]:
        check_choice("gcv_mode", self.gcv_mode, (None, "auto", "svd", "eigen"))
        for flag in ("alpha_per_target", "store_cv_results"):
            check_flag(flag, getattr(self, flag))
            if getattr(self, flag) and self.cv is not None:
                raise ValueError(f"{flag}=True needs leave-one-out, which is cv=None")
        alphas = check_alphas(self.alphas, positive=self.cv is None)
        return self._recipe(data, l2(1.0), summed=True), alphas

    def _search(self, data: Dataset, folds: Folds) -> Solution:
        recipe, alphas = self._model(data)
        self.__dict__.pop("cv_results_", None)
        if self.cv is None and isinstance(data, Surrogate):
            curves = self._generalised(recipe, data, alphas)
        elif self.cv is None:
            curves = self._leave_one_out(recipe, data, alphas)
        else:
            curves = [Curve.of_folds(alphas, self._errors(folds(), [recipe], [alphas], "r2")[0])]
        chosen = np.array([curve.choice(self.rule) for curve in curves])
        scores = -np.array(list(map(Curve.error_at, curves, chosen)))
        self.cv_curve_ = curves[0] if len(curves) == 1 else curves
        self.alpha_, self.best_score_ = (
            values.item() if len(curves) == 1 else values for values in (chosen, scores)
        )
        return self._solve(recipe.on(data), self.alpha_)

    def _generalised(self, recipe: Recipe, data: Dataset, alphas: np.ndarray) -> list[Curve]:
        problem = recipe.on(data)
        spectrum = tall_spectrum(problem, alphas)[1]
        leverage = (spectrum.inverses(alphas) @ spectrum.of_loss + self.fit_intercept) / data.n_rows
        errors = squared_errors(data, solve_in_any_order(Exact(), problem, alphas).params)
        errors = errors if self.alpha_per_target else errors.mean(axis=1, keepdims=True)
        room = np.maximum(1 - leverage, 0)[:, None]
        errors = ratio(errors * data.total_weight / data.n_rows, room**2, np.inf)
        return [Curve.of(alphas, error, np.full(len(alphas), np.nan)) for error in errors.T]

    def _leave_one_out(self, recipe: Recipe, data: Dataset, alphas: np.ndarray) -> list[Curve]:
        """One curve, or one a target."""
        if self.scoring is None and not self.store_cv_results:
            sums = leave_one_out_sums(recipe, data, alphas, per_target=self.alpha_per_target)
            return _curves(alphas, sums, data.n_rows)
        residuals = leave_one_out(recipe, data, alphas)
        if self.scoring is None:
            results = weighted_squares(residuals, data.weights)
            sums = error_sums(residuals, data.weights, per_target=self.alpha_per_target)
            curves = _curves(alphas, sums, data.n_rows)
        else:
            results = np.asarray(data.Y)[:, None] - residuals
            curves = self._scored_curves(alphas, results, data)
        if self.store_cv_results:
            self.cv_results_ = results[:, :, 0] if data.n_targets == 1 else results.swapaxes(1, 2)
        return curves

    def _scored_curves(self, alphas: np.ndarray, fitted: np.ndarray, data: Dataset) -> list[Curve]:
        if self.rule == "1se":
            raise ValueError("rule='1se' with scoring needs folds to vary over: pass cv=10")
        score, curves = self._scorer(), []
        each = [slice(target, target + 1) for target in range(data.n_targets)]
        for targets in each if self.alpha_per_target else [slice(None)]:
            scores = [
                score(_Echo(), np.squeeze(at_alpha[:, targets]), data.Y[:, targets], data.weights)
                for at_alpha in fitted.swapaxes(0, 1)
            ]
            curves.append(Curve.of(alphas, -np.array(scores), np.full(len(alphas), np.nan)))
        return curves


class _Echo(RegressorMixin, BaseEstimator):
    """Hands a scorer predictions that are already made."""

    def predict(self, predictions: Array) -> Array:
        return predictions


def _curves(alphas: np.ndarray, sums: np.ndarray, n_rows: int) -> list[Curve]:
    means, mean_squares = sums / n_rows
    spreads = np.sqrt(ratio(np.maximum(mean_squares - means**2, 0), n_rows - 1))
    return [Curve.of(alphas, *pair) for pair in zip(means.T, spreads.T, strict=True)]
