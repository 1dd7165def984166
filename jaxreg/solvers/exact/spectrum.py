"""Ridge at many alphas from one decomposition, in which each alpha only rescales components."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from jaxreg._arrays import Array, epsilon, ratio
from jaxreg._checks import check_memory
from jaxreg.data.columns import Columns
from jaxreg.model import Params
from jaxreg.solvers.exact.direct import (
    HARMLESS_CONDITION,
    REFINABLE_CONDITION,
    Factorised,
    by_qr,
    factorise,
    in_centred_powers,
)
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.solution import Solution, Status, judge

SAFE_SPREAD = 1e7
"""Eigenvalues further apart than this are taken from an SVD, which does not square them."""
MOST_CORRECTIONS = 4
NO_PART = 1e-10
"""A row with less than this of a unit vector has only rounding."""


class Spectrum(NamedTuple):
    """Components that the loss and the penalty both keep apart."""

    vectors: np.ndarray
    """A column a component: over the features for tall data, and over the rows for wide."""
    of_loss: np.ndarray
    of_penalty: np.ndarray
    targets: np.ndarray
    """Each component's product with each target."""
    serves: Array = None
    """For each component, the alpha from which it counts and that from which it does not."""

    def inverses(self, alphas: np.ndarray) -> np.ndarray:
        """One over the curvature, as alphas × components."""
        alphas = alphas[:, None]
        inverses = ratio(1, self.of_loss + alphas * self.of_penalty)
        if self.serves is not None:
            inverses *= (self.serves[:, 0] <= alphas) & (alphas < self.serves[:, 1])
        return inverses

    def amounts(self, alphas: np.ndarray) -> np.ndarray:
        """The solutions, as components in a row for each alpha and, within it, each target."""
        amounts = self.inverses(alphas)[:, None] * self.targets.T
        return amounts.reshape(len(alphas) * self.targets.shape[1], -1)


def tall_spectrum(
    problem: Problem, alphas: np.ndarray, spread: float = SAFE_SPREAD
) -> tuple[Problem, Spectrum]:
    """The spectrum, and the problem in the basis that its vectors refer to.

    Where rounding would grow by more than `spread`, each half of the alphas gets components of
    its own.
    """
    least, most = alphas.min(), alphas.max()
    middle = np.sqrt(least) * np.sqrt(most)
    found = factorise(problem.scaled(middle))
    shares, vectors = _components(found)
    # Each share is off by the rounding of the largest, which counts most at the outermost alphas.
    largest, reach = shares.max(initial=0), most / middle
    at_least = 1 / (1 - largest + largest / reach)
    at_most = largest / (shares.min(initial=1) + 1 / reach)
    if reach > spread and max(at_least, at_most) > spread:
        lower = tall_spectrum(problem, alphas[alphas < middle], spread)
        return _joined(lower, tall_spectrum(problem, alphas[alphas >= middle], spread), middle)
    if found.row_space is None and found.factor.condition * at_least > REFINABLE_CONDITION:
        # The middle penalty has hidden that the moments hold too few digits for the least.
        found = by_qr(in_centred_powers(found.problem))
        shares, vectors = _components(found)
    targets = vectors.T @ found.problem.marginals().xy
    return found.problem, Spectrum(vectors, 1 - shares, shares / middle, targets)


def _components(found: Factorised) -> tuple[np.ndarray, np.ndarray]:
    """The penalty's share of the curvature along each component, and the components."""
    factor = found.factor
    # In these coordinates the loss and the penalty add up to the identity.
    whitened = factor.back_substitute(np.eye(len(factor.scale)))[:, factor.independent]
    root = 0 * whitened if found.ridge_root is None else found.ridge_root @ whitened
    shares, rotation = np.linalg.eigh(root.T @ root)
    return shares.clip(0, 1), whitened @ rotation


def _joined(
    lower: tuple[Problem, Spectrum], upper: tuple[Problem, Spectrum], border: float
) -> tuple[Problem, Spectrum]:
    """One spectrum, in which the lower's components serve only the alphas below the border."""
    # If either has centred powers, they are the basis that loses fewer digits.
    problem = (upper if lower[0].data.expansion.origin is None else lower)[0]
    basis, parts = problem.data.expansion, []
    for (own, part), limits in zip((lower, upper), ((0, border), (border, np.inf)), strict=True):
        if basis.origin is not None and own.data.expansion.origin is None:
            part = part._replace(vectors=basis.from_plain()[1:, 1:] @ part.vectors)
        serves = np.tile(limits, (len(part.of_loss), 1)) if part.serves is None else part.serves
        parts.append(part._replace(vectors=part.vectors.T, serves=serves.clip(*limits)))
    vectors, *rest = map(np.concatenate, zip(*parts, strict=True))
    return problem, Spectrum(vectors.T, *rest)


def wide_spectrum(problem: Problem, alphas: np.ndarray) -> tuple[Columns, Columns, Spectrum]:
    """The features, the targets, and the spectrum of what no unpenalised feature can fit."""
    A, B = problem.columns()
    check_memory(f"the products of {len(A.root):,} rows", 6 * len(A.root) ** 2)
    l2 = problem.terms().l2
    free = np.column_stack([problem.fit_intercept * A.root, A.take(l2 == 0).dense()])
    scales = ratio(1, np.sqrt(l2))
    values, vectors = _eigh_across(A.kernel(scales), free)
    if len(values) and values[-1] > SAFE_SPREAD * (values[0] + alphas.min()):
        values, vectors = _by_svd(A, scales, vectors)
        # Dependent rows leave empty components, whose rounding a weak penalty would blow up.
        is_empty = values <= (32 * epsilon(values)) ** 2 * values.max()
        has_no_part = np.linalg.norm(vectors[:, is_empty], axis=1) < NO_PART
        values[is_empty], vectors[np.ix_(has_no_part, is_empty)] = 0, 0
    return A, B, Spectrum(vectors, values.clip(0), np.ones_like(values), vectors.T @ B.dense())


def _by_svd(A: Columns, scales: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The kernel's eigenvalues and vectors within the basis, whatever the features' units.

    With the large features first and pivoted QR, small singular values keep their own digits.
    """
    size = basis.shape[1]
    by_size, triangle = np.argsort(-A.variance * scales**2), np.zeros((0, size))
    for start in range(0, len(by_size), 8 * size):
        part = by_size[start : start + 8 * size]
        rows = np.vstack([triangle, (A.take(part).correlate(basis.T) * scales[part]).T])
        upper, order = scipy.linalg.qr(rows, mode="r", pivoting=True)
        triangle = upper[:size, np.argsort(order)]
    _, roots, rotation = scipy.linalg.svd(upper[:size], lapack_driver="gesvd")
    return np.pad(roots**2, (0, size - len(roots))), basis[:, order] @ rotation.T


def _eigh_across(kernel: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The kernel's eigenvalues and vectors in the directions at right angles to the columns."""
    basis = scipy.linalg.orth(ratio(columns, np.linalg.norm(columns, axis=0)))
    # The columns' own directions are given an eigenvalue far below all others, and then dropped.
    image, below = kernel @ basis, np.linalg.norm(kernel) or 1
    half = image - basis @ (basis.T @ image - below * np.eye(basis.shape[1])) / 2
    kernel -= np.hstack([half, basis]) @ np.hstack([basis, half]).T
    values, vectors = np.linalg.eigh(kernel)
    return values[basis.shape[1] :], vectors[:, basis.shape[1] :]


def ridge_path(problem: Problem, alphas: np.ndarray, tol: float) -> Solution:
    """Solve with the L2 penalty scaled by each alpha, all positive. An inexact fit has stalled."""
    is_exact: Array = True
    if problem.data.is_tall:
        coef, excess = _tall_path(problem, alphas)
    else:
        coef, excess, is_exact = _wide_path(problem, alphas)
    gap = ratio(2 * excess, problem.marginals().yy)
    status = judge(np.where(is_exact, gap, np.inf), tol, int(Status.STALLED))
    n_iter = np.ones(gap.shape, int)
    return Solution(Params(coef, problem.intercept(coef)), status, n_iter, gap, "spectral")


def _tall_path(problem: Problem, alphas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    in_basis, spectrum = tall_spectrum(problem, alphas, HARMLESS_CONDITION)
    basis, moments = in_basis.data.expansion, in_basis.moments()
    coef = spectrum.amounts(alphas) @ spectrum.vectors.T
    to_plain = None if basis.origin is None else basis.to_plain()[1:, 1:]
    plain = coef if to_plain is None else coef @ to_plain.T
    shape = len(alphas), problem.data.n_targets, -1
    held = alphas.repeat(shape[1])[:, None] * problem.terms().l2 * plain
    pull = np.tile(moments.xy.T, (len(alphas), 1)) - coef @ moments.xx
    pull -= held if to_plain is None else held @ to_plain
    drop = (pull @ spectrum.vectors).reshape(shape) ** 2 * spectrum.inverses(alphas)[:, None]
    return plain.reshape(shape), drop.sum(axis=-1) / 2


def _wide_path(problem: Problem, alphas: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The coefficients, the duality gaps, and whether each fit is as exact as a single one.

    A gap within `tol` leaves only half of the digits, so a fit is corrected until it has them all.
    """
    A, B, spectrum = wide_spectrum(problem, alphas)
    l2, vectors, shape = problem.terms().l2, spectrum.vectors, (len(alphas), len(B.mean))
    # From here on, a row is one target at one alpha.
    targets, inverses = np.tile(B.dense().T, (shape[0], 1)), spectrum.inverses(alphas)
    inverses, alphas = inverses.repeat(shape[1], axis=0), alphas.repeat(shape[1])[:, None]
    free = np.flatnonzero(l2 == 0)
    columns = A.take(free).dense()
    unit = ratio(1, np.linalg.norm(columns, axis=0))

    def solve(wanted: np.ndarray, rows: Array) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients for these targets, and the residuals' distance from the dual estimates."""
        amounts = wanted @ vectors * inverses[rows]
        coef = A.correlate((amounts * (spectrum.of_loss > 0)) @ vectors.T) * ratio(1, l2)
        error = wanted - A.combine(coef) - (alphas[rows] * amounts) @ vectors.T
        if len(free):
            coef[:, free] = unit * np.linalg.lstsq(columns * unit, error.T)[0].T
            error -= coef[:, free] @ columns.T
        return coef, error

    coef, error = solve(targets, slice(None))
    allowed = HARMLESS_CONDITION * epsilon(error) * np.linalg.norm(targets, axis=1)
    for _ in range(MOST_CORRECTIONS):
        if not len(rows := np.flatnonzero(np.linalg.norm(error, axis=1) > allowed)):
            break
        step, error[rows] = solve(error[rows], rows)
        coef[rows] += step
    errors = np.linalg.norm(error, axis=1).reshape(shape)
    return coef.reshape(*shape, -1), errors**2 / 2, errors <= allowed.reshape(shape)
