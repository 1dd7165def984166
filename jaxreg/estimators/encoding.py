"""Values as JSON and plain arrays. Of classes and functions, only those `known` can come back."""

import functools
import inspect
import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import jax
import numpy as np

Known: TypeAlias = Mapping[str, Any]
"""Classes and functions by name. An object is stored as the arguments of its class."""

BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}


class NotData(TypeError):
    """A value that only pickle could store."""


def encode(value: Any, arrays: list[np.ndarray], known: Known) -> Any:
    """`value` in JSON's types. Its arrays are appended to `arrays`, and named by their index."""
    kind: type = type(value)

    def each(items: Any) -> dict[str, Any]:
        return {name: encode(item, arrays, known) for name, item in items}

    if value is None or kind in (bool, int, str):
        return value
    if kind is float:
        return value if math.isfinite(value) else {"float": repr(value)}
    if kind is list:
        return [encode(item, arrays, known) for item in value]
    if kind is tuple:
        return {"tuple": encode(list(value), arrays, known)}
    if kind is range:
        return {"range": [value.start, value.stop, value.step]}
    if kind is dict and all(type(key) is str for key in value):
        return {"dict": each(value.items())}
    if kind is jax.tree_util.Partial and not (value.args or value.keywords):
        return {"partial": encode(value.func, arrays, known)}
    if kind is functools.partial and not value.args:
        return {"bound": [encode(value.func, arrays, known), each(value.keywords.items())]}
    if inspect.isfunction(value) and known.get(name := value.__name__) is value:
        return {"function": name}
    if known.get(kind.__name__) is kind:
        return {"object": [kind.__name__, each(_arguments(value).items())]}
    if kind is np.random.RandomState:
        return {"random_state": encode(value.get_state(legacy=False), arrays, known)}
    if kind is np.random.Generator:
        return {"generator": encode(value.bit_generator.state, arrays, known)}
    if hasattr(value, "__array__") and not isinstance(value, np.ma.MaskedArray | type):
        array = np.asarray(value)
        if array.dtype != object:
            arrays.append(array)
            return {"scalar" if isinstance(value, np.generic) else "array": len(arrays) - 1}
        if array.ndim == 1:
            return {"objects": encode(array.tolist(), arrays, known)}
    raise NotData(getattr(value, "__qualname__", kind.__qualname__))


def decode(tree: Any, arrays: list[np.ndarray], known: Known) -> Any:
    """The inverse of `encode`."""
    if isinstance(tree, list):
        return [decode(item, arrays, known) for item in tree]
    if not isinstance(tree, dict):
        return tree
    ((tag, body),) = tree.items()
    match tag:
        case "float":
            return float(body)
        case "tuple":
            return tuple(decode(body, arrays, known))
        case "range":
            return range(*body)
        case "dict":
            return {name: decode(item, arrays, known) for name, item in body.items()}
        case "array":
            return arrays[body]
        case "scalar":
            return arrays[body][()]
        case "objects":
            return np.fromiter(decode(body, arrays, known), object)
        case "partial":
            return jax.tree_util.Partial(decode(body, arrays, known))
        case "bound":
            function, keywords = decode([body[0], {"dict": body[1]}], arrays, known)
            return functools.partial(function, **keywords)
        case "function":
            return known[body]
        case "object":
            name, arguments = body
            return known[name](**decode({"dict": arguments}, arrays, known))
        case "random_state" | "generator":
            state = decode(body, arrays, known)
            bits = BIT_GENERATORS[state["bit_generator"]]()
            if tag == "generator":
                bits.state = state
                return np.random.Generator(bits)
            random = np.random.RandomState(bits)
            random.set_state(state)
            return random
    raise KeyError(tag)


def _arguments(value: Any) -> dict[str, Any]:
    """What to pass to the class to make `value` again."""
    held = getattr(value, "cvargs", {})  # Where a repeated splitter keeps its options.
    return {
        name: held[name] if name in held else getattr(value, name)
        for name in inspect.signature(type(value)).parameters
    }
