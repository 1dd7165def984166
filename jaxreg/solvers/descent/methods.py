"""The descents: one step function, with different batches and estimates of the gradient."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal

import numpy as np

from jaxreg._arrays import Array
from jaxreg._checks import check_choice, check_count, check_flag, is_traced
from jaxreg.losses import constant_curvature
from jaxreg.solvers.descent.base import Descent
from jaxreg.solvers.descent.variance import AnchoredSlopes, RememberedSlopes, Slopes
from jaxreg.solvers.problem import DEFAULT_TOL, Problem

__all__ = ["BGD", "MBGD", "SAGA", "SGD", "SVRG", "Descent"]


@dataclass(frozen=True)
class BGD(Descent):
    """Batch gradient descent: each step uses all rows. See `Descent` for the shared options.

    For a squared loss on tall data it steps on the moments, with the same iterates, where that
    is cheaper. `moments=False` keeps every step on the rows, and `True` insists on the moments.
    """

    moments: bool | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("moments", self.moments, ["auto", True, False])

    def uses_moments(self, problem: Problem) -> bool:
        if self.moments == "auto":
            return super().uses_moments(problem)
        if self.moments and (not constant_curvature(problem.loss) or callable(self.gradient)):
            raise ValueError("moments=True needs a squared loss and a built-in gradient")
        return bool(self.moments)


@dataclass(frozen=True)
class _Stochastic(Descent):
    traced: ClassVar[tuple[str, ...]] = (*Descent.traced, "seed")

    max_iter: int = 10_000
    tol: float | None = 1e-4
    _: KW_ONLY
    seed: int = 0
    shuffle: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not is_traced(self.seed):
            check_count("seed", np.asarray(self.seed)[()], least=0)
        check_flag("shuffle", self.shuffle)

    def order_seed(self) -> Array | None:
        if not self.shuffle:
            return None
        return self.seed if is_traced(self.seed) else np.uint32(int(self.seed) % 2**32)


@dataclass(frozen=True)
class SGD(_Stochastic):
    """Stochastic gradient descent: one row a step. See `Descent` for the shared options.

    Each pass visits every row once, in a new order drawn from `seed` unless `shuffle` is off.
    """

    def rows_a_step(self, n_rows: int) -> int:
        return 1


@dataclass(frozen=True, kw_only=True)
class MBGD(_Stochastic):
    """Mini-batch gradient descent: as `SGD`, with `batch_size` rows a step and a short last one."""

    batch_size: int = 256

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("batch_size", self.batch_size)

    def rows_a_step(self, n_rows: int) -> int:
        return min(int(self.batch_size), n_rows)


@dataclass(frozen=True)
class _VarianceReduced(MBGD):
    tol: float | None = DEFAULT_TOL
    _: KW_ONLY
    batch_size: int = 1


@dataclass(frozen=True)
class SVRG(_VarianceReduced):
    """Stochastic variance-reduced gradient: converges linearly at a fixed rate.

    Each pass starts from the gradient over all rows, and each step adds how much its batch's
    gradient has changed since then. The options are those of `MBGD`, with one row a step.
    """

    slopes: ClassVar[Slopes] = AnchoredSlopes()


@dataclass(frozen=True)
class SAGA(_VarianceReduced):
    """SAGA: converges linearly at a fixed rate, by remembering one number for each row.

    The options are those of `MBGD`, with one row a step and a built-in gradient.
    """

    slopes: ClassVar[Slopes] = RememberedSlopes()

    def __post_init__(self) -> None:
        super().__post_init__()
        if callable(self.gradient):
            raise ValueError("gradient must be built in for SAGA, which needs each row's; use SVRG")
