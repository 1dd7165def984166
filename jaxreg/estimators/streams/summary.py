"""What a stream keeps of its rows: their means, and a root of their centred products.

A Gram matrix squares the condition number, and a stream cannot read its rows again to win the
digits back. So it keeps a root, which comes from the Gram matrix only where that is harmless.
"""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import scipy.linalg

from jaxreg._arrays import Array, epsilon, ratio
from jaxreg._checks import check_memory
from jaxreg.data.dataset import Block, Dataset
from jaxreg.data.moments import Moments
from jaxreg.data.polynomial import Expansion
from jaxreg.data.threads import blas_for
from jaxreg.solvers.exact.direct import HARMLESS_CONDITION
from jaxreg.solvers.exact.factor import cholesky, solve_upper

PERFECT_FIT = 1e-9
"""A Gram matrix holds too few digits of a residual variance this far below that of y."""
CANCELLED = 1e-12


class Root(NamedTuple):
    """Few rows whose products add up to those of many. Columns: the features, then the targets."""

    rows: np.ndarray
    unexplained: np.ndarray
    """The part of each target's sum of squares that `rows` leaves out."""

    def plus(self, other: "Root") -> "Root":
        both = Root(np.vstack([self.rows, other.rows]), self.unexplained + other.unexplained)
        # Waiting for twice the rows spreads the cost of QR over many short chunks.
        return both.triangular() if len(both.rows) > 2 * self.n_features + 16 else both

    def triangular(self) -> "Root":
        """The same products in at most one row a feature."""
        size = self.n_features
        if len(self.rows) <= size:
            return self
        with blas_for(size**2):
            upper: Array = np.linalg.qr(self.rows, mode="r")
        return Root(upper[:size], self.unexplained + (upper[size:, size:] ** 2).sum(axis=0))

    @property
    def n_features(self) -> int:
        return self.rows.shape[1] - len(self.unexplained)

    @property
    def squares(self) -> np.ndarray:
        """Each column's sum of squares."""
        squares = np.einsum("ij,ij->j", self.rows, self.rows)
        squares[self.n_features :] += self.unexplained
        return squares


class RowSummary(NamedTuple):
    """Any number of rows, as a pytree of arrays that merges with others of its kind."""

    n_rows: Array
    """Of positive weight."""
    weight: Array
    basis: Expansion
    """What the features are: for a polynomial, powers about an origin among the rows."""
    anchor: np.ndarray
    offset: np.ndarray
    """The means are `anchor + offset`. Merging rounds only the small second part."""
    root: Root

    @classmethod
    def empty(cls, like: Dataset) -> "RowSummary":
        size = like.n_features + like.n_targets
        check_memory(f"an exact stream of {like.n_features:,} features", 8 * size**2)
        root = Root(np.zeros((0, size)), np.zeros(like.n_targets))
        columns = np.zeros(like.X.shape[1])
        basis = like.expansion.centred(columns, columns) if like.expansion.degree > 1 else None
        return cls(0, 0.0, basis or like.expansion, np.zeros(size), np.zeros(size), root)

    @classmethod
    def of(cls, data: Dataset) -> "RowSummary":
        if data.expansion.degree > 1:
            columns = data.in_basis(Expansion()).marginals()
            data = data.in_basis(data.expansion.centred(columns.x_mean, np.sqrt(columns.variance)))
        is_long = data.n_rows > 2 * data.n_features
        moments = data.moments() if is_long else data.marginals()
        means = np.append(moments.x_mean, moments.y_mean)
        with blas_for(data.n_features**2):
            root = _harmless_root(moments) if is_long else None
        root, offset = (root, 0 * means) if root else _root_of_rows(data, means)
        n_rows = data.n_rows if data.weights is None else np.count_nonzero(data.weights)
        return cls(int(n_rows), float(moments.weight), data.expansion, means, offset, root)

    @classmethod
    def of_moments(cls, moments: Moments, n_rows: int, basis: Expansion) -> "RowSummary":
        """Columns that are dependent within the rounding of `moments` become exactly so."""
        spread = np.sqrt(moments.variance)
        values, vectors = significant_spectrum(moments.xx)
        of_x = (vectors * np.sqrt(values)).T * spread
        of_y = (vectors / np.sqrt(values)).T @ ratio(moments.xy, spread[:, None])
        means = np.append(moments.x_mean, moments.y_mean)
        root = _scaled_root(moments, of_x, of_y)
        return cls(n_rows, float(moments.weight), basis, means, 0 * means, root)

    @property
    def means(self) -> np.ndarray:
        return self.anchor + self.offset

    def merge(self, other: "RowSummary") -> "RowSummary":
        """The summary of both sets of rows together."""
        light, heavy = sorted((other, self), key=lambda summary: summary.weight)
        if light.weight == 0:
            return heavy
        weight = heavy.weight + light.weight
        share = light.weight / weight
        if heavy.basis.degree > 1:
            basis = _common_basis(heavy, light, share)
            heavy, light = heavy.rebased(basis), light.rebased(basis)
        apart = (light.anchor - heavy.anchor) + (light.offset - heavy.offset)
        if heavy.basis.degree > 1:  # A change of basis rounds the mean of a constant term.
            is_constant = heavy.root.squares + light.root.squares == 0
            apart[is_constant & (abs(apart) <= CANCELLED * abs(heavy.means))] = 0
        between = np.sqrt(heavy.weight * share) * apart
        return heavy._replace(
            n_rows=heavy.n_rows + light.n_rows,
            weight=weight,
            offset=heavy.offset + share * apart,
            root=heavy.root.plus(light.root._replace(rows=np.vstack([light.root.rows, between]))),
        )

    def columns(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance of each raw column behind a polynomial."""
        origin, unit = self.basis.origin, self.basis.unit
        assert origin is not None
        assert unit is not None
        variance = self.root.squares[: len(unit)] / self.weight
        return origin + unit * self.means[: len(unit)], unit**2 * variance

    def rebased(self, basis: Expansion) -> "RowSummary":
        """The same rows in another basis of the same polynomials."""
        old = self.basis
        if old.origin is None or old.unit is None:
            return self
        origin = 0 * old.origin if basis.origin is None else basis.origin
        unit = np.ones_like(old.unit) if basis.unit is None else basis.unit
        if np.array_equal(origin, old.origin) and np.array_equal(unit, old.unit):
            return self._replace(basis=basis)
        change = Expansion(old.degree, (origin - old.origin) / old.unit, unit / old.unit).to_plain()
        size, rows = self.root.n_features, self.root.rows
        anchor, change = change[0, 1:], change[1:, 1:]
        with blas_for(size**2):
            features, offset = rows[:, :size] @ change, self.means[:size] @ change
        # A term such as the product of two one-hot columns cancels to noise, which is no feature.
        noise = CANCELLED * np.sqrt(self.root.squares[:size]) @ np.abs(change)
        is_constant = np.linalg.norm(features, axis=0) <= noise
        is_zero = is_constant & (np.abs(anchor + offset) * np.sqrt(self.weight) <= noise)
        return self._replace(
            basis=basis,
            anchor=np.append(anchor * ~is_zero, self.anchor[size:]),
            offset=np.append(offset * ~is_zero, self.offset[size:]),
            root=self.root._replace(rows=np.hstack([features * ~is_constant, rows[:, size:]])),
        )

    def cut(self, features: slice | np.ndarray, targets: slice) -> "RowSummary":
        """Some of the features and targets."""
        size, every = self.root.n_features, np.arange(len(self.anchor))
        kept = np.append(every[:size][features], every[size:][targets])
        root = Root(self.root.rows[:, kept], self.root.unexplained[targets])
        return self._replace(anchor=self.anchor[kept], offset=self.offset[kept], root=root)

    def square(self) -> "RowSummary":
        """With shapes that do not depend on the rows, so that processes can exchange it."""
        root = self.root.triangular()
        rows = np.pad(root.rows, ((0, root.n_features - len(root.rows)), (0, 0)))
        return self._replace(root=root._replace(rows=rows))


def merged(summaries: Iterable[RowSummary]) -> RowSummary:
    return functools.reduce(RowSummary.merge, summaries)


def significant_spectrum(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues above rounding, ascending, and their vectors, with the diagonal scaled to 1."""
    unit = ratio(1, np.sqrt(np.maximum(gram.diagonal(), 0)))
    values, vectors = scipy.linalg.eigh(gram * unit * unit[:, None])
    kept = values > 64 * epsilon(gram) * values[-1]
    return values[kept], vectors[:, kept]


def _harmless_root(moments: Moments) -> Root | None:
    if (factor := cholesky(moments.xx, HARMLESS_CONDITION)) is None:
        return None
    of_y = solve_upper(factor.upper, ratio(moments.xy, factor.scale[:, None]), transposed=True)
    root = _scaled_root(moments, factor.root, of_y)
    return root if np.all(root.unexplained >= PERFECT_FIT * moments.weight * moments.yy) else None


def _scaled_root(moments: Moments, of_x: np.ndarray, of_y: np.ndarray) -> Root:
    unexplained = np.maximum(moments.yy - (of_y**2).sum(axis=0), 0)
    return Root(np.sqrt(moments.weight) * np.hstack([of_x, of_y]), moments.weight * unexplained)


def _root_of_rows(data: Dataset, means: np.ndarray) -> tuple[Root, np.ndarray]:
    """Also returns what rounding has left out of `means`, which a constant first column finds."""

    def of_block(block: Block) -> Root:
        rows = np.hstack([np.ones((len(block.X), 1)), block.X, block.Y])
        rows[:, 1:] -= means
        if block.weights is not None:
            rows *= np.sqrt(block.weights)[:, None]
        return Root(rows[rows[:, 0] > 0], np.zeros(data.n_targets)).triangular()

    root = data.map_blocks(of_block, Root.plus, "factorising", least_rows=4 * data.n_features)
    if len(root.rows) == 0:
        return root._replace(rows=root.rows[:, 1:]), 0 * means
    upper: Array = np.linalg.qr(root.rows, mode="r")
    return root._replace(rows=upper[1:, 1:]), upper[0, 1:] / upper[0, 0]


def _common_basis(heavy: RowSummary, light: RowSummary, share: float) -> Expansion:
    """The basis of `heavy` while it suits the rows of both, since every change rounds."""
    (mean, variance), (other_mean, other_variance) = heavy.columns(), light.columns()
    apart = other_mean - mean
    mean = mean + share * apart
    spread = np.sqrt((1 - share) * (variance + share * apart**2) + share * other_variance)
    basis = heavy.basis
    is_near = np.abs(mean - basis.origin) <= spread / 2
    is_to_scale = (spread == 0) | (np.abs(np.frexp(spread / basis.unit)[1]) <= 2)
    return basis if np.all(is_near & is_to_scale) else basis.centred(mean, spread)
