"""A model apart from its data, so that each fold can learn its own scales."""

from dataclasses import dataclass, replace

import numpy as np

from jaxreg._arrays import Array
from jaxreg.data.dataset import Dataset
from jaxreg.losses import Loss, half_squared_error
from jaxreg.penalties import Penalty
from jaxreg.solvers.problem import Problem


@dataclass(frozen=True)
class Recipe:
    penalty: Penalty
    bounds: tuple[Array, Array] | None = None
    fit_intercept: bool = True
    standardize: bool = False
    summed: bool = False
    """Whether the penalty weighs against the sum of the losses, as `Ridge`'s alpha does."""
    loss: Loss = half_squared_error

    def on(self, data: Dataset) -> Problem:
        penalty = self.penalty
        if self.standardize:
            if data.has_few_features:  # One pass then serves the solver too.
                data.moments()
            spread = np.sqrt(data.marginals().variance)
            penalty = penalty.standardised(np.where(spread > 0, spread, 1))
        if self.summed:
            penalty = penalty.scaled(1 / data.total_weight)
        return Problem(data, penalty, self.bounds, self.fit_intercept, self.loss)

    def scaled(self, alpha: Array) -> "Recipe":
        return replace(self, penalty=self.penalty.scaled(alpha))
