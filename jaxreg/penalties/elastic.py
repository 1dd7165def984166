"""The L1 and L2 penalties, and the methods that every penalty has."""

from dataclasses import dataclass

import jax

from jaxreg._arrays import Array, as_floats, namespace
from jaxreg._checks import check_range


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Penalty:
    """Σ l1ⱼ·|wⱼ| + ½ Σ l2ⱼ·wⱼ². A term that is `None` is absent, and costs nothing."""

    l1: Array | None = None
    l2: Array | None = None

    def __call__(self, coef: Array) -> Array:
        coef = as_floats(coef)
        return self.smooth(coef) + self.nonsmooth(coef)

    def smooth(self, coef: Array) -> Array:
        """The part that descent differentiates."""
        return 0.0 if self.l2 is None else 0.5 * (self.l2 * coef**2).sum()

    def nonsmooth(self, coef: Array) -> Array:
        """The part that `prox` applies."""
        if self.l1 is None:
            return 0.0
        # JAX differentiates abs to 1 at zero. This form gives 0, the subgradient that stays put.
        return (self.l1 * coef * namespace(coef).sign(coef)).sum()

    def prox(self, coef: Array, step: Array) -> Array:
        """The v that minimises `nonsmooth(v) + ‖v − coef‖² / (2·step)`: a soft threshold."""
        return coef if self.l1 is None else soft_threshold(coef, step * self.l1)

    def steps(self, wanted: Array) -> Array:
        """The longest steps that `prox` accepts, given the longest wanted for each feature."""
        return wanted

    def scaled(self, factor: Array) -> "Penalty":
        """This penalty times a number, or times one number a feature."""
        return Penalty(*(None if term is None else term * factor for term in (self.l1, self.l2)))

    def standardised(self, spread: Array) -> "Penalty":
        """This penalty applied to `spread * coef`."""
        return Penalty(self.scaled(spread).l1, self.scaled(spread**2).l2)

    def weights(self, n_features: int) -> tuple[Array, Array]:
        """The L1 and the L2 weight of every feature."""
        zeros = namespace(self.l1, self.l2).zeros(n_features)
        return (
            zeros if self.l1 is None else zeros + self.l1,
            zeros if self.l2 is None else zeros + self.l2,
        )


def l1(alpha: Array) -> Penalty:
    """alpha·‖w‖₁, the lasso."""
    return Penalty(l1=check_range("alpha", alpha, ndim=1))


def l2(alpha: Array) -> Penalty:
    """½·alpha·‖w‖², ridge."""
    return Penalty(l2=check_range("alpha", alpha, ndim=1))


def elastic_net(alpha: Array, l1_ratio: Array = 0.5) -> Penalty:
    """alpha·(l1_ratio·‖w‖₁ + ½(1 − l1_ratio)·‖w‖²)."""
    alpha = check_range("alpha", alpha, ndim=1)
    l1_ratio = check_range("l1_ratio", l1_ratio, most=1)
    return Penalty(alpha * l1_ratio, alpha * (1 - l1_ratio))


def soft_threshold(values: Array, threshold: Array) -> Array:
    """Move each value towards zero by `threshold`, and stop at zero."""
    xp = namespace(values, threshold)
    return values - xp.minimum(xp.maximum(values, -threshold), threshold)
