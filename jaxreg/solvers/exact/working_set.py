"""The few features that a sparse fit works on, with their Gram matrix kept as they change."""

import numpy as np

from jaxreg._arrays import Array
from jaxreg.data.by_feature import gather, products
from jaxreg.data.columns import Columns
from jaxreg.data.dataset import FEW_FEATURES
from jaxreg.solvers.exact.hessians import Factored, Implicit
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.quadratic import Hessian, Quadratic, Root


class WorkingSet:
    """For the first target. It draws on the moments if they are known, and else on the rows."""

    def __init__(self, problem: Problem) -> None:
        self.centre = problem.fit_intercept
        self.moments = problem.moments() if problem.data.has_moments else None
        self.features, self.xy, self.x_mean = np.zeros(0, int), np.zeros(0), np.zeros(0)
        self.gram: Factored | None = Factored(np.zeros((0, 0)))
        self.parts: list[Columns] = []
        if self.moments is not None:
            self.y_mean, self.yy = self.moments.y_mean[0], self.moments.yy[0]
            return
        self.data = problem.data.flattened()
        with np.errstate(all="ignore"):
            target = self.data.target_columns(centre=self.centre)
            self.target, self.y_mean = target.dense()[:, 0], target.mean[0]
            self.yy = self.target @ self.target
        if not np.isfinite(self.yy):
            self.data.refuse_values()

    def add(self, new: np.ndarray) -> None:
        if len(new) == 0:
            return
        self.features = np.append(self.features, new)
        if self.moments is not None:
            xy, x_mean = self.moments.xy[new, 0], self.moments.x_mean[new]
            self._extend_gram(self.moments.xx[new].take(self.features, axis=1))
        else:
            with np.errstate(all="ignore"):
                part = gather(self.data, new, centre=self.centre)
                self.parts.append(part)
                xy, x_mean = part.correlate(self.target), part.mean
                if self.gram is not None and self._gram_pays():
                    self._extend_gram(np.hstack([part.cross(each) for each in self.parts]))
                    variance = self.gram.diagonal()
                else:
                    self.gram, self.parts, variance = (
                        None,
                        [Columns.joined(self.parts)],
                        part.variance(),
                    )
                if not np.isfinite(variance.sum()):
                    self.data.refuse_values()
        self.xy, self.x_mean = np.append(self.xy, xy), np.append(self.x_mean, x_mean)

    def keep(self, kept: np.ndarray) -> None:
        """Drop the features where the mask is false."""
        self.features, self.xy, self.x_mean = (
            a[kept] for a in (self.features, self.xy, self.x_mean)
        )
        if self.gram is not None:
            self.gram = Factored(self.gram.matrix[kept][:, kept])
        self.parts = [
            part.take(mask) for part, mask in zip(self.parts, self._split(kept), strict=False)
        ]

    def quadratic(self) -> Quadratic:
        hessian: Hessian | None = self.gram
        if hessian is None:
            (columns,) = self.parts
            hessian = Implicit(columns) if columns.is_sparse else Root(columns.dense())
        return Quadratic(hessian, self.xy, self.yy)

    def correlations(self, coefs: Array) -> Array:
        """Every feature's mean product with the residual of each row of `coefs`."""
        if self.moments is not None:
            return self.moments.xy[:, 0] - coefs @ self.moments.xx[self.features]
        residuals = np.tile(self.target, (len(coefs), 1))
        for part, its_coefs in zip(self.parts, self._split(coefs), strict=False):
            residuals -= part.combine(its_coefs)
        root = self.data.root_shares()
        residuals *= root
        if self.centre:  # What rounding left of their sums would be multiplied by X's means.
            residuals -= residuals.sum(axis=1, keepdims=True) * root**2
        return products(self.data, residuals)

    def _gram_pays(self) -> bool:
        """Whether a product with the Gram matrix costs less than one through the columns."""
        size = len(self.features)
        entries = sum(part.matrix.size for part in self.parts)
        return size <= 2 * FEW_FEATURES or size**2 <= (8 if self.data.is_sparse else 2.5) * entries

    def _extend_gram(self, rows: np.ndarray) -> None:
        assert self.gram is not None
        size = len(self.gram.matrix)
        matrix = np.empty((rows.shape[1],) * 2)
        matrix[:size, :size], matrix[size:], matrix[:, size:] = self.gram.matrix, rows, rows.T
        self.gram.matrix = matrix

    def _split(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, np.cumsum([len(part.mean) for part in self.parts], dtype=int), -1)
