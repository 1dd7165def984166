"""The options that all descents share, and how those become a compiled plan."""

import functools
import operator
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Literal

import jax
import numpy as np

from jaxreg._arrays import Array, namespace, ratio, tracing
from jaxreg._checks import check_choice, check_count, check_flag, check_range
from jaxreg._progress import progress
from jaxreg.data.padded_rows import suits_padding
from jaxreg.data.rows import Borrowed
from jaxreg.data.spread_rows import rows_where_they_lie
from jaxreg.losses import constant_curvature
from jaxreg.model import Params
from jaxreg.penalties import Custom
from jaxreg.solvers.descent import pairs, passes, setup
from jaxreg.solvers.descent.adaptive import AnnealedRate, SpectralRate
from jaxreg.solvers.descent.certificate import Baseline, BoundedGap, EstimatedGap
from jaxreg.solvers.descent.forgetting import make_room_for
from jaxreg.solvers.descent.rules import GivenRate, Optimizer, Rule
from jaxreg.solvers.descent.span import Span
from jaxreg.solvers.descent.task import Point, Task
from jaxreg.solvers.descent.variance import RememberedSlopes, Slopes
from jaxreg.solvers.loop import run
from jaxreg.solvers.pinned import pin
from jaxreg.solvers.problem import DEFAULT_TOL, Problem, Solver
from jaxreg.solvers.solution import History, Solution, Status, stack

WORTH_THREADS = 2**23
"""Numbers in X."""
CARD_SPEED_UP = 512
"""A call on a card takes this many more passes, since waiting for its result is slow."""
FEATURES_A_READ = 40
"""The moments take about two reads of X, and one more for each this many features."""
WORTH_MOMENTS = 2**13
"""Numbers in X. On fewer, the moments would save a stochastic descent less than they cost."""
LEAST_WORK = 2**17
"""What a stochastic pass counts as, so that a short descent idles through few of them."""
LOOSE_TOL = 1e-6
"""Below this, what holds SGD back is the bias of its rate, so no noise counts as harmless."""


@dataclass(frozen=True)
class Descent(Solver):
    """The options that all descents share.

    Attributes:
        learning_rate: A number or an Optax schedule gives the textbook update on the data as
            given. "auto" centres and scales the columns, and chooses its own rates.
        max_iter: The most passes over the data.
        tol: Stop once the gap is at most this. `None` runs exactly `max_iter` passes.
        optimizer: An Optax optimiser, which brings its own learning rate.
        gradient: "autodiff", "analytic", or a function `f(params, X, y)` that returns the
            gradient of the batch's mean loss as `Params`. It is also passed `sample_weight=`
            if there are weights. The solver adds the penalty.
        l1: "proximal" gives exact zeros. "subgradient" steps along alpha·sign(w).
        record_params: Keep the parameters after each pass in `history.params`.
    """

    traced: ClassVar[tuple[str, ...]] = ("learning_rate", "tol")
    slopes: ClassVar[Slopes] = Slopes()

    learning_rate: float | Callable[[Array], Array] | Literal["auto"] = "auto"
    max_iter: int = 100_000
    tol: float | None = DEFAULT_TOL
    optimizer: Any = None
    gradient: Literal["autodiff", "analytic"] | Callable[..., Params] = "autodiff"
    _: KW_ONLY
    l1: Literal["proximal", "subgradient"] = "proximal"
    record_params: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.learning_rate, str):
            check_choice("learning_rate, if it is text,", self.learning_rate, ["auto"])
        elif self.optimizer is not None:
            raise ValueError("optimizer has its own learning rate: leave learning_rate out")
        elif not callable(self.learning_rate):
            check_range("learning_rate", self.learning_rate, positive=True)
        if self.optimizer is not None and not hasattr(self.optimizer, "update"):
            raise ValueError(f"optimizer must be like optax.adam(0.1), got {self.optimizer!r}")
        check_count("max_iter", self.max_iter)
        if self.tol is not None:
            check_range("tol", self.tol)
        if not callable(self.gradient):
            check_choice("gradient, if not a function,", self.gradient, ["autodiff", "analytic"])
        check_choice("l1", self.l1, ["proximal", "subgradient"])
        check_flag("record_params", self.record_params)

    @property
    def is_adaptive(self) -> bool:
        return isinstance(self.learning_rate, str) and self.optimizer is None

    def rows_a_step(self, n_rows: int) -> int | None:
        """`None` is all rows at once, in one step that needs no order."""
        return None

    def order_seed(self) -> Array | None:
        return None

    def uses_moments(self, problem: Problem) -> bool:
        """Whether sums over all rows come from the moments."""
        if not constant_curvature(problem.loss) or callable(self.gradient):
            return False
        data = problem.data
        reads: float = self.max_iter
        if self.rows_a_step(data.n_rows) and not self.is_adaptive and suits_padding(data):
            # They would only save adding up the objective, from rows that lie in the cache.
            reads = reads / 2 if data.size > WORTH_MOMENTS else 0
        pays = reads > 2 + data.n_features / FEATURES_A_READ
        return (pays or self.tol is not None) and setup.has_small_moments(problem)

    def solve(self, problem: Problem, init: Params | None = None) -> Solution:
        data, problem = problem.data, setup.with_pinned_functions(problem)
        on_moments = self.uses_moments(problem)
        span = None if on_moments else self._span(problem, init)
        if span is not None:
            data, problem = span.problem.data, span.problem
        if on_moments or (self.tol is not None and setup.has_small_moments(problem)):
            data.moments()
        elif self.is_adaptive or self.tol is not None:
            data.marginals()
        rows = self.rows_a_step(data.n_rows) or (data.n_features if on_moments else data.n_rows)
        on_host = setup.is_quicker_on_host(data, rows * data.n_features)
        if on_host and data.is_placed and (self.rows_a_step(data.n_rows) or not on_moments):
            problem = replace(
                problem, data=replace(data, X=np.asarray(data.X), Y=np.asarray(data.Y))
            )
        solutions = []
        with setup.on_host_if(on_host), progress("targets", data.n_targets) as advance:
            for index in range(data.n_targets):
                start = None if init is None else Params(init.coef[index], init.intercept[index])
                solution = self._solve_target(problem.target(index), start, on_moments)
                solutions.append(solution if span is None else span.in_features(solution))
                advance(1)
        return stack(solutions)

    def _span(self, problem: Problem, init: Params | None) -> Span | None:
        """For a descent from zero in which no step or gap looks at single features."""
        is_plain = not (self.is_adaptive or self.optimizer is not None or callable(self.gradient))
        return Span.of(problem) if is_plain and self.tol is None and init is None else None

    def _solve_target(self, problem: Problem, init: Params | None, on_moments: bool) -> Solution:
        data = problem.data
        # Only what is needed is computed, since each of these may cost a pass.
        baseline = Baseline.of(problem) if self.is_adaptive or self.tol is not None else None
        centre = problem.marginals().x_mean if self.is_adaptive else None
        task = setup.in_precision(self._task(problem, centre, on_moments), data.Y.dtype)
        make_room_for(task)
        n_rows = data.n_rows if task.rows is None else len(task.rows)
        work = data.n_features * (data.n_features if task.rows is None else n_rows)
        threaded = (
            not on_moments and isinstance(task.all_rows.X, Borrowed) and work >= WORTH_THREADS
        )

        def evaluate(params: Params) -> Point:
            params = setup.in_precision(params, data.Y.dtype)
            return task.evaluate_in_threads(params) if threaded else task.evaluate(params)

        best_constant = baseline.intercept if baseline else 0.0
        start = setup.starting_point(problem, init, centre, best_constant)
        start = setup.in_precision(start, data.Y.dtype)
        # A batch's length is compiled in, so it goes by the padded rows.
        plan = self._plan(problem, baseline, centre, start, evaluate, self.rows_a_step(n_rows))
        plan = setup.in_precision(plan, data.Y.dtype)
        state = passes.begin(task, plan, evaluate(start) if threaded else start)
        advance = passes.advance_in_threads if threaded else passes.advance
        advance = functools.partial(advance, task, plan)
        work = work if plan.batch_size is None else max(work, LEAST_WORK)
        work = max(1, work // CARD_SPEED_UP) if not tracing() and data.on_accelerator else work
        state, history = run(advance, state, self.max_iter, work, self.tol is not None)
        ending = state.answer, state.status, state.n_iter, state.gap
        answer, status, n_iter, gap = ending if tracing() else jax.tree.map(np.asarray, ending)
        if not tracing() and status == Status.DIVERGED and n_iter == 0:
            data.check_values()  # Any NaN or infinity in X reaches the first gradient.
            raise ValueError(
                "the loss and the penalty must have finite values and gradients where the descent "
                "starts: check your own functions there, rescale the data, or pass another init"
            )
        recorded = history.params and setup.uncentred(history.params, centre)
        params, name = setup.uncentred(answer, centre), type(self).__name__.lower()
        history = History(history.objective, recorded)
        return Solution(params, status, n_iter, gap, name, history)

    def _task(self, problem: Problem, centre: Array | None, on_moments: bool) -> Task:
        rows = moments = None
        if on_moments:
            moments = problem.moments()._replace(x_mean=setup.mean_left(problem, centre))
        if not on_moments or self.rows_a_step(problem.data.n_rows):
            is_own = callable(self.gradient)
            whole = is_own or isinstance(self.slopes, RememberedSlopes)
            rows = rows_where_they_lie(problem.data, centre, dense=is_own, whole_batches=whole)
        task = Task(
            rows,
            moments,
            problem.loss,
            problem.penalty,
            setup.terms_of(problem),
            bounded=problem.bounds is not None,
            fit_intercept=problem.fit_intercept,
            gradient=setup.pinned_gradient(self.gradient, problem),
            proximal=self.l1 == "proximal",
        )
        if task.own_prox and task.bounded:
            raise ValueError("bounds cannot be added to a penalty's own prox: apply them inside it")
        if task.own_prox and self.optimizer is not None:
            raise ValueError("optimizer cannot take a penalty's own prox: leave optimizer out")
        return task

    def _plan(
        self,
        problem: Problem,
        baseline: Baseline | None,
        centre: Array | None,
        start: Params,
        evaluate: Callable[[Params], Point],
        batch_size: int | None,
    ) -> passes.Plan:
        xp = namespace()
        # With no gap, the loss at zero only sets the scale of divergence, as the start does too.
        is_known = self.tol is None and setup.is_zero(start)
        at_zero = 0.0 if is_known else setup.loss_at_zero(problem)
        certificate: BoundedGap | EstimatedGap | None = None
        unit, tol = 0.0, None
        if self.tol is not None and baseline is not None:
            tol = xp.asarray(self.tol_for(problem.data), problem.data.Y.dtype)
            # A constant y leaves no unit, yet a descent from zero still has to reach it.
            unit = xp.where(baseline.loss > 0, baseline.loss, xp.where(at_zero > 0, at_zero, 1))
            if constant_curvature(problem.loss) and not isinstance(problem.penalty, Custom):
                certificate = BoundedGap.of(
                    problem, tol, lambda params: evaluate(setup.centred(params, centre)).objective
                )
            else:
                certificate = EstimatedGap.of(problem, centre, baseline.curvature)
        return passes.Plan(
            self._rule(problem, baseline, 0.0 if tol is None else (tol >= LOOSE_TOL) * tol * unit),
            self._slopes(problem, batch_size),
            certificate,
            unit,
            at_zero,
            tol,
            int(self.max_iter),
            self.order_seed(),
            batch_size,
            bool(self.record_params),
        )

    def _slopes(self, problem: Problem, batch_size: int | None) -> Slopes:
        is_sgd = batch_size == 1 and type(self.slopes) is Slopes and self.gradient == "autodiff"
        carries_more = callable(self.learning_rate) or self.optimizer is not None
        in_pairs = is_sgd and not carries_more and pairs.suit(problem)
        return pairs.RowSlopes() if in_pairs else self.slopes

    def _rule(
        self, problem: Problem, baseline: Baseline | None, harmless_noise: Array = 0.0
    ) -> Rule:
        if self.optimizer is not None:
            return Optimizer(self.optimizer)
        if callable(self.learning_rate):
            return GivenRate(None, pin(self.learning_rate, operator.call, 0))
        if not self.is_adaptive or baseline is None:
            return GivenRate(namespace().asarray(self.learning_rate, float), None)
        of_loss = baseline.curvature * problem.marginals().variance
        steps = problem.penalty.steps(ratio(1, of_loss + setup.penalty_curvature(problem)))
        metric = Params(steps, 1 / baseline.curvature)
        batch_size = self.rows_a_step(problem.data.n_rows)
        if batch_size is None:
            return SpectralRate(metric)
        return AnnealedRate(
            metric, baseline.curvature, float(batch_size), harmless_noise, self.slopes.noisy
        )
