"""The standard errors of least squares, found without squaring the design's condition number."""

import operator
from typing import NamedTuple

import numpy as np
import scipy.linalg

from jaxreg.data.dataset import Block
from jaxreg.solvers.exact.direct import Factorised, factorise
from jaxreg.solvers.problem import Problem

NEGLIGIBLE = 1e-7
"""A share this small, of a column in another or of a row in an estimate, is only rounding."""


class Uncertainty(NamedTuple):
    """Of one target. Errors have the intercept's first, and are NaN where there is none."""

    classical: np.ndarray
    hc3: np.ndarray
    mean_square: float
    """Of the residuals, weighted."""
    degrees_of_freedom: int
    condition_number: float


def uncertainty(problem: Problem) -> Uncertainty:
    """For tall data and no penalty. Weights are precisions, and rows of weight 0 do not count."""
    found = factorise(problem)
    data, means = found.problem.data, found.problem.marginals()
    basis = found.factor.back_substitute(np.eye(data.n_features))[:, found.factor.independent]
    if problem.fit_intercept:
        basis = scipy.linalg.block_diag(1, basis)
    else:
        basis = np.vstack([np.zeros(basis.shape[1]), basis])

    def whitened(block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Rows whose columns are orthonormal over the whole data, and their targets."""
        X, Y = found.problem.centred(block)
        weights = np.ones(len(X)) if block.weights is None else block.weights
        return np.sqrt(weights / means.weight)[:, None] * basis[0] + X @ basis[1:], Y[:, 0]

    def products(block: Block) -> np.ndarray:
        rows, y = whitened(block)
        return rows.T @ np.column_stack([rows, y])

    # The factor leaves the columns only nearly orthonormal. Factorising those again finishes it.
    totals = data.map_blocks(products, operator.add, "whitening")
    correction = np.linalg.inv(np.linalg.cholesky(totals[:, :-1])).T
    basis, solution = basis @ correction, totals[:, -1] @ correction
    to_plain, from_plain = _changes_of_basis(found)
    estimates = to_plain @ basis
    sensitivity = np.linalg.norm(estimates, axis=1)

    def residual_sums(block: Block) -> np.ndarray:
        rows, y = whitened(block)
        residual, rest = y - rows @ solution, 1 - np.einsum("ij,ij->i", rows, rows)
        influence, is_alone = rows @ estimates.T, rest < NEGLIGIBLE**1.5
        left_out = (residual / np.where(is_alone, np.inf, rest)) ** 2 @ influence**2
        # A row that alone fixes an estimate has no residual to tell its variance.
        left_out[(np.abs(influence[is_alone]) > NEGLIGIBLE * sensitivity).any(axis=0)] = np.nan
        return np.append(left_out, residual @ residual)

    sums = data.map_blocks(residual_sums, operator.add, "residuals")
    n_rows = data.n_rows if data.weights is None else np.count_nonzero(data.weights)
    freedom = int(n_rows - basis.shape[1])
    classical = sensitivity * np.sqrt(sums[-1] / freedom if freedom > 0 else np.nan)
    hc3, condition = np.sqrt(sums[:-1]), np.inf
    if found.factor.independent.all():
        design = scipy.linalg.block_diag(problem.fit_intercept, found.factor.root) @ from_plain
        condition = float(np.linalg.norm(design, 2) * np.linalg.norm(estimates, 2))
    else:
        is_open = _undetermined(found, to_plain)
        classical[is_open] = hc3[is_open] = np.nan
    return Uncertainty(classical, hc3, float(sums[-1]), freedom, condition)


def _changes_of_basis(found: Factorised) -> tuple[np.ndarray, np.ndarray]:
    """From (intercept, *coef) for the centred columns to the user's own, and back."""
    mean, expansion = found.problem.marginals().x_mean, found.problem.data.expansion
    to_plain, from_plain = np.eye(len(mean) + 1), np.eye(len(mean) + 1)
    to_plain[0, 1:], from_plain[0, 1:] = -mean, mean
    if expansion.origin is None:
        return to_plain, from_plain
    return expansion.to_plain() @ to_plain, from_plain @ expansion.from_plain()


def _undetermined(found: Factorised, to_plain: np.ndarray) -> np.ndarray:
    """The estimates that can change while the fitted values do not."""
    factor, spread = found.factor, np.sqrt(found.problem.marginals().variance)
    dependent = factor.order[~factor.independent]
    basis = factor.back_substitute(np.eye(len(spread)))
    moves = -basis @ ((factor.root @ basis).T @ factor.root[:, dependent])
    moves[np.abs(moves) * spread[:, None] <= NEGLIGIBLE * spread[dependent]] = 0
    moves[dependent, np.arange(len(dependent))] = 1
    sizes = np.vstack([spread @ np.abs(moves), np.abs(moves)])
    return (np.abs(to_plain[:, 1:] @ moves) > NEGLIGIBLE * np.abs(to_plain) @ sizes).any(axis=1)
