"""Ridge at many alphas from one decomposition, in which each alpha only rescales components."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from jaxreg._arrays import Array, ratio
from jaxreg._checks import check_memory
from jaxreg.data.columns import Columns
from jaxreg.model import Params
from jaxreg.solvers.exact.direct import factorise
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.solution import Solution, Status, judge

SAFE_SPREAD = 1e7
"""Eigenvalues further apart than this are taken from an SVD, which does not square them."""


class Spectrum(NamedTuple):
    """Components that the loss and the penalty both keep apart."""

    vectors: np.ndarray
    """A column a component: over the features for tall data, and over the rows for wide."""
    of_loss: np.ndarray
    of_penalty: np.ndarray
    targets: np.ndarray
    """Each component's product with each target."""

    def inverses(self, alphas: np.ndarray) -> np.ndarray:
        """One over the curvature, as alphas × components."""
        return ratio(1, self.of_loss + alphas[:, None] * self.of_penalty)

    def amounts(self, alphas: np.ndarray) -> np.ndarray:
        """The solutions, as alphas × targets × components."""
        return self.inverses(alphas)[:, None] * self.targets.T


def tall_spectrum(problem: Problem, alphas: np.ndarray) -> tuple[Problem, Spectrum]:
    """The spectrum, and the problem in the basis that its vectors refer to."""
    middle = np.sqrt(alphas.min() * alphas.max())
    found = factorise(problem.scaled(middle))
    factor, size = found.factor, problem.data.n_features
    # In these coordinates the loss and the middle penalty add up to the identity.
    whitened = factor.back_substitute(np.eye(size))[:, factor.independent]
    root = 0 * whitened if found.ridge_root is None else found.ridge_root @ whitened
    shares, rotation = np.linalg.eigh(root.T @ root)
    shares, vectors = shares.clip(0, 1), whitened @ rotation
    targets = vectors.T @ found.problem.marginals().xy
    return found.problem, Spectrum(vectors, 1 - shares, shares / middle, targets)


def wide_spectrum(problem: Problem, alphas: np.ndarray) -> tuple[Columns, Columns, Spectrum]:
    """The features, the targets, and the spectrum of what no unpenalised feature can fit."""
    A, B = problem.columns()
    check_memory(f"the products of {len(A.root):,} rows", 6 * len(A.root) ** 2)
    l2 = problem.terms().l2
    free = np.column_stack([problem.fit_intercept * A.root, A.take(l2 == 0).dense()])
    scales = ratio(1, np.sqrt(l2))
    values, vectors = _eigh_across(A.kernel(scales), free)
    if len(values) and values[-1] > SAFE_SPREAD * (values[0] + alphas.min()):
        triangle: Array = np.zeros((0, len(values)))
        step = 8 * len(values)
        for start in range(0, len(l2), step):
            part = np.arange(start, min(start + step, len(l2)))
            rows = (A.take(part).correlate(vectors.T) * scales[part]).T
            triangle = np.linalg.qr(np.vstack([triangle, rows]), mode="r")
        rotation, roots, _ = np.linalg.svd(triangle.T)
        values, vectors = np.pad(roots**2, (0, len(values) - len(roots))), vectors @ rotation
    return A, B, Spectrum(vectors, values.clip(0), np.ones_like(values), vectors.T @ B.dense())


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
    """Solve with the L2 penalty scaled by each alpha, all of them positive."""
    solve = _tall_path if problem.data.is_tall else _wide_path
    coef, excess = solve(problem, alphas)
    gap = ratio(2 * excess, problem.marginals().yy)
    status, n_iter = judge(gap, tol, int(Status.STALLED)), np.ones(gap.shape, int)
    return Solution(Params(coef, problem.intercept(coef)), status, n_iter, gap, "spectral")


def _tall_path(problem: Problem, alphas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    in_basis, spectrum = tall_spectrum(problem, alphas)
    basis, moments = in_basis.data.expansion, in_basis.moments()
    coef = spectrum.amounts(alphas) @ spectrum.vectors.T
    to_plain = None if basis.origin is None else basis.to_plain()[1:, 1:]
    plain = coef if to_plain is None else coef @ to_plain.T
    held = alphas[:, None, None] * problem.terms().l2 * plain
    pull = moments.xy.T - coef @ moments.xx - (held if to_plain is None else held @ to_plain)
    drop = (pull @ spectrum.vectors) ** 2 * spectrum.inverses(alphas)[:, None]
    return plain, drop.sum(axis=-1) / 2


def _wide_path(problem: Problem, alphas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    A, B, spectrum = wide_spectrum(problem, alphas)
    l2, shape = problem.terms().l2, (len(alphas), len(B.mean), -1)
    dual = spectrum.amounts(alphas) @ spectrum.vectors.T
    coef = A.correlate(dual.reshape(-1, len(A.root))) * ratio(1, l2)
    residual = np.tile(B.dense().T, (len(alphas), 1)) - A.combine(coef)
    if (free := l2 == 0).any():
        columns = A.take(free).dense()
        unit = ratio(1, np.linalg.norm(columns, axis=0))
        coef[:, free] = unit * np.linalg.lstsq(columns * unit, residual.T)[0].T
        residual -= coef[:, free] @ columns.T
    # The duality gap is half the squared distance of the residual from its dual estimate.
    error = residual.reshape(shape) - alphas[:, None, None] * dual
    return coef.reshape(shape), (error**2).sum(axis=-1) / 2
