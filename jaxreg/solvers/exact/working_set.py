"""The few features that a sparse fit works on: their Gram matrix, and a check on all the others."""

import abc
from dataclasses import replace

import numpy as np

from jaxreg._arrays import Array
from jaxreg.data.blocks import SMALLEST_BLOCK
from jaxreg.data.by_feature import gather, products, residual_products, rough_means
from jaxreg.data.columns import Columns
from jaxreg.data.dataset import FEW_SPARSE_FEATURES
from jaxreg.solvers.exact.hessians import Factored, Implicit
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.quadratic import Hessian, Quadratic, Root

NO_SLOTS = np.zeros(0, int)
SMALL_GRAM, LARGE_GRAM = 512, 5120
"""In features: a Gram matrix that always pays, and the largest made for want of rows."""


def working_set(problem: Problem) -> "WorkingSet":
    """An empty one for the first target, which draws on the cheapest source."""
    data = problem.data
    if data.has_moments:
        return FromMoments(problem)
    is_very_tall = data.n_rows >= 4 * data.n_features
    return FromPasses(problem) if is_very_tall and not data.is_sparse else FromColumns(problem)


class WorkingSet(abc.ABC):
    y_mean: float
    yy: float

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.features, self.xy, self.x_mean = NO_SLOTS, np.zeros(0), np.zeros(0)
        self.gram = Factored(np.zeros((0, 0)))

    def add(self, new: np.ndarray, spare: np.ndarray = NO_SLOTS) -> None:
        """Add features, in the `spare` slots first: those of features that are not needed."""
        if len(new):
            extra = np.zeros(max(len(new) - len(spare), 0), int)
            slots = np.append(spare, len(self.features) + np.arange(len(extra)))[: len(new)]
            self.features, self.xy, self.x_mean = (
                np.append(values, extra) for values in (self.features, self.xy, self.x_mean)
            )
            self.features[slots] = new
            self.xy[slots], self.x_mean[slots] = self._learn(slots)

    def quadratic(self) -> Quadratic:
        return Quadratic(self.gram, self.xy, self.yy)

    @abc.abstractmethod
    def correlations(self, coefs: Array) -> Array:
        """Every feature's mean product with the residual of each row of `coefs`."""

    @abc.abstractmethod
    def _learn(self, slots: np.ndarray) -> tuple[Array, Array]:
        """Enter these slots in the Gram matrix. Returns their `xy` and `x_mean`."""


class FromMoments(WorkingSet):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.moments = problem.moments()
        self.y_mean, self.yy = self.moments.y_mean[0], self.moments.yy[0]

    def correlations(self, coefs: Array) -> Array:
        return self.moments.xy[:, 0] - coefs @ self.moments.xx[self.features]

    def _learn(self, slots: np.ndarray) -> tuple[Array, Array]:
        new = self.features[slots]
        self.gram.place(slots, self.moments.xx[new].take(self.features, axis=1))
        return self.moments.xy[new, 0], self.moments.x_mean[new]


class FromPasses(WorkingSet):
    """For tall data, of which not even a few columns may be copied."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        (self.y_mean,), (self.yy,) = problem.target_moments()
        if not np.isfinite(self.yy):
            problem.data.refuse_values()
        self.means = problem.fit_intercept * rough_means(problem.data)

    def correlations(self, coefs: Array) -> Array:
        data = self.problem.data
        full = np.zeros((len(coefs), data.n_features))
        full[:, self.features] = coefs
        return residual_products(data, full, self.y_mean - coefs @ self.x_mean, self.means)

    def _learn(self, slots: np.ndarray) -> tuple[Array, Array]:
        order = np.argsort(self.features)  # Memory is read fastest in its own order.
        data = self.problem.data.with_features(self.features[order])
        moments, places = replace(self.problem, data=data).moments(), np.argsort(order)
        self.gram.place(slots, moments.xx[places[slots]][:, places])
        return moments.xy[places[slots], 0], moments.x_mean[places[slots]]


class FromColumns(WorkingSet):
    """For wide or sparse data: it keeps a copy of its columns."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.data, self.has_gram = problem.data.flattened(), True
        self.parts: list[tuple[np.ndarray, Columns]] = []
        """The columns as they were gathered, each with its slots."""
        with np.errstate(all="ignore"):
            target = self.data.target_columns(centre=problem.fit_intercept)
            self.target, self.root, self.y_mean = target.dense()[:, 0], target.root, target.mean[0]
            self.yy = self.target @ self.target
        if not np.isfinite(self.yy):
            self.data.refuse_values()

    def quadratic(self) -> Quadratic:
        if self.has_gram:
            return super().quadratic()
        slots, parts = zip(*self.parts, strict=True)
        columns = Columns.joined(parts).take(np.argsort(np.concatenate(slots)))
        hessian: Hessian = Implicit(columns) if columns.is_sparse else Root(columns.dense())
        return Quadratic(hessian, self.xy, self.yy)

    def correlations(self, coefs: Array) -> Array:
        residuals = np.tile(self.target, (len(coefs), 1))
        for slots, part in self.parts:
            residuals -= part.combine(coefs[:, slots])
        residuals *= self.root
        if self.problem.fit_intercept:
            residuals -= residuals.sum(axis=1, keepdims=True) * self.root**2
        return products(self.data, residuals)

    @np.errstate(all="ignore")
    def _learn(self, slots: np.ndarray) -> tuple[Array, Array]:
        size = len(self.features)
        is_kept = np.ones(size, bool)
        is_kept[slots] = False
        for index, (held, part) in enumerate(self.parts):
            if not is_kept[held].all():
                self.parts[index] = held[is_kept[held]], part.take(is_kept[held])
        part = gather(self.data, self.features[slots], centre=self.problem.fit_intercept)
        if not np.isfinite(part.variance.sum()):
            self.data.refuse_values()
        self.parts.append((slots, part))
        # A Gram matrix pays while a product with it costs less than one through the columns.
        entries, n_rows = sum(other.matrix.size for _, other in self.parts), self.data.n_rows
        pays = size <= SMALL_GRAM or size**2 <= (8 if part.is_sparse else 2.5) * entries
        # It also pays with nearly as many features as rows, where iterations settle slowly.
        pays |= n_rows <= FEW_SPARSE_FEATURES and size <= min(4 * n_rows, LARGE_GRAM)
        self.has_gram &= pays
        if self.has_gram:
            rows = np.empty((len(slots), size))
            for held, other in self.parts:
                rows[:, held] = part.cross(other)
            self.gram.place(slots, rows)
        if sum(other.matrix.size for _, other in self.parts[-2:]) <= SMALLEST_BLOCK:
            slots_of, parts = zip(*self.parts[-2:], strict=True)  # Each part has its overhead.
            self.parts[-2:] = [(np.concatenate(slots_of), Columns.joined(parts))]
        return part.correlate(self.target), part.mean
