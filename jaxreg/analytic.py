"""The objective's derivatives, worked out by hand. Nothing here uses autodiff.

With residuals r = X·w + b − y and weights s that sum to 1, the chain rule gives

    ∂/∂w = Xᵀ(s·ℓ′(r)) + l1·sign(w) + l2·w         ∂/∂b = Σ s·ℓ′(r)
    ∂²/∂w² = Xᵀ diag(s·ℓ″(r)) X + diag(l2)          ∂²/∂w∂b = Xᵀ(s·ℓ″(r))     ∂²/∂b² = Σ s·ℓ″(r)
"""

from jaxreg._arrays import Array, as_floats, follows_inputs, namespace
from jaxreg.losses import Huber, Loss, constant_curvature, half_squared_error, log_cosh, unwrap
from jaxreg.model import Batch, Params, check_arguments
from jaxreg.penalties import Custom, Penalty

__all__ = ["gradient", "hessian", "loss_derivatives", "penalty_gradient", "penalty_hessian"]


@follows_inputs
def gradient(
    params: Params,
    X: Array,
    y: Array,
    *,
    loss: Loss = half_squared_error,
    penalty: Penalty | None = None,
    sample_weight: Array | None = None,
) -> Params:
    """What `jax.grad(objective)` gives for the same arguments.

    >>> gradient(Params([2.0], 1.0), [[0.0], [1.0]], [1.0, 5.0]).coef
    array([-1.])
    """
    params, batch, penalty = check_arguments(params, X, y, penalty, sample_weight)
    of_loss = mean_loss_gradient(params, batch, loss)
    return Params(of_loss.coef + penalty_gradient(penalty, params.coef), of_loss.intercept)


@follows_inputs
def hessian(
    params: Params,
    X: Array,
    y: Array,
    *,
    loss: Loss = half_squared_error,
    penalty: Penalty | None = None,
    sample_weight: Array | None = None,
) -> Params:
    """What `jax.hessian(objective)` gives: `Params` of `Params`, with `.coef.coef` the matrix."""
    params, batch, penalty = check_arguments(params, X, y, penalty, sample_weight)
    curvature = batch.shares(loss_derivatives(loss, batch.predict(params), batch.y)[1])
    matrix = (curvature[:, None] * batch.X).T @ batch.X + penalty_hessian(penalty, params.coef)
    mixed = curvature @ batch.X
    return Params(Params(matrix, mixed), Params(mixed, curvature.sum()))


def mean_loss_gradient(params: Params, batch: Batch, loss: Loss) -> Params:
    slopes = batch.shares(loss_derivatives(loss, batch.predict(params), batch.y)[0])
    # Under jit, slopes @ X is several times faster than X.T @ slopes.
    return Params(slopes @ batch.X, slopes.sum())


def loss_derivatives(loss: Loss, prediction: Array, y: Array) -> tuple[Array, Array]:
    """ℓ′ and ℓ″ of a built-in loss with respect to the prediction, for each row."""
    residual = as_floats(prediction) - as_floats(y)
    xp = namespace(residual)
    if (curvature := constant_curvature(loss)) is not None:
        return curvature * residual, xp.full_like(residual, curvature)
    if isinstance(loss, Huber):
        inside = xp.abs(residual) <= loss.delta
        return xp.where(inside, residual, loss.delta * xp.sign(residual)), as_floats(inside)
    if unwrap(loss) is log_cosh:
        slope = xp.tanh(residual)
        return slope, 1 - slope**2
    raise ValueError(
        f"loss {unwrap(loss)!r} has no hand-derived gradient; use autodiff, or your own gradient"
    )


def penalty_gradient(penalty: Penalty, coef: Array) -> Array:
    """l1·sign(w) + l2·w. At a zero coefficient this is the subgradient 0."""
    coef = _checked(penalty, coef)
    xp = namespace(coef)
    of_l1 = xp.zeros_like(coef) if penalty.l1 is None else penalty.l1 * xp.sign(coef)
    return of_l1 if penalty.l2 is None else of_l1 + penalty.l2 * coef


def penalty_hessian(penalty: Penalty, coef: Array) -> Array:
    """diag(l2), since the L1 term is linear wherever it has a derivative."""
    coef = _checked(penalty, coef)
    xp = namespace(coef, penalty.l2)
    return xp.diag(xp.zeros_like(coef) + (0.0 if penalty.l2 is None else penalty.l2))


def _checked(penalty: Penalty, coef: Array) -> Array:
    if isinstance(penalty, Custom):
        raise ValueError("only the L1 and L2 penalties have hand-derived gradients; use autodiff")
    return as_floats(coef)
