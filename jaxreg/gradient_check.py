"""Compare a hand-derived gradient with autodiff and with finite differences."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxreg._arrays import Array, PyTree, full_precision
from jaxreg._checks import check_finite, check_range, real_array

EPSILON = float(np.finfo(float).eps)
ENTRIES_SHOWN = 5


@dataclass(frozen=True, repr=False)
class GradientReport:
    """Three gradients side by side, with one value for each entry of x. Print it to read it."""

    entries: list[str]
    yours: np.ndarray
    autodiff: np.ndarray
    finite_differences: np.ndarray
    errors: np.ndarray
    """The relative error of each of your entries."""
    tol: float
    diagnosis: str
    """The likely slip, in words; empty if there is nothing to say."""

    @property
    def max_error(self) -> float:
        return float(self.errors.max())

    @property
    def ok(self) -> bool:
        return self.max_error <= self.tol

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        n_wrong = int(np.sum(self.errors > self.tol))
        verdict = "passed" if self.ok else f"FAILED in {n_wrong} of {len(self.errors)} entries"
        lines = [f"Gradient check {verdict}: largest relative error {self.max_error:.1e}."]
        width = max(len("entry"), *map(len, self.entries))
        headings = ("yours", "autodiff", "finite diff.")
        lines.append(f"  {'entry':{width}}{''.join(f'{h:>16}' for h in headings)}{'error':>10}")
        for i in np.argsort(-self.errors, kind="stable")[: min(max(n_wrong, 1), ENTRIES_SHOWN)]:
            values = (self.yours[i], self.autodiff[i], self.finite_differences[i])
            cells = "".join(f"{value:16.8g}" for value in values)
            lines.append(f"  {self.entries[i]:{width}}{cells}{self.errors[i]:10.1e}")
        return "\n".join([*lines, self.diagnosis]).rstrip()


def check_gradient(
    f: Callable[..., Array], grad_f: Callable[..., PyTree], x: PyTree, *args: Any, tol: float = 1e-6
) -> GradientReport:
    """Check that `grad_f(x, *args)` is the gradient of the scalar `f(x, *args)` at x.

    x is a number, an array or a pytree of them, and the check runs in float64. Your gradient is
    judged against autodiff, and against finite differences where autodiff gives no finite value.

    >>> report = check_gradient(lambda x: (x**2).sum(), lambda x: x, np.array([1.0, 2.0]))
    >>> report.ok, report.diagnosis
    (False, 'Your gradient is 0.5 times the true one: a factor of 2 is missing.')
    """
    check_range("tol", tol)
    with full_precision():
        x = jax.tree.map(lambda leaf: np.asarray(real_array("x", leaf), float), x)
        flat, unravel = ravel_pytree(x)
        point = np.array(flat)
        check_finite("x", point)
        x = unravel(flat)
        if (shape := np.shape(f(x, *args))) != ():
            raise ValueError(f"f must return a scalar, got shape {shape}")
        yours = _flatten_like(x, grad_f(x, *args))
        autodiff = _flatten_like(x, jax.grad(f)(x, *args))
        differences, doubt = _finite_differences(
            lambda v: float(f(unravel(jax.numpy.asarray(v)), *args)), point
        )

    trusted = np.isfinite(autodiff)
    truth = np.where(trusted, autodiff, differences)
    # Near a stationary point a gradient is mostly rounding, so the error needs a floor.
    errors = _relative_errors(yours, truth, np.where(trusted, doubt.rounding, doubt.total), tol)
    leaves = {
        f"x{jax.tree_util.keystr(path)}": leaf.shape for path, leaf in jax.tree.leaves_with_path(x)
    }
    entries = [
        name + (str(list(index)) if index else "")
        for name, shape in leaves.items()
        for index in np.ndindex(shape)
    ]
    owners = np.repeat(list(leaves), [int(np.prod(shape)) for shape in leaves.values()])
    counts = {np.shape(leaf)[0] for leaf in jax.tree.leaves(args) if np.ndim(leaf)}
    notes = _diagnose(yours, truth, errors > tol, owners, counts)
    if np.any(_relative_errors(autodiff, differences, doubt.total, 1e-3) > 1e-3):
        notes.append("Autodiff and finite differences disagree: f may not be smooth at x.")
    return GradientReport(entries, yours, autodiff, differences, errors, tol, "\n".join(notes))


@dataclass(frozen=True)
class _Doubt:
    rounding: np.ndarray
    """How far rounding can move each entry of an exact gradient."""
    total: np.ndarray
    """How far each finite difference can be from the gradient."""


def _finite_differences(
    f: Callable[[np.ndarray], float], point: np.ndarray
) -> tuple[np.ndarray, _Doubt]:
    """Central differences at two step sizes, combined to cancel their leading error."""
    sizes = np.where(point == 0, 1.0, np.maximum(np.abs(point), 1e-3))
    steps = EPSILON ** (1 / 3) * sizes
    values = np.empty((4, len(point)))
    for i, step in enumerate(steps):
        for j, multiple in enumerate((-2, -1, 1, 2)):
            moved = point.copy()
            moved[i] += multiple * step
            values[j, i] = f(moved)
    with np.errstate(invalid="ignore"):
        narrow, wide = (values[2] - values[1]) / (2 * steps), (values[3] - values[0]) / (4 * steps)
        curvature = np.abs(values[0] + values[3] - values[1] - values[2]) / (3 * steps**2)
        height = np.abs(values).max(axis=0)
        rounding = 64 * EPSILON * (curvature * sizes + np.sqrt(curvature * height))
        total = rounding + np.abs(wide - narrow) + 16 * EPSILON * height / steps
        return (4 * narrow - wide) / 3, _Doubt(np.nan_to_num(rounding, posinf=0), total)


def _flatten_like(x: PyTree, gradient: PyTree) -> np.ndarray:
    wanted = [np.shape(leaf) for leaf in jax.tree.leaves(x)]
    leaves = [gradient] if jax.tree_util.all_leaves([x]) else jax.tree.leaves(gradient)
    if (got := [np.shape(leaf) for leaf in leaves]) != wanted:
        raise ValueError(f"grad_f must return arrays shaped like those of x, {wanted}, got {got}")
    return np.concatenate([np.asarray(leaf, float).ravel() for leaf in leaves])


def _relative_errors(
    values: np.ndarray, truth: np.ndarray, doubt: np.ndarray, tol: float
) -> np.ndarray:
    """Relative errors, on a scale such that an error within `doubt` is within `tol`."""
    with np.errstate(invalid="ignore", divide="ignore"):
        size = np.maximum(np.maximum(np.abs(values), np.abs(truth)), doubt / max(tol, EPSILON))
        errors = np.where(values == truth, 0.0, np.abs(values - truth) / size)
    return np.where(np.isfinite(errors), errors, np.inf)


def _diagnose(
    yours: np.ndarray, truth: np.ndarray, wrong: np.ndarray, owners: np.ndarray, counts: set[int]
) -> list[str]:
    """Name a slip that explains the whole gradient, or else one for each leaf of x."""
    if not wrong.any():
        return []
    if slip := _slip(yours, truth, counts):
        return [f"Your gradient {slip}."]
    notes = []
    for leaf in dict.fromkeys(owners[wrong]):
        inside = owners == leaf
        if slip := _slip(yours[inside], truth[inside], counts):
            notes.append(f"Your gradient for {leaf} {slip}.")
        elif slip := _slip(yours[inside & wrong], truth[inside & wrong], counts):
            notes.append(f"In the wrong entries of {leaf}, your gradient {slip}.")
    return notes


def _slip(yours: np.ndarray, truth: np.ndarray, counts: set[int]) -> str | None:
    if not np.isfinite(yours).all():
        return "is not finite"
    if not truth.any() or not np.isfinite(truth).all():
        return None
    factor = (yours @ truth) / (truth @ truth)
    if not np.allclose(yours, factor * truth, rtol=1e-5, atol=1e-10 * np.abs(yours).max()):
        return None
    if factor == 0:
        return "is zero: a term is missing"
    causes = ["the sign is flipped"] if factor < 0 else []
    named = {2.0: "2"}
    for n in counts - {0, 1, 2}:
        named |= {n / 2: f"n/2 (n = {n})", 2 * n: f"2n (n = {n})", n: f"n = {n}"}
    for size, name in named.items():
        if size != 1 and np.isclose(abs(factor), size, rtol=1e-5):
            causes.append(f"there is an extra factor of {name}")
        elif size != 1 and np.isclose(abs(factor) * size, 1, rtol=1e-5):
            causes.append(f"a factor of {name} is missing")
    if not causes and (len(yours) == 1 or np.isclose(factor, 1)):
        return None  # Any one number is a multiple of any other, and a large one hides the rest.
    return f"is {factor:.6g} times the true one: {' and '.join(causes) or 'a constant factor'}"
