"""A data set as the solvers read it: in float64 blocks, expanded one at a time, never whole."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, TypeVar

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
from jaxreg.data import device_pass, placement
from jaxreg.data.blocks import DEVICE_BLOCK, ROOMY_BLOCK, SMALLEST_BLOCK, AllBut, Block, Kernel
from jaxreg.data.columns import SAMPLED_ROWS, Columns, shift_of, spaced_by_weight
from jaxreg.data.moments import Moments
from jaxreg.data.polynomial import Expansion, check_degree
from jaxreg.data.summarise import has_finite_sums, summarise
from jaxreg.data.threads import blas_for, map_reduce

Result = TypeVar("Result")

# A thread holds a few copies of its block, and all of them together stay under a quarter of X.
BLOCKS_A_THREAD = 16
FEW_FEATURES, FEW_SPARSE_FEATURES = 256, 2048
WORTH_SENDING = 2**22
"""Fewer numbers than this take the host less time than a first compilation takes a device."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """The caller's X, a column of Y for each target, and what has been learned of them.

    X and Y lie together, on the host or on devices. Outside a transform, `weights` is NumPy.
    """

    X: Array
    Y: Array
    weights: Array | None = None
    expansion: Expansion = field(default_factory=Expansion)
    rows: range | AllBut | np.ndarray | None = None
    """The rows in use, if not all."""
    features: np.ndarray | None = None
    """The features in use, counted after expansion, if not all."""
    known: dict[str, Moments] = field(default_factory=dict)
    n_rows: int = field(init=False)
    n_features: int = field(init=False)
    n_targets: int = field(init=False)

    def __post_init__(self) -> None:
        (n_rows, n_columns), features = self.X.shape, self.features
        vars(self).update(
            n_rows=n_rows if self.rows is None else len(self.rows),
            n_features=self.expansion.n_terms(n_columns) if features is None else len(features),
            n_targets=self.Y.shape[1],
        )

    @classmethod
    def checked(cls, X: Any, y: Any, sample_weight: Any = None, degree: int = 1) -> "Dataset":
        """Check the user's arrays. X's values are checked by the first pass that reads them."""
        is_traced = tracing()
        X = check_matrix(X, sparse=not is_traced)
        if not is_traced:
            X, y, sample_weight = map(placement.by_rows, (X, y, sample_weight))
        Y, weights = check_targets(y, X.shape[0]), check_weights(sample_weight, X.shape[0])
        expansion = check_degree(degree, X.shape[1])
        if is_traced:
            check_finite("X", X)
            dtype = jnp.result_type(X := as_floats(X), Y)
            weights = None if weights is None else weights.astype(dtype)
            return cls(X.astype(dtype), Y.astype(dtype), weights, expansion)
        weights = None if weights is None else np.asarray(weights, float)
        Y = (
            placement.beside(Y.astype(float), X)
            if isinstance(X, jax.Array)
            else np.asarray(Y, float)
        )
        return cls(X, Y, weights, expansion)

    @property
    def is_tall(self) -> bool:
        return self.n_rows >= self.n_features

    @property
    def size(self) -> int:
        return self.n_rows * self.n_features

    @property
    def product_work(self) -> int:
        """About the operations in a dense Gram matrix or factor, taken the shorter way."""
        return self.size * min(self.n_rows, self.n_features)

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
    def is_placed(self) -> bool:
        """Whether the rows lie on devices, where kernels read them."""
        return type(self.X) is not np.ndarray and isinstance(self.X, jax.Array) and not tracing()

    @property
    def on_accelerator(self) -> bool:
        """Whether compiled code would read the rows somewhere other than in the host's memory."""
        device = next(iter(self.X.devices())) if self.is_placed else placement.default_device()
        return not placement.is_host(device)

    @property
    def total_weight(self) -> Array:
        if self.weights is None:
            return self.n_rows
        return self.moments().weight if self.has_moments else self.weights[self.index()].sum()

    def blas_threads(self) -> AbstractContextManager[Any]:
        """BLAS as a fit wants it. Passes over tall data bring threads of their own."""
        side = min(self.n_rows, self.n_features)
        # It shares out even a dot product, from 10,000 numbers.
        operations = max(self.product_work, 14 * max(self.n_rows, self.n_features))
        return blas_for(side**2 if self.is_tall or self.is_sparse else self.size, operations)

    def moments(self) -> Moments:
        if not self.has_moments:
            check_memory(f"the products of {self.n_features:,} features", 6 * self.n_features**2)
            self.known["matrix"] = summarise(self, matrix=True)
        return self.known["matrix"]

    def marginals(self) -> Moments:
        """Moments whose `xx` may be just the variances, which are far cheaper to find."""
        if not self.known:
            self.known["variances"] = summarise(self, matrix=False)
        return self.known.get("matrix") or self.known["variances"]

    @functools.cached_property
    def copies(self) -> dict[bool, tuple[Columns, Columns]]:
        """The features and the targets, centred or not, once a solver has needed them whole."""
        return {}

    def check_values(self) -> None:
        """Refuse NaN and infinity in X, unless a pass for the moments has already done so."""
        if self.known or tracing():
            return
        if is_sparse(self.X):
            check_finite("X", self.X)
        elif not has_finite_sums(self):
            self.marginals()

    def refuse_values(self) -> NoReturn:
        """Say why a sum over X was not finite."""
        check_finite("X", self.X)
        raise ValueError("X or y is too large: its squares overflow float64. Rescale it")

    @functools.cached_property
    def typical_rows(self) -> slice | np.ndarray:
        """A few of the rows in use, evenly spaced by weight."""
        if self.weights is None:
            return slice(None, None, max(8, self.n_rows // SAMPLED_ROWS))
        return spaced_by_weight(self.weights[self.index()])[:: 1 if self.n_rows > 256 else 4]

    def sample(self) -> Block:
        """The typical rows."""
        is_plain = isinstance(self.X, np.ndarray) and self.expansion.degree == 1
        if is_plain and self.features is None and isinstance(self.rows, range | None):
            index, chosen = self.index(), self.typical_rows
            return Block(np.asarray(self.X[index][chosen], float), self.Y[index][chosen], None)
        rows = range(self.n_rows) if self.rows is None else self.rows
        if isinstance(chosen := self.typical_rows, slice):
            return self.subset(np.asarray(rows[chosen])).block()
        return self.subset(rows.start + chosen if isinstance(rows, range) else rows[chosen]).block()

    @functools.cached_property
    def root_shares(self) -> np.ndarray:
        """The root of each row's share of the total weight."""
        if self.weights is None:
            return np.full(self.n_rows, self.n_rows**-0.5)
        return np.sqrt(ratio(self.weights[self.index()], self.total_weight))

    def target_columns(self, *, centre: bool) -> Columns:
        Y, root = np.asarray(self.Y)[self.index()], self.root_shares
        shift = shift_of(Y[self.typical_rows]) if centre else None
        return Columns.of_shifted(
            (Y - (0 if shift is None else shift)) * root[:, None], root, shift
        )

    def as_rows(self) -> "Dataset":
        """For code that reads X itself. A summary gives the rows that stand in for it."""
        return self

    def flattened(self) -> "Dataset":
        """The same data, converted once if it is small, since it will be read often."""
        is_small_part = self.rows is not None and self.size <= WORTH_SENDING
        stays = (self.is_flat and not is_small_part) or self.is_sparse or self.is_placed
        if stays or self.size > (WORTH_SENDING if self.is_tall else DEVICE_BLOCK):
            return self
        return Dataset(*self.block(), known=self.known)

    def targets(self, chosen: slice) -> "Dataset":
        known = {kind: moments.targets(chosen) for kind, moments in self.known.items()}
        return replace(self, Y=self.Y[:, chosen], known=known)

    def subset(
        self, rows: range | AllBut | np.ndarray, moments: Moments | None = None
    ) -> "Dataset":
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
        Y = np.asarray(self.Y) if self.is_placed and self.rows is not None else self.Y
        return Y[self.index(), 0], None if weights is None else weights / weights.mean()

    def block(self, start: int = 0, stop: int | None = None) -> Block:
        """Expanded rows: in NumPy and float64, or under a transform as they are."""
        if stop is None and not tracing():
            check_memory(f"{self.n_rows:,} rows of {self.n_features:,} features", 3 * self.size)
        if self.is_placed:
            return self._copied_block(start, stop)
        if self.features is not None and self.expansion.degree == 1:
            return self._block_of_features(self.index(start, stop), self.features)
        X, Y, weights = self.raw_block(start, stop)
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
        """Run `work` on every block in parallel, and combine the results in order.

        A `Kernel` goes to where the rows lie. Any other function is given NumPy blocks.
        """
        if is_sparse(self.X) and self.X.format != "csr":
            by_rows = replace(self, X=self.X.tocsr())
            return by_rows.map_blocks(work, combine, description, least_rows)
        if isinstance(work, Kernel) and self.runs_on_devices:
            return device_pass.map_blocks(self, work, combine, description, least_rows)
        if self.size <= SMALLEST_BLOCK and self.features is None:
            with np.errstate(all="ignore"):
                return work(self.block(0, self.n_rows))
        columns = self.X.shape[1]
        size = self.n_rows * columns * self.X.dtype.itemsize // 8
        if self.is_flat and self.X.strides[0] < self.X.strides[1]:
            least_rows = max(least_rows, 2048)  # Short pieces of columns are slow to read.
        largest = max(ROOMY_BLOCK, least_rows * self.n_features)
        numbers = max(SMALLEST_BLOCK, min(largest, size // (2 * BLOCKS_A_THREAD)))
        width = self.n_features if self.expansion.degree == 1 else self.expansion.n_terms(columns)
        # A block may be as large as a Gram matrix or two. An even count keeps two cores busy.
        longest = max(
            numbers // width,
            min(least_rows, max(256, self.n_features, min(2 * self.n_features, 2048))),
        )
        step = -(-self.n_rows // (2 * -(-self.n_rows // (2 * longest))))
        step = self.n_rows if self.n_rows <= numbers // width else step

        def run(start: int) -> Result:
            with np.errstate(all="ignore"):  # What overflows is found in the totals.
                return work(self.block(start, start + step))

        threads = max(2, size // (numbers * BLOCKS_A_THREAD))
        return map_reduce(run, combine, range(0, self.n_rows, step), description, threads)

    def map_rows(self, kernel: Kernel, description: str) -> np.ndarray:
        """What the kernel returns for each row, in the rows' order."""
        if self.runs_on_devices:
            return device_pass.map_rows(self, kernel, description)
        parts = self.map_blocks(lambda block: [kernel(block)], list.__add__, description)
        return np.concatenate(parts)

    def raw_block(self, start: int, stop: int | None) -> Block:
        """Dense rows, not yet expanded, in their own precision."""
        index = self.index(start, stop)
        weights = None if self.weights is None else self.weights[index]
        X = self.X[index]
        return Block(X.toarray() if is_sparse(X) else X, self.Y[index], weights)

    @property
    def runs_on_devices(self) -> bool:
        return self.is_placed or (
            self.size >= WORTH_SENDING and not is_sparse(self.X) and self.on_accelerator
        )

    def _copied_block(self, start: int, stop: int | None) -> Block:
        index = self.index(start, stop)
        rows = range(index.start, index.stop) if isinstance(index, slice) else index
        weights = None if self.weights is None else self.weights[index]
        X = device_pass.copy_of_features(self.subset(rows))
        return Block(X, np.asarray(self.Y)[index], weights)

    def _block_of_features(self, rows: slice | np.ndarray, features: np.ndarray) -> Block:
        if is_sparse(self.X):
            X = self.X[:, features].toarray()[rows]
        elif not isinstance(rows, slice):
            X = self.X[np.ix_(rows, features)]
        elif isinstance(self.X, np.ndarray) and self.X.flags.c_contiguous:
            X = self.X[rows].take(features, axis=1)  # Faster, but it would copy any other layout.
        else:
            X = self.X[rows, features]
        weights = None if self.weights is None else self.weights[rows]
        return Block(np.asarray(X, float), self.Y[rows], weights)
