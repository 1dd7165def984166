"""A data set as the solvers read it: in float64 blocks, expanded one at a time, never whole."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg._arrays import Array, as_floats, tracing
from jaxreg._checks import check_finite, check_matrix, check_targets, check_weights
from jaxreg.data.moments import Moments
from jaxreg.data.polynomial import Expansion, check_degree
from jaxreg.data.threads import map_reduce

Result = TypeVar("Result")

# In numbers: from what fits a core's cache, to where a block's bookkeeping stops showing.
SMALLEST_BLOCK, ROOMY_BLOCK = 2**17, 2**20
DEVICE_BLOCK = 2**26
# A thread holds a few copies of its block, and all of them together stay under a quarter of X.
BLOCKS_A_THREAD = 16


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
        X = check_matrix(X)
        Y, weights = check_targets(y, len(X)), check_weights(sample_weight, len(X))
        expansion = check_degree(degree, X.shape[1])
        if tracing():
            dtype = jnp.result_type(X := as_floats(X), Y)
            weights = None if weights is None else weights.astype(dtype)
            return cls(X.astype(dtype), Y.astype(dtype), weights, expansion)
        if not isinstance(X, jax.Array) or _platform(X) == "cpu":
            X = np.asarray(X)
        weights = None if weights is None else np.asarray(weights, float)
        return cls(X, np.asarray(Y, float), weights, expansion)

    @property
    def n_rows(self) -> int:
        return len(self.X if self.rows is None else self.rows)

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
        with np.errstate(all="ignore"):
            check = self.map_blocks(_finite_sums, np.logical_and, "checking")
        if not check:
            self.marginals()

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
        rows = (range(len(self.X)) if self.rows is None else self.rows)[start:stop]
        return slice(rows.start, rows.stop) if isinstance(rows, range) else rows

    def target_rows(self) -> tuple[Array, Array | None]:
        """The first target, and weights that average 1."""
        weights = None if self.weights is None else self.weights[self.index()]
        return self.Y[self.index(), 0], None if weights is None else weights / weights.mean()

    def block(self, start: int = 0, stop: int | None = None) -> Block:
        """Expanded rows: in NumPy and float64, or under a transform as they are."""
        X, Y, weights = self._raw_block(start, stop)
        if self.expansion.degree > 1:
            X = self.expansion(X if tracing() else np.asarray(X, float))
        if self.features is not None:
            X = X.take(self.features, axis=1) if _by_rows(X) else X[:, self.features]
        return Block(X if tracing() else np.asarray(X, float), Y, weights)

    def map_blocks(
        self,
        work: Callable[[Block], Result],
        combine: Callable[[Result, Result], Result],
        description: str,
        least_rows: int = 1,
    ) -> Result:
        """Run `work` on every block in parallel, and combine the results in order."""
        columns = self.X.shape[1]
        size = self.n_rows * columns * self.X.itemsize // 8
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
        return Block(self.X[index], self.Y[index], weights)

    def _summarise(self, *, matrix: bool) -> Moments:
        if tracing():
            return Moments.of(*self.block(), matrix=matrix)
        with np.errstate(all="ignore"):
            if self.on_accelerator and self.features is None:
                moments = self._summarise_on_device(matrix=matrix)
            else:
                moments = self.map_blocks(
                    lambda block: Moments.of(*block, matrix=matrix),
                    Moments.merge,
                    "reading rows",
                    least_rows=4 * self.n_features if matrix else 32,
                )
            if np.isfinite(moments.variance.sum() + moments.yy.sum()):
                return moments
        check_finite("X", self.X)
        raise ValueError("X or y is too large: its squares overflow float64. Rescale it")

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


def _by_rows(X: Array) -> bool:
    """Whether `take` is the fast way to pick columns. It copies any other layout whole."""
    return isinstance(X, np.ndarray) and X.flags.c_contiguous


def _finite_sums(block: Block) -> bool:
    return bool(np.isfinite(block.X @ np.ones(block.X.shape[1])).all())


def _platform(X: Array) -> str:
    return next(iter(X.devices())).platform if isinstance(X, jax.Array) else jax.default_backend()
