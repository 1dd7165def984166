"""Lower for CUDA each of the package's compiled functions, with the arguments that it is given."""

import importlib
import re
from contextlib import contextmanager
from pathlib import Path

import jax
import pytest

import jaxreg
from jaxreg._arrays import tracing

Compiled = type(jax.jit(lambda: None))


def compiled_functions():
    """Every (module, name, function) of the package that `jax.jit` has made."""
    root = Path(jaxreg.__file__).parent
    files = (file for file in root.rglob("*.py") if "jit" in file.read_text(encoding="utf-8"))
    names = (".".join(file.relative_to(root.parent).with_suffix("").parts) for file in files)
    return [
        (module, name, value)
        for module in map(importlib.import_module, names)
        for name, value in vars(module).items()
        if isinstance(value, Compiled)
    ]


@contextmanager
def lowered_for_cuda():
    """Yield a list that gains (name, StableHLO text) for each new program run inside the block."""
    programs, seen = [], set()

    def spy_on(function):
        def spy(*args, **kwargs):
            if not tracing() and (jaxpr := function.trace(*args, **kwargs).jaxpr) not in seen:
                seen.add(jaxpr)
                exported = jax.export.export(function, platforms=["cuda"])(*args, **kwargs)
                programs.append((function.__name__, exported.mlir_module()))
            return function(*args, **kwargs)

        return spy

    with pytest.MonkeyPatch.context() as patch:
        for module, name, function in compiled_functions():
            patch.setattr(module, name, spy_on(function))
        yield programs


def faults(text):
    """The operations that round a product's factors, or call the host."""
    products = re.findall(r"stablehlo\.(?:dot_general|dot|convolution) .*", text)
    rounded = [line for line in products if "precision = [HIGHEST, HIGHEST]" not in line]
    return rounded + re.findall(
        r"@\w*(?:callback|lapack|hybrid)\w*|stablehlo\.(?:send|recv|\w+feed)", text
    )
