"""Least squares, ridge, the lasso and the elastic net, at a given alpha.

`LinearModel` lists the parameters and the fitted attributes that they all have.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse
from sklearn.utils.metadata_routing import UNUSED

from jaxreg._arrays import Array
from jaxreg._checks import check_flag, check_range
from jaxreg.data.dataset import Dataset
from jaxreg.estimators.base import absolute_gap, check_hints
from jaxreg.estimators.streaming import Streaming
from jaxreg.estimators.streams.descent import Progress, steps_on_chunks
from jaxreg.estimators.streams.summary import RowSummary
from jaxreg.estimators.streams.surrogate import Surrogate
from jaxreg.estimators.streams.tally import Tally, check_moments_suffice
from jaxreg.losses import Loss, as_pytree, constant_curvature, half_squared_error
from jaxreg.model import Params
from jaxreg.penalties import Penalty, check_penalty, elastic_net, l2
from jaxreg.selection.recipe import Recipe
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.solution import Solution


@dataclass(eq=False, repr=False, kw_only=True)
class SingleFit(Streaming):
    """An estimator that solves one problem.

    Attributes:
        loss: A function of (prediction, y) to take the place of ½(prediction − y)².
        warm_start: Start from the coefficients of the fit before.
    """

    loss: Loss | None = None
    warm_start: bool = False

    def fit(self, X: Array, y: Array, sample_weight: Array | None = None) -> Self:
        """Fit to X (rows by features) and y (one value a row, or a column a target)."""
        return self._fit_with(self._fit_data, X, y, sample_weight)

    def _model(self, data: Dataset, loss: Loss) -> tuple[Recipe, Array]:
        """The model at alpha = 1, and its alpha: a number, or one a target."""
        raise NotImplementedError

    def _learn(self, problem: Problem | None, solution: Solution) -> None:
        """Set the fitted attributes that only this class has. A stream's descent has no problem."""

    @property
    def _loss(self) -> Loss:
        return half_squared_error if self.loss is None else as_pytree(self.loss)

    def _fit_data(self, data: Dataset) -> tuple[Solution, Sequence[Dataset]]:
        recipe, alpha = self._model(data, self._loss)
        problem = recipe.on(data)
        solution = self._solve(problem, alpha, self._start(data))
        self._learn(problem, solution)
        return solution, (data,)

    def _empty_state(self, data: Dataset) -> Tally | Progress:
        recipe = self._model(data, self._loss)[0]
        solver = self._solver(recipe.loss, recipe.penalty)
        if steps_on_chunks(solver):
            return Progress.empty(solver, data.n_targets, self._start(data))
        check_moments_suffice(solver, recipe.loss, "Use solver='mbgd' or 'sgd'")
        return Tally.empty(data, 1)

    def _fit_summaries(self, cells: Sequence[RowSummary]) -> Solution:
        return self._fit_data(Surrogate.of(cells[0]))[0]

    def _descend(self, state: Progress, data: Dataset, first_row: int) -> Progress:
        solver = self._solver()
        assert steps_on_chunks(solver)
        return state.plus(data, first_row, solver, *self._model(data, self._loss))

    def _fit_progress(self, state: Progress) -> Solution:
        self._learn(None, solution := state.solution())
        return solution

    def _restarts_warm(self) -> bool:
        return bool(self.warm_start) and steps_on_chunks(self._solver())

    def _start(self, data: Dataset) -> Params | None:
        check_flag("warm_start", self.warm_start)
        if not (self.warm_start and hasattr(self, "coef_")):
            return None
        coef = np.atleast_2d(self.coef_).astype(float)
        if coef.shape != (data.n_targets, data.n_features):
            return None
        return Params(coef, np.zeros(len(coef)) + self.intercept_)


@dataclass(eq=False, repr=False, kw_only=True)
class LinearRegression(SingleFit):
    """Least squares: minimise ‖y − X·coef − intercept‖², with the shortest `coef` of any tie.

    Attributes:
        penalty: Any penalty, to add to the mean loss.
        n_jobs: Has no effect.
        rank_: The rank of the centred X, after a direct solve with no penalty.
        singular_: Its singular values.

    >>> model = LinearRegression(degree=2).fit([[0], [1], [2], [3]], [1, 2, 5, 10])
    >>> model.predict([[4]]).round(9)
    array([17.])
    """

    penalty: Penalty | None = None
    n_jobs: int | None = None

    _keep_column_axis: ClassVar[tuple[str, ...]] = ("coef_", "intercept_")

    @property
    def singular_(self) -> np.ndarray:
        if (root := getattr(self, "_root", None)) is None:
            raise AttributeError("singular_ needs a direct least-squares fit")
        return np.linalg.svd(root, compute_uv=False)

    def _model(self, data: Dataset, loss: Loss) -> tuple[Recipe, Array]:
        return self._recipe(data, check_penalty(self.penalty, data.n_features), loss=loss), 1.0

    def _learn(self, problem: Problem | None, solution: Solution) -> None:
        self.rank_ = self._root = None
        if problem is not None and solution.design is not None and self.penalty is None:
            self.rank_ = int(solution.design.rank)
            self._root = solution.design.root * np.sqrt(problem.data.total_weight)


@dataclass(eq=False, repr=False)
class Ridge(SingleFit):
    """Minimise ‖y − X·coef − intercept‖² + alpha·‖coef‖². The errors are summed, not averaged.

    Attributes:
        alpha: The penalty's strength: a number, or one a target.

    >>> Ridge(2.0).fit([[-1], [1]], [0, 8]).coef_.round(9)
    array([2.])
    """

    alpha: Array = 1.0

    def _model(self, data: Dataset, loss: Loss) -> tuple[Recipe, Array]:
        alpha = check_range("alpha", self.alpha, ndim=1)
        recipe = self._recipe(data, l2(1.0), summed=True, loss=loss)
        if isinstance(alpha, float):
            return recipe, alpha
        if np.size(alpha) not in (1, data.n_targets):
            raise ValueError(
                f"alpha must be a number or one for each of the {data.n_targets} targets, got "
                f"{np.size(alpha)}. For one weight a feature, use penalty_factor"
            )
        alpha = np.asarray(alpha, float)
        return recipe, alpha.item() if alpha.size == 1 else alpha


@dataclass(eq=False, repr=False)
class SparseFit(SingleFit):
    """An estimator with an L1 term.

    Attributes:
        alpha: The penalty's strength.
        precompute: Has no effect, and neither has `selection`.
        dual_gap_: `gap_` in the units of the objective.
        sparse_coef_: `coef_` as a SciPy matrix.
    """

    alpha: float = 1.0
    _: KW_ONLY
    precompute: Any = False
    selection: str = "cyclic"

    def fit(
        self, X: Array, y: Array, sample_weight: Array | None = None, check_input: bool = True
    ) -> Self:
        """Fit to X and y. The input checks cost nothing, so `check_input` has no effect."""
        return super().fit(X, y, sample_weight)

    __metadata_request__fit: ClassVar[dict[str, Any]] = {"check_input": UNUSED}

    @property
    def sparse_coef_(self) -> Any:
        return scipy.sparse.csr_matrix(self.coef_)

    def _model(self, data: Dataset, loss: Loss) -> tuple[Recipe, Array]:
        check_hints(self)
        penalty = elastic_net(1.0, getattr(self, "l1_ratio", 1.0))
        penalty = penalty if penalty.l1 else l2(1.0)  # Descents have shortcuts with no L1 term.
        return self._recipe(data, penalty, loss=loss), float(check_range("alpha", self.alpha))

    def _learn(self, problem: Problem | None, solution: Solution) -> None:
        self.dual_gap_ = None
        if problem is not None and constant_curvature(problem.loss) == 1:
            self.dual_gap_ = absolute_gap(solution.gap, problem)


@dataclass(eq=False, repr=False)
class Lasso(SparseFit):
    """Minimise ‖y − X·coef − intercept‖² / 2n + alpha·‖coef‖₁, with exact zeros.

    >>> Lasso(1.0).fit([[-1, 1], [1, 1], [-1, -1], [1, -1]], [0, 8, 0, 7]).coef_.round(9)
    array([2.75, 0.  ])
    """

    l1_ratio: ClassVar[float] = 1.0


@dataclass(eq=False, repr=False)
class ElasticNet(SparseFit):
    """Minimise ‖y − X·coef − intercept‖² / 2n + alpha·(r·‖coef‖₁ + ½(1 − r)·‖coef‖²).

    Attributes:
        l1_ratio: r, from 0 for an L2 penalty alone to 1 for the lasso.
    """

    _: KW_ONLY
    l1_ratio: float = 0.5
