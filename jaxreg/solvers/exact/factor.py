"""Triangular factors of a least-squares problem: Cholesky where it is safe, else pivoted QR."""

from typing import NamedTuple

import jax.scipy.linalg
import numpy as np
from scipy.linalg import blas, lapack

from jaxreg._arrays import Array, epsilon, namespace, ratio
from jaxreg.data.threads import NEVER_THREADED, blas_for
from jaxreg.solvers.exact.qr import qr_with_pivots

LAST_RESORT_WORK = 1e12
"""The most operations that a dense factor may take, once the quicker ways have failed."""


class Factor(NamedTuple):
    """R with RᵀR = H, once H's columns are put in `order` and divided by `scale`.

    Dependent columns come last. They have identity rows in R, and their answers are zero.
    """

    upper: Array
    scale: Array
    order: Array
    independent: Array
    condition: Array
    """Roughly, the relative error of a solve in units of rounding."""
    of_qr: Array | None = None
    """After QR, R as it was before the dependent columns' rows were replaced."""

    @property
    def root(self) -> Array:
        """A matrix whose product with itself is H, in H's own order and units."""
        if self.of_qr is None:
            return self.upper * self.scale
        return self.of_qr[:, namespace(self.order).argsort(self.order)] * self.scale[None]

    def solve(self, gradient: Array) -> Array:
        """A solution of H·x = gradient, for a matrix of right-hand sides."""
        if self.of_qr is None:
            unit = ratio(1.0, self.scale)[:, None]
            rotated = solve_upper(self.upper, unit * gradient, transposed=True)
            return unit * solve_upper(self.upper, rotated)
        scaled = ratio(gradient, self.scale[:, None])[self.order[: len(self.upper)]]
        return self.back_substitute(solve_upper(self.upper, scaled, transposed=True))

    def back_substitute(self, rotated: Array) -> Array:
        xp = namespace(rotated)
        found = solve_upper(self.upper, rotated * self.independent[:, None])
        missing = xp.zeros((len(self.order) - len(found), found.shape[1]), found.dtype)
        return ratio(xp.concatenate([found, missing])[xp.argsort(self.order)], self.scale[:, None])


def cholesky(matrix: np.ndarray, worst_condition: float, ridge: Array = 0.0) -> Factor | None:
    """Of matrix + diag(ridge), or `None` if that is past `worst_condition` in any units."""
    scale = np.sqrt(np.maximum(matrix.diagonal() + ridge, 0.0))
    unit = ratio(1.0, scale)
    scaled = np.multiply(matrix, unit, order="C")
    scaled *= unit[:, None]
    scaled.ravel()[:: len(scaled) + 1] = 1
    norm = lapack.dlange("1", scaled.T)
    with blas_for(scaled.size // 4, len(scaled) ** 3):
        upper, failed = lapack.dpotrf(scaled.T, overwrite_a=True)
    if failed or (inverse_condition := lapack.dpocon(upper, norm)[0]) < 1 / worst_condition:
        return None
    order = np.arange(len(scale))
    return Factor(upper, scale, order, scale > 0, 1 / inverse_condition)


def pivoted_qr(A: Array, B: Array, noise: Array) -> tuple[Factor, Array, Array]:
    """Factorise A and solve A·x ≈ B. `noise` is each column's rounding, in units of epsilon.

    Returns the factor, one solution x, and a matrix E: the solutions are all v with E·v = E·x.
    """
    xp, eps = namespace(A), epsilon(A)
    # Measured against its own noise, a column in tiny units is as good as any other.
    Q, R, order = qr_with_pivots(ratio(A, noise[None]))
    pivots = xp.abs(R.diagonal())
    independent = xp.cumprod(pivots > eps).astype(bool)
    identity = xp.eye(len(R), dtype=R.dtype)
    upper = xp.where(independent[:, None] & independent[None], R[:, : len(R)], identity)
    inverse = solve_upper(upper, identity) * independent[:, None]
    sensitivity = xp.linalg.norm(inverse, axis=1)
    factor = Factor(upper, noise, order, independent, sensitivity.max() * pivots[0], R)

    # Each column as a mix of the independent ones. A share that is only rounding must go: in
    # the user's units it could be huge, and would move weight between unrelated columns.
    mixes = solve_upper(upper, R * independent[:, None])
    rounding = xp.minimum(eps * sensitivity, eps**0.5)[:, None]
    mixes = xp.where(xp.abs(mixes) > rounding, mixes, 0)
    return factor, factor.back_substitute(Q.T @ B), mixes[:, xp.argsort(order)] * noise[None]


def least_norm(E: Array, target: Array, independent: Array) -> Array:
    """The shortest v with E·v = target. Only the `independent` rows of E are not zero."""
    xp = namespace(E)
    # Householder QR respects rows of very different sizes if the large ones come first.
    by_size = xp.argsort(-xp.abs(E).max(axis=0))
    Q, R, order = qr_with_pivots(E.T[by_size])
    upper = xp.where(independent[:, None] & independent[None], R, xp.eye(len(R), dtype=R.dtype))
    return (Q @ solve_upper(upper, target[order], transposed=True))[xp.argsort(by_size)]


def solve_upper(upper: Array, target: Array, *, transposed: bool = False) -> Array:
    if isinstance(upper, np.ndarray):
        if len(upper) == 0:  # LAPACK refuses a system with no unknowns.
            return target
        if target.size == len(upper):
            return lapack.dtrtrs(upper, target, trans=transposed)[0]
        # That would wake BLAS's threads for any two columns, and this does for 1,024 numbers.
        with blas_for(target.size, target.size * NEVER_THREADED // 1024):
            return blas.dtrsm(1.0, upper, target, trans_a=transposed)
    return jax.scipy.linalg.solve_triangular(upper, target, trans=int(transposed))
