"""The linear model, and the one objective that every solver minimises."""

from typing import Any, NamedTuple

from jaxreg._arrays import Array, as_floats, follows_inputs
from jaxreg._checks import check_finite, check_matrix, check_targets, check_weights, real_array
from jaxreg.losses import Loss, as_pytree, half_squared_error, unwrap
from jaxreg.penalties import Penalty, check_penalty


class Params(NamedTuple):
    """The model `X @ coef + intercept`. A gradient has the same form."""

    coef: Array
    intercept: Array = 0.0


class Batch(NamedTuple):
    """Rows of data. The weights average 1 over the whole data set; `None` means all 1."""

    X: Array
    y: Array
    weights: Array | None
    n_real: Array | None = None
    """How many rows count, if the others are padding of no weight."""

    @property
    def size(self) -> Array:
        return len(self.y) if self.n_real is None else self.n_real

    def predict(self, params: Params) -> Array:
        return self.X @ params.coef + params.intercept

    def shares(self, values: Array) -> Array:
        """Each row's part in the weighted mean of `values`."""
        return (values if self.weights is None else self.weights * values) / self.size


def mean_loss(params: Params, batch: Batch, loss: Loss) -> Array:
    return batch.shares(row_losses(loss, batch.predict(params), batch.y)).sum()


def row_losses(loss: Loss, prediction: Array, y: Array) -> Array:
    values = loss(prediction, y)
    if (shape := getattr(values, "shape", ())) != y.shape:
        raise ValueError(f"loss must return one value a row, like y, but its shape is {shape}")
    return values


@follows_inputs
def objective(
    params: Params,
    X: Array,
    y: Array,
    *,
    loss: Loss = half_squared_error,
    penalty: Penalty | None = None,
    sample_weight: Array | None = None,
) -> Array:
    """Σ sᵢ·loss(xᵢ·coef + intercept, yᵢ) / Σ sᵢ + penalty(coef), where s is `sample_weight`.

    >>> float(objective(Params([2.0], 1.0), [[0.0], [1.0]], [1.0, 5.0]))
    1.0
    """
    params, batch, penalty = check_arguments(params, X, y, penalty, sample_weight)
    return mean_loss(params, batch, unwrap(as_pytree(loss))) + penalty(params.coef)


def check_arguments(
    params: Any, X: Any, y: Any, penalty: Any, sample_weight: Any
) -> tuple[Params, Batch, Penalty]:
    """The checked arguments of `objective` and of its derivatives."""
    X = check_matrix(X)
    check_finite("X", X)
    n_rows, n_features = X.shape
    Y = check_targets(y, n_rows)
    if Y.shape[1] != 1:
        raise ValueError(f"y must hold one target, got shape {Y.shape}; use jax.vmap for several")
    weights = check_weights(sample_weight, n_rows)
    batch = Batch(as_floats(X), Y[:, 0], None if weights is None else weights / weights.mean())
    return check_params("params", params, (n_features,)), batch, check_penalty(penalty, n_features)


def check_params(name: str, params: Any, coef_shape: tuple[int, ...]) -> Params:
    if not isinstance(params, tuple) or len(params) != 2:
        raise ValueError(f"{name} must be Params(coef, intercept), got {type(params).__name__}")
    checked = []
    for field, value, shape in zip(
        Params._fields, params, (coef_shape, coef_shape[:-1]), strict=True
    ):
        array = real_array(f"{name}.{field}", value)
        if array.shape != shape:
            raise ValueError(f"{name}.{field} must have shape {shape}, got {array.shape}")
        check_finite(f"{name}.{field}", array)
        checked.append(value if type(value) is float else as_floats(array))
    return Params(*checked)
