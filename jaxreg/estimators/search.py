"""What the estimators that choose their own alpha share: splitters, scorers and the search."""

import itertools
import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.metrics import check_scoring
from sklearn.model_selection import KFold, check_cv

from jaxreg._arrays import Array
from jaxreg._checks import check_choice, check_count
from jaxreg.data.dataset import Dataset
from jaxreg.estimators.base import LinearModel
from jaxreg.estimators.failure import report
from jaxreg.estimators.streaming import Streaming
from jaxreg.estimators.streams.summary import RowSummary, merged
from jaxreg.estimators.streams.surrogate import Surrogate, for_solver
from jaxreg.estimators.streams.tally import Tally, check_moments_suffice, folds_of
from jaxreg.losses import half_squared_error
from jaxreg.model import Params
from jaxreg.selection.folds import Fold, consecutive_folds, split_folds
from jaxreg.selection.recipe import Recipe
from jaxreg.selection.validation import Measure, cross_validate, mean_squared_error, negated_r2
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.solution import Solution, Status

DEFAULT_FOLDS = 5
MOST_STREAM_FOLDS = 100
FROM_MOMENTS: dict[Any, Measure] = {"neg_mean_squared_error": mean_squared_error, "r2": negated_r2}

Folds = Callable[[], Iterable[Fold]]


@dataclass(eq=False, repr=False, kw_only=True)
class AlphaSearch(Streaming):
    """An estimator that chooses alpha by cross-validation, then fits all rows with it.

    Attributes:
        cv: A number of consecutive folds, a scikit-learn splitter, or pairs of row indices. A
            stream takes only a number, and deals its rows to the folds in turn.
        scoring: The name of a scikit-learn scorer, or a function `scorer(model, X, y)`.
        rule: "min" takes the alpha with the least error. "1se" takes the largest whose error is
            within one standard error of that.
        alpha_: The chosen alpha.
        best_score_: Its mean held-out score. Higher is better.
        cv_curve_: `.alphas`, their mean `.error` (minus the score), its `.standard_error`,
            `.alpha_min` and `.alpha_1se`.
    """

    cv: Any = None
    scoring: Any = None
    rule: str = "min"

    def fit(
        self, X: Array, y: Array, sample_weight: Array | None = None, groups: Array | None = None
    ) -> Self:
        """Choose alpha and fit. `groups`, one label a row, is for splitters like GroupKFold."""

        def fit_data(data: Dataset) -> tuple[Solution, Sequence[Dataset]]:
            check_choice("rule", self.rule, ("min", "1se"))
            if groups is not None and not hasattr(self.cv, "split"):
                raise ValueError("groups needs a splitter that uses them, such as cv=GroupKFold()")
            tests: list[Dataset] = []
            n_cells = self._n_cells() or 0

            def noting(folds: Iterable[Fold]) -> Iterator[Fold]:
                for fold in folds:
                    if n_cells <= MOST_STREAM_FOLDS and len(tests) < n_cells:
                        tests.append(fold.test)
                    yield fold

            solution = self._search(data, lambda: noting(self._folds(data, groups)))
            return solution, [data] if n_cells == 1 else tests

        return self._fit_with(fit_data, X, y, sample_weight)

    def _search(self, data: Dataset, folds: Folds) -> Solution:
        raise NotImplementedError

    def _check_options(self, data: Dataset) -> None:
        """Raise what `_search` would raise about the options, with no work on the rows."""
        raise NotImplementedError

    def _n_cells(self) -> int | None:
        """How many summaries a stream keeps, or `None` if it cannot follow `cv`."""
        count = self.cv.n_splits if type(self.cv) is KFold else self.cv
        count = DEFAULT_FOLDS if count is None else count
        return int(count) if isinstance(count, numbers.Integral) else None

    def _empty_state(self, data: Dataset) -> Tally:
        check_choice("rule", self.rule, ("min", "1se"))
        self._check_options(data)
        check_moments_suffice(self._solver(), half_squared_error, "Use solver='auto'")
        if isinstance(self.cv, numbers.Integral):
            check_count("cv", self.cv, least=2)
        if (n_cells := self._n_cells()) is None or n_cells > MOST_STREAM_FOLDS:
            raise ValueError(
                "a stream's rows are dealt to the folds as they come, so cv must be a number of "
                f"folds up to {MOST_STREAM_FOLDS}, got {self.cv!r:.60}"
            )
        check_choice("scoring, on a stream,", self.scoring, (None, *FROM_MOMENTS))
        return Tally.empty(data, n_cells)

    def _fit_summaries(self, cells: Sequence[RowSummary]) -> Solution:
        solver = self._solver()
        folds = (Fold(for_solver(train, solver), test) for train, test in folds_of(cells))
        return self._search(Surrogate.of(merged(cells)), lambda: folds)

    def _folds(self, data: Dataset, groups: Array | None) -> Iterable[Fold]:
        if self.cv is None or isinstance(self.cv, numbers.Integral):
            return consecutive_folds(data, DEFAULT_FOLDS if self.cv is None else int(self.cv))
        y = data.Y[:, 0] if data.n_targets == 1 else data.Y
        folds = iter(split_folds(data, check_cv(self.cv).split(data.X, y, groups)))
        # The first fold's pass gives the moments of all rows too, which the grid then reuses.
        first = list(itertools.islice(folds, 1))
        return itertools.chain(first, folds)

    def _errors(
        self,
        folds: Iterable[Fold],
        recipes: Sequence[Recipe],
        grids: Sequence[np.ndarray],
        default_scoring: str,
    ) -> np.ndarray:
        """Minus the held-out scores, shaped recipes × alphas × folds."""
        solver, warned = self._solver(), False

        def inspect(problem: Problem, solution: Solution) -> None:
            nonlocal warned
            worst = int(solution.status.max())
            if worst == Status.DIVERGED or (worst > Status.COMPLETED and not warned):
                report(solver, problem, solution, " on a fold")
                warned = True

        scoring = default_scoring if self.scoring is None else self.scoring
        measure = FROM_MOMENTS.get(scoring) if isinstance(scoring, str) else None
        count = int(self.cv) if isinstance(self.cv, numbers.Integral) else None
        count = getattr(self.cv, "n_splits", count)
        return cross_validate(
            folds, recipes, grids, solver, measure or self._scored, inspect, count
        )

    def _scored(self, test: Dataset, params: Params) -> np.ndarray:
        """Any other scorer is shown a fitted model and the test rows, as in scikit-learn."""
        score, rows = self._scorer(), test.index()
        X, Y = test.X[rows], test.Y[rows]
        weights = None if test.weights is None else test.weights[rows]
        model, errors = LinearModel(degree=self.degree), []
        model.n_features_in_ = X.shape[1]
        for coef, intercept in zip(*params, strict=True):
            model.coef_, model.intercept_ = coef[0] if len(coef) == 1 else coef, intercept
            errors.append(-score(model, X, Y, weights))
        return np.array(errors)

    def _scorer(self) -> Callable[[Any, Array, Array, Array | None], float]:
        if not (isinstance(self.scoring, str) or callable(self.scoring)):
            raise ValueError(f"scoring must be a scorer or its name, got {self.scoring!r}")
        scorer = check_scoring(self, self.scoring)

        def score(model: Any, X: Array, Y: Array, weights: Array | None) -> float:
            weighted = {} if weights is None else {"sample_weight": weights}
            return float(scorer(model, X, Y[:, 0] if Y.shape[1] == 1 else Y, **weighted))

        return score
