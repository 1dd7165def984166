"""Polynomial terms, and the change between plain and centred powers."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import jax
import numpy as np

from jaxreg._arrays import Array, as_floats, follows_inputs, namespace
from jaxreg._checks import check_count, check_finite, check_matrix

MAX_TERMS = 10_000_000


@follows_inputs
def polynomial_features(X: Array, degree: int) -> Array:
    """Every product of up to `degree` columns of X, in scikit-learn's order, with no constant.

    >>> polynomial_features([[2, 3]], degree=2)
    array([[2., 3., 4., 6., 9.]])
    """
    X = check_matrix(X)
    check_finite("X", X)
    with np.errstate(over="ignore", invalid="ignore"):
        terms = check_degree(degree, X.shape[1])(as_floats(X))
    if isinstance(terms, np.ndarray) and not np.isfinite(terms).all():
        raise ValueError(f"X is too large for degree={degree}: its powers overflow {terms.dtype}")
    return terms.copy() if terms is X else terms


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Expansion:
    """Turns columns x into the terms of a polynomial in x, or in (x − origin) / unit."""

    degree: int = field(default=1, metadata={"static": True})
    origin: np.ndarray | None = None
    unit: np.ndarray | None = None

    def __call__(self, X: Array) -> Array:
        if self.origin is not None and self.unit is not None:
            X = (X - self.origin[None]) / self.unit[None]
        if self.degree == 1:
            return X
        # Terms are built as rows, so that each product reads and writes contiguous memory.
        runs, xp = _runs(X.shape[1], self.degree), namespace(X)
        if xp is np:
            terms = np.empty((self.n_terms(X.shape[1]), len(X)), X.dtype)
            terms[: X.shape[1]] = X.T
            for column, lower, made in itertools.chain(*runs):
                np.multiply(terms[column], terms[lower], out=terms[made])
            return terms.T
        terms = X.T
        for level in runs:  # An operation for each run would be slow to compile.
            columns = np.concatenate([np.full(each.stop - each.start, j) for j, each, _ in level])
            lowers = np.r_[tuple(lower for _, lower, _ in level)]
            terms = xp.concatenate([terms, terms[columns] * terms[lowers]])
        return terms.T

    def evaluator(self, n_columns: int, coef: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """X ↦ `self(X) @ coef` by Horner's rule, which never makes the terms of the top degree."""
        if self.degree == 1:
            return lambda X: self(X) @ coef
        below = replace(self, degree=self.degree - 1)
        n_lower = below.n_terms(n_columns)
        of_columns = np.zeros((n_columns + 1, coef.shape[1], n_lower))
        of_columns[-1] = coef[:n_lower].T
        for column, run, made in _runs(n_columns, self.degree)[-1]:
            of_columns[column, :, run] = coef[made].T

        def evaluate(X: np.ndarray) -> np.ndarray:
            lower = below(X).T
            sums = (of_columns.reshape(-1, n_lower) @ lower).reshape(n_columns + 1, -1, len(X))
            return (sums[-1] + np.einsum("jkn,jn->kn", sums[:-1], lower[:n_columns])).T

        return evaluate

    def n_terms(self, n_columns: int) -> int:
        return math.comb(n_columns + self.degree, self.degree) - 1

    def centred(self, mean: np.ndarray, spread: np.ndarray) -> "Expansion":
        """A well-conditioned basis of the same polynomials, for columns of this mean and spread."""
        # Short binary numbers, so that shifting and scaling round as little as possible.
        unit = np.ldexp(1.0, np.frexp(spread)[1])
        origin = np.where(spread > 0, np.round(16 * mean / unit) * unit / 16, mean)
        return Expansion(self.degree, origin, unit)

    def to_plain(self) -> np.ndarray:
        """The matrix that turns (intercept, *coef) in this basis into those of plain powers."""
        assert self.origin is not None
        assert self.unit is not None
        return _substitution(-self.origin / self.unit, 1 / self.unit, self.degree)

    def from_plain(self) -> np.ndarray:
        """The inverse of `to_plain`."""
        assert self.origin is not None
        assert self.unit is not None
        return _substitution(self.origin, self.unit, self.degree)


def check_degree(degree: int, n_columns: int) -> Expansion:
    expansion = Expansion(check_count("degree", degree))
    if degree > 1 and (n_terms := expansion.n_terms(n_columns)) > MAX_TERMS:
        raise ValueError(
            f"degree={degree} on {n_columns} columns makes {n_terms:,} terms, "
            f"past the limit of {MAX_TERMS:,}: each row would need {8 * n_terms // 10**6:,} MB"
        )
    return expansion


@functools.lru_cache(maxsize=16)
def _runs(n_columns: int, degree: int) -> list[list[tuple[int, slice, slice]]]:
    """For each degree from 2: a column, the run of terms that it multiplies, and the run made."""
    runs, starts, end = [], list(range(n_columns)), n_columns
    for _ in range(degree - 1):
        lowers = [slice(start, end) for start in starts]
        *starts, end = itertools.accumulate((end - start for start in starts), initial=end)
        made = map(slice, starts, [*starts[1:], end])
        runs.append(list(zip(range(n_columns), lowers, made, strict=True)))
    return runs


def _substitution(offset: np.ndarray, slope: np.ndarray, degree: int) -> np.ndarray:
    """Column k holds the k-th monomial of (offset + slope·x), multiplied out in monomials of x."""
    size, runs = len(offset), _runs(len(offset), degree)
    matrix = np.zeros((math.comb(size + degree, degree),) * 2)
    matrix[0, : size + 1] = 1, *offset
    matrix[range(1, size + 1), range(1, size + 1)] = slope
    for power, level in enumerate(runs, 1):
        raised = _raised(size, power)
        for column, lower, made in level:
            known = matrix[: raised.shape[1], 1:][:, lower]
            block = matrix[:, 1:][:, made]
            block[: len(known)] = offset[column] * known
            block[raised[column]] += slope[column] * known
    return matrix


@functools.lru_cache(maxsize=16)
def _raised(n_columns: int, degree: int) -> np.ndarray:
    """The place of each column's product with each monomial up to `degree`, the constant first."""
    monomials = [
        monomial
        for size in range(degree + 2)
        for monomial in itertools.combinations_with_replacement(range(n_columns), size)
    ]
    place = {monomial: index for index, monomial in enumerate(monomials)}
    lower = [monomial for monomial in monomials if len(monomial) <= degree]
    return np.array(
        [[place[tuple(sorted((j, *each)))] for each in lower] for j in range(n_columns)]
    )
