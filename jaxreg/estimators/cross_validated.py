"""The lasso and the elastic net, with alpha chosen by cross-validation."""

import numbers
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from jaxreg._arrays import Array
from jaxreg._checks import check_count, check_range
from jaxreg.data.dataset import Dataset
from jaxreg.estimators.base import absolute_gap, check_hints
from jaxreg.estimators.search import AlphaSearch, Folds
from jaxreg.penalties import elastic_net
from jaxreg.selection.paths import alpha_grid, check_alphas
from jaxreg.selection.recipe import Recipe
from jaxreg.selection.validation import Curve
from jaxreg.solvers.solution import Solution


@dataclass(eq=False, repr=False, kw_only=True)
class PathSearch(AlphaSearch):
    """A search along paths. By default it takes 5 folds, and scores the mean squared error.

    Attributes:
        alphas: The values to try, or how many, from the least that zeroes all coefficients down.
        eps: The ratio of that grid's last alpha to its first.
        precompute: Has no effect, and neither have `selection`, `verbose` and `n_jobs`.
        alphas_: The grid, from the largest down. An automatic one has a row for each `l1_ratio`.
        mse_path_: Held-out errors as alphas × folds, behind an axis for several `l1_ratio`s.
            With `scoring`, it holds minus the scores.
        dual_gap_: `gap_` in the units of the objective.
    """

    alphas: int | Array = 100
    eps: float = 1e-3
    precompute: Any = "auto"
    selection: str = "cyclic"
    verbose: int = 0
    n_jobs: int | None = None

    _keep_column_axis: ClassVar[tuple[str, ...]] = ()

    def _check_options(self, data: Dataset) -> None:
        self._recipes(data)
        if isinstance(self.alphas, numbers.Integral):
            check_count("alphas", self.alphas)
            check_range("eps", self.eps, most=1, positive=True)
        else:
            check_alphas(self.alphas)

    def _recipes(self, data: Dataset) -> tuple[np.ndarray, list[Recipe]]:
        check_hints(self)
        ratios = np.atleast_1d(
            check_range("l1_ratio", getattr(self, "l1_ratio", 1.0), most=1, ndim=1)
        )
        if len(ratios) == 0:
            raise ValueError("l1_ratio must hold at least one value")
        return ratios, [self._recipe(data, elastic_net(1.0, float(ratio))) for ratio in ratios]

    def _search(self, data: Dataset, folds: Folds) -> Solution:
        ratios, recipes = self._recipes(data)
        all_folds = folds()
        problems = [recipe.on(data) for recipe in recipes]
        grids = [-np.sort(-alpha_grid(problem, self.alphas, self.eps)) for problem in problems]
        errors = self._errors(all_folds, recipes, grids, "neg_mean_squared_error")
        curves = [Curve.of_folds(*pair) for pair in zip(grids, errors, strict=True)]
        best = int(np.argmin([curve.error_at(curve.alpha_min) for curve in curves]))

        self.cv_curve_ = curves[best]
        self.alpha_ = self.cv_curve_.choice(self.rule)
        self.best_score_ = -self.cv_curve_.error_at(self.alpha_)
        has_own_grids = len(ratios) > 1 and isinstance(self.alphas, numbers.Integral)
        self.alphas_ = np.array(grids) if has_own_grids else grids[0]
        self.mse_path_ = np.squeeze(errors)
        if hasattr(self, "l1_ratio"):
            self.l1_ratio_ = float(ratios[best])
        solution = self._solve(problems[best], self.alpha_)
        self.dual_gap_ = absolute_gap(solution.gap, problems[best])
        return solution


@dataclass(eq=False, repr=False, kw_only=True)
class LassoCV(PathSearch):
    """`Lasso` at the alpha that cross-validation chooses. On tall data it reads X once."""


@dataclass(eq=False, repr=False, kw_only=True)
class ElasticNetCV(PathSearch):
    """`ElasticNet` at the alpha, and the `l1_ratio`, that cross-validation chooses.

    Attributes:
        l1_ratio: A number, or a list to choose from. The one with the least error wins.
        l1_ratio_: The chosen ratio.
    """

    l1_ratio: float | Array = 0.5
