"""Checks on what users pass in. Traced values cannot be read, so only their shapes are checked."""

import math
import numbers
import sys
from collections.abc import Collection
from typing import Any

import jax
import numpy as np

from jaxreg._arrays import Array, as_floats, is_all, namespace, tracing

_LARGEST = sys.float_info.max
_CHOICES = (str, bool, np.bool_, type(None))


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def real_array(name: str, values: Any) -> Array:
    """`values` as an array of real numbers, in their own dtype and without a copy if possible."""
    if is_pandas(values):  # NumPy's own conversion takes thirty times as long.
        values = values.to_numpy()
    if type(values) is np.ndarray and values.dtype.kind == "f":
        return values
    if is_sparse(values):
        raise TypeError(f"{name} is sparse; pass a dense array, such as {name}.toarray()")
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries; drop or fill them")
    try:
        if isinstance(values, list | tuple) and any(map(is_traced, values)):
            values = jax.numpy.asarray(values)
        array = values if isinstance(values, jax.Array) else np.asarray(values)
        if array.dtype.kind == "O":
            array = array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from error
    if array.dtype.kind in "cmMSU":
        raise ValueError(f"{name} must hold real numbers, but its dtype is {array.dtype}")
    return array


def check_finite(name: str, array: Array) -> None:
    """Refuse NaN and infinity, and say where the first one is."""
    if is_traced(array):
        return
    values = array.data if is_sparse(array) else array
    # Values on a device are checked there.
    xp = np if type(values) is np.ndarray or tracing() else namespace(values)
    if is_all(np.isfinite(values)) if xp is np else _is_finite(values):
        return
    index = np.unravel_index(np.argmin(np.asarray(xp.isfinite(values))), np.shape(values))
    kind = "NaN" if np.asarray(xp.isnan(values))[index] else "infinity"
    if is_sparse(array):
        index = tuple(axis[index] for axis in array.tocoo().coords)
    place = f" at {name}[{', '.join(map(str, index))}]" if index else ""
    raise ValueError(f"{name} contains {kind}{place}")


@jax.jit
def _is_finite(values: Array) -> Array:
    return jax.numpy.isfinite(values).all()


def check_range(
    name: str, value: Any, *, most: float = math.inf, positive: bool = False, ndim: int = 0
) -> Array:
    """A finite value from 0 to `most`: a number, or an array of up to `ndim` dimensions."""
    is_plain = type(value) in (float, int, np.float64) and 0 <= value <= min(most, _LARGEST)
    if is_plain and (value or not positive):
        return float(value)
    if value is None or isinstance(value, str):
        raise ValueError(f"{name} must be a number, got {value!r}")
    array = real_array(name, value)
    if array.ndim > ndim:
        wanted = "a number or a 1-D array" if ndim else "a number"
        raise ValueError(f"{name} must be {wanted}, got shape {array.shape}")
    if is_traced(array):
        return array
    check_finite(name, array)
    known = np.asarray(array, float)
    wrong = (known <= 0 if positive else known < 0) | (known > most)
    if wrong.any():
        wanted = "positive" if positive else "non-negative"
        wanted = wanted if most == math.inf else f"between 0 and {most:g}"
        raise ValueError(f"{name} must be {wanted}, got {known[wrong].flat[0]:g}")
    if isinstance(array, jax.Array):
        return array
    return known if known.ndim else float(known)


def check_count(name: str, value: Any, least: int = 1) -> int:
    is_integer = isinstance(value, (int, numbers.Integral)) and not isinstance(value, bool)
    if not is_integer or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, got {value!r}")
    return int(value)


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not isinstance(value, _CHOICES) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")


def check_flag(name: str, value: Any) -> None:
    if type(value) is not bool:
        check_choice(name, value, (True, False))


def check_per_feature(name: str, value: Array, n_features: int) -> None:
    shape = getattr(value, "shape", ())
    if shape not in ((), (n_features,)):
        raise ValueError(
            f"{name} must be a number or have one entry for each of the {n_features} features, "
            f"got shape {shape}"
        )


def check_memory(what: str, n_floats: float) -> None:
    """Refuse at once a job that needs more float64 numbers than this machine can hold."""
    if (needed := 8 * n_floats) > 2**30:
        import psutil  # Only large jobs pay for the import.

        if needed > (total := psutil.virtual_memory().total):
            raise MemoryError(
                f"working on {what} needs about {needed / 1e9:,.0f} GB of memory, "
                f"and this machine has {total / 1e9:,.0f} GB"
            )


def is_sparse(X: Any) -> bool:
    return type(X) is not np.ndarray and hasattr(type(X), "tocsr")


def is_pandas(values: Any) -> bool:
    return hasattr(type(values), "iloc")


def check_matrix(X: Any, *, sparse: bool = False) -> Array:
    """X as rows by columns. Its values are left to whoever reads them anyway."""
    X = _compressed(X) if sparse and is_sparse(X) else real_array("X", X)
    if X.ndim != 2:
        hint = "; for a single feature, use X.reshape(-1, 1)" if X.ndim == 1 else ""
        raise ValueError(f"X must be 2-D (rows by features), got shape {X.shape}{hint}")
    if 0 in X.shape:
        raise ValueError(f"X needs at least one row and one feature, got shape {X.shape}")
    return X


def _compressed(X: Any) -> Any:
    """A CSR or CSC array of floats, which shares the caller's memory if it can."""
    import scipy.sparse

    X = (scipy.sparse.csc_array if X.format == "csc" else scipy.sparse.csr_array)(X)
    real_array("X", X.data)
    return X if X.dtype in (np.float32, np.float64) else X.copy().astype(float, copy=False)


def check_targets(y: Any, n_rows: int) -> Array:
    """y as floats, with one column for each target."""
    y = real_array("y", y)
    if y.ndim not in (1, 2) or 0 in y.shape[1:]:
        raise ValueError(f"y must be 1-D, or 2-D with a column a target, got shape {y.shape}")
    if len(y) != n_rows:
        raise ValueError(f"X and y have inconsistent numbers of rows: {n_rows} and {len(y)}")
    check_finite("y", y)
    return as_floats(y).reshape(n_rows, -1)


def check_weights(sample_weight: Any, n_rows: int) -> Array | None:
    """One weight a row, or `None` for equal weights."""
    if sample_weight is None:
        return None
    is_plain = type(sample_weight) is np.ndarray and sample_weight.dtype == np.float64
    is_plain = is_plain and sample_weight.shape == (n_rows,) and not tracing()
    if is_plain and sample_weight.min() >= 0 and 0 < sample_weight.max() < math.inf:
        return sample_weight
    weights = check_range("sample_weight", sample_weight, ndim=1)
    if np.shape(weights) not in ((), (n_rows,)):
        raise ValueError(
            f"sample_weight must have one entry for each of the {n_rows} rows, "
            f"got shape {np.shape(weights)}"
        )
    if not is_traced(weights) and not np.asarray(weights).any():
        raise ValueError("sample_weight must contain at least one non-zero weight")
    return namespace(weights).broadcast_to(as_floats(weights), (n_rows,))


def check_bounds(bounds: Any, n_features: int) -> tuple[Array, Array] | None:
    """The lower and the upper limit of every coefficient. `None` stands for no limit."""
    if bounds is None:
        return None
    if not isinstance(bounds, tuple | list | np.ndarray) or len(bounds) != 2:
        raise ValueError(f"bounds must be a pair (lower, upper), got {bounds!r}")
    lower, upper = (
        real_array("bounds", default if limit is None else limit)
        for limit, default in zip(bounds, (-np.inf, np.inf), strict=True)
    )
    for limit in (lower, upper):
        check_per_feature("each side of bounds", limit, n_features)
    if not (is_traced(lower) or is_traced(upper)):
        lower, upper = np.asarray(lower), np.asarray(upper)
        if not np.all((lower <= upper) & (lower < np.inf) & (upper > -np.inf)):
            raise ValueError("bounds must leave room: lower <= upper, and no NaN or None inside")
    zeros = (jax.numpy if tracing() else np).zeros(n_features)
    return zeros + lower, zeros + upper
