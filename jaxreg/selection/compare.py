"""`compare`: several solvers, rates or seeds on one problem."""

import functools
import operator
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg._arrays import Array, full_precision, tracing
from jaxreg._checks import check_count, check_flag, check_matrix
from jaxreg._progress import progress
from jaxreg.losses import Loss, half_squared_error
from jaxreg.model import objective
from jaxreg.penalties import check_penalty
from jaxreg.solvers.api import choose_solver, solve
from jaxreg.solvers.descent.methods import Descent
from jaxreg.solvers.problem import Solver
from jaxreg.solvers.solution import Solution, Status

REFERENCE_TOL = 1e-14


class Run(NamedTuple):
    """One solver's progress, with an entry for each pass. An exact solver has one, at pass 0."""

    passes: np.ndarray
    seconds: np.ndarray
    """The run's time, spread evenly over its passes. A batch's members share its time equally."""
    gaps: np.ndarray
    """The distance from the optimal objective, over the objective of the best constant."""
    status: Status
    compile_seconds: float
    """How much longer the first call took than the second, shared like `seconds`."""
    batched: int
    """How many solvers ran together, this one included."""


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` returns. Print it for a summary."""

    runs: dict[str, Run]
    optimum: float
    """The lowest objective that a run, or a fit to a gap of 1e-14, has reached."""

    def table(self) -> dict[str, np.ndarray]:
        """Columns with a row for each pass of each solver, ready for a data frame."""
        runs = self.runs.values()
        lengths = [len(run.passes) for run in runs]
        return {
            "solver": np.repeat(list(self.runs), lengths),
            "passes": np.concatenate([run.passes for run in runs]),
            "seconds": np.concatenate([run.seconds for run in runs]),
            "gap": np.concatenate([run.gaps for run in runs]),
            "compile_seconds": np.repeat([run.compile_seconds for run in runs], lengths),
        }

    def __repr__(self) -> str:
        last = max(1, *(run.passes[-1] for run in self.runs.values()))
        marks = sorted({1, max(1, last // 10), max(1, last // 3)} - {last})
        rows = [["solver", *(f"pass {mark}" for mark in marks)]]
        rows[0] += ["last gap", "passes", "seconds", "compile", "batched", "status"]
        for name, run in self.runs.items():
            early = [f"{run.gaps[at - 1]:.1e}" if at <= run.passes[-1] else "-" for at in marks]
            times = [f"{run.seconds[-1]:.3g}", f"{run.compile_seconds:.2f}"]
            ending = [f"{run.gaps[-1]:.1e}", str(run.passes[-1]), *times]
            rows.append([name, *early, *ending, str(run.batched), str(run.status)])
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        return "\n".join(
            "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows
        )


def compare(
    X: Array,
    y: Array,
    solvers: Iterable[str | Solver] | Mapping[str, str | Solver] = ("bgd", "sgd", "mbgd"),
    *,
    passes: int = 30,
    batch: bool = True,
    loss: Loss = half_squared_error,
    penalty: Any = None,
    sample_weight: Array | None = None,
    fit_intercept: bool = True,
    bounds: tuple[Array | None, Array | None] | None = None,
) -> Comparison:
    """Run each solver on one problem, in float64, and measure its distance from the optimum.

    Args:
        X: Rows by features.
        y: One value a row.
        solvers: Names or solver objects, or a mapping from your own labels to them.
        passes: How many passes each descent makes, in place of its `max_iter` and `tol`.
        batch: Run descents that differ only in rate or seed together, under `vmap`. Turn it
            off to time each as `solve` runs it alone.

    The other arguments are those of `solve`.
    """
    if tracing():
        raise TypeError("compare times its runs, so it cannot be under jit, vmap or grad")
    check_count("passes", passes)
    check_flag("batch", batch)
    with full_precision():
        X = np.asarray(check_matrix(X), float)
        penalty = check_penalty(penalty, X.shape[1])
        named = _named(solvers, loss, penalty)
        of_loss: dict[str, Any] = {"loss": loss, "sample_weight": sample_weight}
        fit: Callable[..., Any] = functools.partial(solve, fit_intercept=fit_intercept, **of_loss)
        constant = fit(np.zeros((len(X), 1)), y).params
        unit = abs(objective(constant, np.zeros((len(X), 1)), y, **of_loss)) or 1.0
        y = np.asarray(y, float)
        fit = functools.partial(fit, penalty=penalty, bounds=bounds)
        value: Callable[..., Any] = functools.partial(
            objective, X=X, y=y, penalty=penalty, **of_loss
        )
        reference: Any = choose_solver("auto", loss, penalty)
        optimum = value(fit(X, y, solver=replace(reference, tol=REFERENCE_TOL)).params)

        groups = defaultdict(list)
        for name, solver in named.items():
            if isinstance(solver, Descent):
                named[name] = solver = replace(solver, max_iter=passes, tol=None)
            together = batch and isinstance(solver, Descent)
            groups[jax.tree.structure(solver) if together else name].append(name)
        runs = {}
        with progress("solvers", len(named)) as advance:
            for names in groups.values():
                solutions, first, second = _time(fit, X, y, [named[name] for name in names])
                for name, solution in zip(names, solutions, strict=True):
                    runs[name] = _run(solution, value, first, second, len(names))
                advance(len(names))
    optimum = float(min(optimum, *(run.gaps.min() for run in runs.values())))
    gaps = {name: (runs[name].gaps - optimum) / unit for name in named}
    return Comparison({name: runs[name]._replace(gaps=gaps[name]) for name in named}, optimum)


def _named(solvers: Any, loss: Loss, penalty: Any) -> dict[str, Solver]:
    if isinstance(solvers, str) or not isinstance(solvers, Iterable):
        raise ValueError(f"solvers must be a list, such as ['bgd', SGD(0.01)], got {solvers!r}")
    is_labelled = isinstance(solvers, Mapping)
    pairs = solvers.items() if isinstance(solvers, Mapping) else ((s, s) for s in solvers)
    named: dict[str, Solver] = {}
    for label, given in pairs:
        solver = choose_solver(given, loss, penalty)
        name = str(label) if is_labelled or isinstance(label, str) else _describe(solver)
        named[f"{name} #{len(named) + 1}" if name in named else name] = solver
    if not named:
        raise ValueError("solvers is empty")
    return named


def _describe(solver: Any) -> str:
    """The solver's name, and the options that are not at their defaults."""
    options = []
    for option in fields(solver):
        if (value := getattr(solver, option.name)) != option.default:
            is_code = callable(value) or option.name == "optimizer"
            options.append(f"{option.name}={'…' if is_code else value}")
    return f"{type(solver).__name__}({', '.join(options)})"


def _time(
    fit: Callable[..., Solution], X: Array, y: Array, solvers: list[Solver]
) -> tuple[list[Solution], float, float]:
    """The solutions, and the seconds of a first and of a second call."""
    call = functools.partial(fit, X, y, solver=solvers[0])
    if len(solvers) > 1:
        stacked = jax.tree.map(lambda *numbers: np.array(numbers), *solvers)
        of_all = jax.vmap(
            lambda X, y, s: fit(X, y, solver=s), (None, None, 0), axis_size=len(solvers)
        )
        call = functools.partial(jax.jit(of_all), *jax.device_put((X, y, stacked)))
    clock = [time.perf_counter()]
    for _ in range(2):
        found = jax.device_get(call())
        clock.append(time.perf_counter())
    first, second = np.diff(clock) / len(solvers)
    if len(solvers) == 1:
        return [found], first, second
    members = [jax.tree.map(operator.itemgetter(i), found) for i in range(len(solvers))]
    return members, first, second


def _run(
    solution: Solution, value: Callable[..., Array], first: float, second: float, batched: int
) -> Run:
    """With objectives in place of gaps, until the optimum is known."""
    if solution.history is None or solution.n_iter == 0:
        passes, objectives = np.zeros(1, int), np.array([value(solution.params)])
    else:
        passes = np.arange(1, solution.n_iter + 1)
        objectives = solution.history.objective[: len(passes)]
    seconds = second * np.arange(1, len(passes) + 1) / len(passes)
    status = Status(int(solution.status))
    return Run(passes, seconds, objectives, status, max(first - second, 0.0), batched)
