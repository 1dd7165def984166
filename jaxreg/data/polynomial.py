"""Polynomial terms, and the change between plain and centred powers."""

import functools
import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, field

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
        xp = namespace(X)
        levels = [X.T if xp is not np else np.ascontiguousarray(X.T)]
        for parents, factors in _recipes(X.shape[1], self.degree):
            levels.append(levels[-1][parents] * levels[0][factors])
        return xp.concatenate(levels).T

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
def _recipes(n_columns: int, degree: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each degree from 2: the term of the degree below, and the column, that make each term."""
    recipes = []
    factors = np.arange(n_columns)
    for _ in range(degree - 1):
        parents = np.repeat(np.arange(len(factors)), n_columns - factors)
        factors = np.concatenate([np.arange(last, n_columns) for last in factors])
        recipes.append((parents, factors))
    return recipes


def _substitution(offset: np.ndarray, slope: np.ndarray, degree: int) -> np.ndarray:
    """Column k holds the k-th monomial of (offset + slope·x), multiplied out in monomials of x."""
    monomials = [
        monomial
        for size in range(degree + 1)
        for monomial in itertools.combinations_with_replacement(range(len(offset)), size)
    ]
    position = {monomial: index for index, monomial in enumerate(monomials)}
    expanded: dict[tuple[int, ...], dict[tuple[int, ...], float]] = {(): {(): 1.0}}
    matrix = np.eye(len(monomials))
    for monomial in monomials[1:]:
        column = monomial[-1]
        terms = expanded[monomial] = defaultdict(float)
        for term, value in expanded[monomial[:-1]].items():
            terms[term] += value * offset[column]
            terms[*term, column] += value * slope[column]
        matrix[[position[term] for term in terms], position[monomial]] = list(terms.values())
    return matrix
