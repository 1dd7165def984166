"""A data set as the solvers read it: in float64 blocks, expanded one at a time, never whole."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg._arrays import Array, as_floats, ratio, tracing
from jaxreg._checks import (
    check_finite,
    check_matrix,
    check_memory,
    check_targets,
    check_weights,
    is_sparse,
)
from jaxreg.data.columns import Columns, shift_of, typical_rows
from jaxreg.data.moments import Moments
from jaxreg.data.polynomial import Expansion, check_degree
from jaxreg.data.threads import map_reduce

Result = TypeVar("Result")

# In numbers: from what fits a core's cache, to where a block's bookkeeping stops showing.
SMALLEST_BLOCK, ROOMY_BLOCK = 2**17, 2**20
DEVICE_BLOCK = 2**26
# A thread holds a few copies of its block, and all of them together stay under a quarter of X.
BLOCKS_A_THREAD = 16
FEW_FEATURES, FEW_SPARSE_FEATURES = 256, 2048


class Block(NamedTuple):
    X: Array
    Y: Array
    weights: Array | None


@dataclass(frozen=True, eq=False)
class Dataset:
    """The caller's X, a column of Y for each target, and what has been learned of them."""

    X: Array
    Y: Array
    weights: Array | None = None
    expansion: Expansion = field(default_factory=Expansion)
    rows: range | np.ndarray | None = None
    """The rows in use, if not all."""
    features: np.ndarray | None = None
    """The features in use, counted after expansion, if not all."""
    known: dict[str, Moments] = field(default_factory=dict)

    @classmethod
    def checked(cls, X: Any, y: Any, sample_weight: Any = None, degree: int = 1) -> "Dataset":
        """Check the user's arrays. X's values are checked by the first pass that reads them."""
        X = check_matrix(X, sparse=not tracing())
        Y, weights = check_targets(y, X.shape[0]), check_weights(sample_weight, X.shape[0])
        expansion = check_degree(degree, X.shape[1])
        if tracing():
            check_finite("X", X)
            dtype = jnp.result_type(X := as_floats(X), Y)
            weights = None if weights is None else weights.astype(dtype)
            return cls(X.astype(dtype), Y.astype(dtype), weights, expansion)
        if isinstance(X, jax.Array) and _platform(X) == "cpu":
            X = np.asarray(X)
        weights = None if weights is None else np.asarray(weights, float)
        return cls(X, np.asarray(Y, float), weights, expansion)

    @property
    def n_rows(self) -> int:
        return int(self.X.shape[0]) if self.rows is None else len(self.rows)

    @functools.cached_property
    def n_features(self) -> int:
        if self.features is not None:
            return len(self.features)
        return self.expansion.n_terms(self.X.shape[1])

    @property
    def n_targets(self) -> int:
        return int(self.Y.shape[1])

    @property
    def is_tall(self) -> bool:
        return self.n_rows >= self.n_features

    @property
    def size(self) -> int:
        return self.n_rows * self.n_features

    @property
    def is_sparse(self) -> bool:
        """Whether the features are sparse. Polynomial terms are made in dense blocks."""
        return is_sparse(self.X) and self.expansion.degree == 1

    @property
    def is_flat(self) -> bool:
        """Whether X is the features as BLAS reads them."""
        return (
            self.expansion.degree == 1
            and isinstance(self.X, np.ndarray)
            and self.X.dtype == np.float64
            and self.X.itemsize in self.X.strides
        )

    @property
    def has_few_features(self) -> bool:
        return self.n_features <= FEW_FEATURES

    @property
    def suits_moments(self) -> bool:
        """Whether a features × features matrix is a summary, and not larger than the data."""
        most = FEW_SPARSE_FEATURES if self.is_sparse else self.n_rows
        return self.has_few_features or self.n_features <= min(most, self.n_rows)

    @property
    def has_moments(self) -> bool:
        return "matrix" in self.known

    @property
    def on_accelerator(self) -> bool:
        return _platform(self.X) != "cpu"

    @property
    def total_weight(self) -> Array:
        return self.n_rows if self.weights is None else self.weights[self.index()].sum()

    def moments(self) -> Moments:
        if not self.has_moments:
            check_memory(f"the products of {self.n_features:,} features", 6 * self.n_features**2)
            self.known["matrix"] = self._summarise(matrix=True)
        return self.known["matrix"]

    def marginals(self) -> Moments:
        """Moments whose `xx` may be just the variances, which are far cheaper to find."""
        if not self.known:
            self.known["variances"] = self._summarise(matrix=False)
        return self.known.get("matrix") or self.known["variances"]

    def check_values(self) -> None:
        """Refuse NaN and infinity in X, unless a pass for the moments has already done so."""
        if self.known or tracing():
            return
        if is_sparse(self.X):
            check_finite("X", self.X)
            return
        with np.errstate(all="ignore"):
            check = self.map_blocks(_finite_sums, np.logical_and, "checking")
        if not check:
            self.marginals()

    def refuse_values(self) -> NoReturn:
        """Say why a sum over X was not finite."""
        check_finite("X", self.X)
        raise ValueError("X or y is too large: its squares overflow float64. Rescale it")

    def root_shares(self) -> np.ndarray:
        """The root of each row's share of the total weight."""
        if self.weights is None:
            return np.broadcast_to(self.n_rows**-0.5, self.n_rows)
        return np.sqrt(ratio(self.weights[self.index()], self.total_weight))

    def target_columns(self, *, centre: bool) -> Columns:
        Y, root = self.Y[self.index()], self.root_shares()
        shift = shift_of(Y[typical_rows(root)]) if centre else None
        return Columns.of_shifted(
            (Y - (0 if shift is None else shift)) * root[:, None], root, shift
        )

    def flattened(self) -> "Dataset":
        """The same data, converted once if it is wide and small, since it will be read often."""
        if self.is_flat or self.is_sparse or self.is_tall or self.size > DEVICE_BLOCK:
            return self
        return Dataset(*self.block(), known=self.known)

    def targets(self, chosen: slice) -> "Dataset":
        known = {kind: moments.targets(chosen) for kind, moments in self.known.items()}
        return replace(self, Y=self.Y[:, chosen], known=known)

    def subset(self, rows: range | np.ndarray, moments: Moments | None = None) -> "Dataset":
        """Some rows of the caller's arrays, with their moments if those are known."""
        return replace(self, rows=rows, known={} if moments is None else {"matrix": moments})

    def with_features(self, features: np.ndarray) -> "Dataset":
        return replace(self, features=features, known={})

    def in_basis(self, expansion: Expansion) -> "Dataset":
        return replace(self, expansion=expansion, known={})

    def index(self, start: int = 0, stop: int | None = None) -> slice | np.ndarray:
        """Where the rows from `start` to `stop` lie in the caller's arrays."""
        rows = (range(self.X.shape[0]) if self.rows is None else self.rows)[start:stop]
        return slice(rows.start, rows.stop) if isinstance(rows, range) else rows

    def target_rows(self) -> tuple[Array, Array | None]:
        """The first target, and weights that average 1."""
        weights = None if self.weights is None else self.weights[self.index()]
        return self.Y[self.index(), 0], None if weights is None else weights / weights.mean()

    def block(self, start: int = 0, stop: int | None = None) -> Block:
        """Expanded rows: in NumPy and float64, or under a transform as they are."""
        if stop is None and not tracing():
            check_memory(f"{self.n_rows:,} rows of {self.n_features:,} features", 3 * self.size)
        if self.features is not None and self.expansion.degree == 1:
            return self._block_of_features(self.index(start, stop), self.features)
        X, Y, weights = self._raw_block(start, stop)
        if self.expansion.degree > 1:
            X = self.expansion(X if tracing() else np.asarray(X, float))
        if self.features is not None:
            X = X[:, self.features]
        return Block(X if tracing() else np.asarray(X, float), Y, weights)

    def map_blocks(
        self,
        work: Callable[[Block], Result],
        combine: Callable[[Result, Result], Result],
        description: str,
        least_rows: int = 1,
    ) -> Result:
        """Run `work` on every block in parallel, and combine the results in order."""
        if is_sparse(self.X) and self.X.format != "csr":
            return replace(self, X=self.X.tocsr()).map_blocks(
                work, combine, description, least_rows
            )
        columns = self.X.shape[1]
        size = self.n_rows * columns * self.X.dtype.itemsize // 8
        largest = max(ROOMY_BLOCK, least_rows * self.n_features)
        numbers = max(SMALLEST_BLOCK, min(largest, size // (2 * BLOCKS_A_THREAD)))
        width = self.n_features if self.expansion.degree == 1 else self.expansion.n_terms(columns)
        step = max(numbers // width, min(least_rows, 256))

        def run(start: int) -> Result:
            with np.errstate(all="ignore"):  # What overflows is found in the totals.
                return work(self.block(start, start + step))

        threads = max(2, size // (numbers * BLOCKS_A_THREAD))
        return map_reduce(run, combine, range(0, self.n_rows, step), description, threads)

    def _raw_block(self, start: int, stop: int | None) -> Block:
        index = self.index(start, stop)
        weights = None if self.weights is None else self.weights[index]
        X = self.X[index]
        return Block(X.toarray() if is_sparse(X) else X, self.Y[index], weights)

    def _block_of_features(self, rows: slice | np.ndarray, features: np.ndarray) -> Block:
        if not isinstance(rows, slice):
            X = self.X[np.ix_(rows, features)]
        elif isinstance(self.X, np.ndarray) and self.X.flags.c_contiguous:
            X = self.X[rows].take(features, axis=1)  # Faster, but it would copy any other layout.
        else:
            X = self.X[rows, features]
        weights = None if self.weights is None else self.weights[rows]
        return Block(np.asarray(X, float), self.Y[rows], weights)

    def _summarise(self, *, matrix: bool) -> Moments:
        if tracing():
            return Moments.of(*self.block(), matrix=matrix)
        with np.errstate(all="ignore"):
            if self.is_sparse and (self.X.nnz < self.size / 16 or not matrix):
                moments = self._summarise_sparse(matrix=matrix)
            elif self.on_accelerator and self.features is None and not is_sparse(self.X):
                moments = self._summarise_on_device(matrix=matrix)
            else:
                moments = self.map_blocks(
                    lambda block: Moments.of(*block, matrix=matrix),
                    Moments.merge,
                    "reading rows",
                    least_rows=4 * self.n_features if matrix else 32,
                )
            if not np.isfinite(moments.variance.sum() + moments.yy.sum()):
                self.refuse_values()
        return moments

    def _summarise_sparse(self, *, matrix: bool) -> Moments:
        X = self.X if self.rows is None else self.X[self.index()]
        columns = Columns.of_sparse(X, self.root_shares(), centre=True)
        targets = self.target_columns(centre=True)
        return Moments.of_columns(self.total_weight, columns, targets, matrix=matrix)

    def _summarise_on_device(self, *, matrix: bool) -> Moments:
        step = max(1, DEVICE_BLOCK // self.n_features)
        total = None
        for start in range(0, self.n_rows, step):
            total = _add_block(total, self._raw_block(start, start + step), self.expansion, matrix)
        return jax.device_get(total)


@functools.partial(jax.jit, static_argnames="matrix")
def _add_block(total: Moments | None, block: Block, expansion: Expansion, matrix: bool) -> Moments:
    moments = Moments.of(expansion(block.X.astype(float)), block.Y, block.weights, matrix=matrix)
    return moments if total is None else total.merge(moments)


def _finite_sums(block: Block) -> bool:
    return bool(np.isfinite(block.X @ np.ones(block.X.shape[1])).all())


def _platform(X: Array) -> str:
    return next(iter(X.devices())).platform if isinstance(X, jax.Array) else jax.default_backend()
