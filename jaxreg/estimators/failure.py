"""Solvers report failure as data. The estimators put it into words."""

import sys
import warnings

import numpy as np
import sklearn.exceptions

from jaxreg.losses import constant_curvature
from jaxreg.solvers.descent.methods import Descent
from jaxreg.solvers.descent.stability import largest_stable_rate
from jaxreg.solvers.exact.direct import factorise
from jaxreg.solvers.problem import Problem, Solver
from jaxreg.solvers.solution import Solution, Status

ENOUGH_DIGITS = 7


class ConvergenceWarning(sklearn.exceptions.ConvergenceWarning):
    """A fit stopped before its gap reached `tol`. Filters on scikit-learn's class catch it too."""


class DivergenceError(ArithmeticError, ValueError):
    """A descent blew up. `stable_rate` is the largest safe learning rate, where that is known."""

    def __init__(self, message: str, stable_rate: float | None = None) -> None:
        super().__init__(message)
        self.stable_rate = stable_rate


def report(solver: Solver, problem: Problem, solution: Solution, where: str = "") -> None:
    """Raise if any fit in `solution` diverged, and warn if any stopped short."""
    worst = int(solution.status.max())
    if worst == Status.DIVERGED:
        raise _divergence(solver, problem, solution)
    if worst > Status.COMPLETED:
        assert solution.gap is not None
        shortfall = f"above tol={solver.tol:.2g}"
        if worst == Status.STALLED:
            cause = "rounding allows no better"
            remedy = "Raise tol, or strengthen the penalty on these nearly dependent features"
        elif solution.solver == "lsqr":
            shortfall, cause = "before it settled", f"it took {solution.n_iter.max():,} steps"
            remedy = "Use a stronger ridge penalty, with standardize=True"
        else:
            cause, remedy = f"it reached max_iter={solution.n_iter.max()}", "Raise max_iter or tol"
            if isinstance(solver, Descent):
                remedy += ", or use solver='auto'" if solver.is_adaptive else ", or tune the rate"
        message = (
            f"The {solution.solver} solver stopped{where} with a gap of {solution.gap.max():.2g}, "
            f"{shortfall}: {cause}. {remedy}."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=_callers_level())


def report_lost_digits(problem: Problem) -> None:
    """`fit` wins back what QR loses by reading the rows again, which a stream cannot do."""
    if not problem.data.is_tall:
        return
    digits = -np.log10(np.finfo(float).eps * max(factorise(problem).factor.condition, 1))
    if digits < ENOUGH_DIGITS:
        warnings.warn(
            f"The features are so nearly dependent that one pass may give only "
            f"{max(digits, 0):.0f} digits of the coefficients. Use fit, which can read the rows "
            "again, or add a penalty.",
            ConvergenceWarning,
            stacklevel=_callers_level(),
        )


def _divergence(solver: Solver, problem: Problem, solution: Solution) -> DivergenceError:
    passes = np.min(solution.n_iter[solution.status == Status.DIVERGED])
    message = f"The {solution.solver} solver diverged by pass {passes}."
    curvature = constant_curvature(problem.loss)
    if not isinstance(solver, Descent) or curvature is None or solver.optimizer is not None:
        return DivergenceError(f"{message} Lower the learning rate, or standardise the columns.")
    batch_size = solver.rows_a_step(problem.data.n_rows)
    rate = largest_stable_rate(problem.scaled(1 / curvature), batch_size) / curvature
    return DivergenceError(
        f"{message} The largest stable learning rate on this data is {rate:.3g}. Use a smaller "
        "one, or learning_rate='auto', or standardise the columns.",
        rate,
    )


def _callers_level() -> int:
    """The `stacklevel` of the first frame outside this package."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("jaxreg."):
        frame, level = frame.f_back, level + 1
    return level
