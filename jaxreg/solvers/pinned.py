"""Users' functions as arguments of compiled code.

`jax.jit` knows a function by its identity, so it would go on using the value that a global had
on the first call, and would compile again for an equal lambda. Here a function is known by what
it computes now.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from jaxreg._checks import is_traced


@jax.tree_util.register_static
@dataclass(frozen=True, repr=False)
class Pinned:
    function: Callable[..., Any] = field(compare=False)
    fingerprint: object

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return repr(self.function)


def pin(function: Callable[..., Any], use: Callable[..., Any], *examples: Any) -> Pinned:
    """`function`, known by the program that `use(function, *examples)` traces to."""
    program = jax.make_jaxpr(lambda *args: use(function, *args))(*examples)
    digest = hashlib.sha256(str(program).encode())
    for constant in _constants(program):
        if is_traced(constant):
            return Pinned(function, object())
        is_key = jax.dtypes.issubdtype(getattr(constant, "dtype", float), jax.dtypes.prng_key)
        digest.update(np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes())
    return Pinned(function, digest.digest())


def _constants(part: Any) -> Iterator[Any]:
    """Every value inside a program, since its text leaves arrays out."""
    if isinstance(part, tuple | list):
        for each in part:
            yield from _constants(each)
    elif isinstance(part, Literal):
        yield part.val
    elif isinstance(part, ClosedJaxpr | Jaxpr):
        yield from getattr(part, "consts", ())
        for equation in part.eqns:
            yield from _constants([*equation.invars, *equation.params.values()])
        yield from _constants(getattr(part, "jaxpr", part).outvars)
