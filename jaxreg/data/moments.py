"""Moments: all that the squared loss needs to know of the rows. They take one pass, and merge."""

from typing import NamedTuple

import numpy as np

from jaxreg._arrays import Array, either, namespace, ratio
from jaxreg.data.blocks import Block
from jaxreg.data.columns import SAMPLED_ROWS, Columns, is_near_zero, shift_of

WORTH_SAVING_A_COPY = 2**16
NEAR = 8
"""An origin within this many standard deviations of the mean costs under two digits."""


class Moments(NamedTuple):
    """Weighted means and covariances of the features X and the targets Y.

    For data with too many features for a matrix, `xx` holds only the variances.
    """

    weight: Array
    x_mean: Array
    y_mean: Array
    xx: Array
    xy: Array
    yy: Array
    """The variance of each target."""

    @classmethod
    def of(cls, X: Array, Y: Array, weights: Array | None, *, matrix: bool = True) -> "Moments":
        """The moments of one block of rows."""
        xp = namespace(X, Y)
        total = float(len(X)) if weights is None else weights.sum()
        shares = xp.full(len(X), 1 / len(X), X.dtype) if weights is None else ratio(weights, total)
        # Products of nearly centred columns lose no digits when the means are taken out.
        X, x_shift = _nearly_centred(X, None if weights is None else shares)
        Y, y_shift = _nearly_centred(Y, None if weights is None else shares)
        x_mean, y_mean = shares @ X, shares @ Y
        weighted_Y = shares[:, None] * Y
        xy = (weighted_Y.T @ X).T - x_mean[:, None] * y_mean[None]
        yy = (weighted_Y * Y).sum(axis=0) - y_mean**2
        left = X
        if weights is not None and xp is np:  # A product with itself takes half the work.
            X *= np.sqrt(len(X) * shares)[:, None]
        elif weights is not None:  # A root has no derivative at a weight of zero.
            left = X * (len(X) * shares)[:, None]
        xx = left.T @ X if matrix else xp.einsum("ij,ij->j", left, X)
        xx /= len(X)
        xx -= _square(x_mean, xx)
        return cls(total, x_shift + x_mean, y_shift + y_mean, xx, xy, xp.maximum(yy, 0))

    @classmethod
    def of_columns(cls, weight: float, X: Columns, Y: Columns, *, matrix: bool) -> "Moments":
        xx = X.cross(X) if matrix else X.variance
        return cls(weight, X.mean, Y.mean, xx, X.cross(Y), Y.variance)

    @classmethod
    def of_products(
        cls, products: np.ndarray, origin: np.ndarray, weight: float, size: int
    ) -> "tuple[Moments, bool]":
        """From the mean products of `size` features, the targets and 1, about an origin.

        Also returns whether that origin was near enough to the mean.
        """
        offset = products[-1, :-1]
        covariance, mean = products[:-1, :-1] - offset * offset[:, None], origin + offset
        xx, xy, variance = covariance[:size, :size], covariance[:size, size:], covariance.diagonal()
        moments = cls(weight, mean[:size], mean[size:], xx, xy, np.maximum(variance[size:], 0))
        return moments, not (offset * offset > NEAR**2 * variance).any()

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows together."""
        total = self.weight + other.weight
        theirs = ratio(other.weight, total)
        ours = ratio(self.weight, total, 1.0)
        dx, dy = other.x_mean - self.x_mean, other.y_mean - self.y_mean
        between = ours * theirs
        # Moving from the heavier mean is exact for equal means, and where one side has no weight.
        x_mean, y_mean = either(
            ours >= theirs,
            lambda: (self.x_mean + theirs * dx, self.y_mean + theirs * dy),
            lambda: (other.x_mean - ours * dx, other.y_mean - ours * dy),
        )
        return Moments(
            total,
            x_mean,
            y_mean,
            ours * self.xx + theirs * other.xx + _square(between**0.5 * dx, self.xx),
            ours * self.xy + theirs * other.xy + (between * dx)[:, None] * dy[None],
            ours * self.yy + theirs * other.yy + between * dy * dy,
        )

    def about_zero(self) -> "Moments":
        """The moments that a model with no intercept sees: raw products, and means of zero."""
        return Moments(
            self.weight,
            0 * self.x_mean,
            0 * self.y_mean,
            self.xx + _square(self.x_mean, self.xx),
            self.xy + self.x_mean[:, None] * self.y_mean[None],
            self.yy + self.y_mean**2,
        )

    def centred(self, block: Block) -> tuple[Array, Array]:
        """Rows of X and Y whose products, over all blocks, add up to these moments."""
        X, Y = block.X - self.x_mean[None], block.Y - self.y_mean[None]
        weights = 1.0 if block.weights is None else block.weights[:, None]
        root = (weights / self.weight) ** 0.5
        X *= root
        return X, Y * root

    def targets(self, chosen: slice) -> "Moments":
        return self._replace(y_mean=self.y_mean[chosen], xy=self.xy[:, chosen], yy=self.yy[chosen])

    @property
    def variance(self) -> Array:
        """The variance of each feature."""
        return namespace(self.xx).maximum(self.xx.diagonal() if self.xx.ndim == 2 else self.xx, 0)


def _square(vector: Array, like: Array) -> Array:
    return vector[:, None] * vector[None] if like.ndim == 2 else vector * vector


def _nearly_centred(values: Array, shares: Array | None) -> tuple[Array, Array]:
    """The values less a shift near their mean, and that shift.

    The shift starts from an actual row, so a constant column becomes exactly zero.
    """
    if shares is not None:
        first = values[shares.argmax()]
        values = values - first[None]
        rest = (first + shares @ values) - first
        values -= rest[None]
        return values, first + rest
    sample = values[:: max(1, len(values) // SAMPLED_ROWS)]
    shift = shift_of(sample)
    if (
        isinstance(values, np.ndarray)
        and values.size >= WORTH_SAVING_A_COPY
        and values.itemsize in values.strides
        and is_near_zero(sample)
    ):
        return values, 0.0
    return values - shift[None], shift
