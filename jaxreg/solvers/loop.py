"""The loop that every descent runs in: short scans, repeated while the state is running.

A state is any pytree with `n_iter` and `status`.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg._arrays import Array, PyTree, select, tracing
from jaxreg._progress import progress
from jaxreg.solvers.solution import RUNNING

WORK_A_CALL = 2**23
"""Numbers read in one compiled call: enough to hide its overhead, few enough to interrupt."""
LONGEST_SCAN, TRACED_SCAN = 512, 8


@jax.custom_batching.custom_vmap
def _in_any_member(condition: Array) -> Array:
    """One answer for a whole `vmap` batch. Branching on each member's would copy the data."""
    return condition


@_in_any_member.def_vmap
def _over_members(size: int, batched: list[bool], condition: Array) -> tuple[Array, bool]:
    return _in_any_member(condition.any()), False


def scan_while_running(
    step: Callable[[Any], Any], record: Callable[[Any], PyTree], state: Any, length: int
) -> tuple[Any, PyTree]:
    """`length` steps, of which those after the stop do nothing, and a record of each."""

    # Going backwards, each step is run again, so that only the states between steps are stored.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def step_if_running(state: Any) -> Any:
        return select(state.status == RUNNING, step(state), state)

    def body(state: Any, _: None) -> tuple[Any, PyTree]:
        running = _in_any_member(state.status == RUNNING)
        state = lax.cond(running, step_if_running, lambda state: state, state)
        return state, record(state)

    return lax.scan(body, state, length=length)


def run(
    advance: Callable[[Any, int], tuple[Any, PyTree]],
    state: Any,
    max_iter: int,
    work: int,
    stops_early: bool,
) -> tuple[Any, PyTree]:
    """Call `advance`, a `scan_while_running` that reads `work` numbers a step, until it stops.

    The records are cut to the steps taken. Under a transform they are padded to `max_iter`.
    """
    if tracing():
        return _run_traced(advance, state, max_iter) if stops_early else advance(state, max_iter)
    length = min(max(WORK_A_CALL // work, 1), LONGEST_SCAN)
    pieces: list[PyTree] = []
    with progress("passes", None if stops_early else max_iter) as count:
        while not pieces or np.asarray(state.status) == RUNNING:
            state, records = advance(state, length)
            pieces.append(jax.tree.map(np.asarray, records))
            count(length)
    taken = np.asarray(state.n_iter)
    return state, jax.tree.map(lambda *parts: np.concatenate(parts)[:taken], *pieces)


def _run_traced(
    advance: Callable[[Any, int], tuple[Any, PyTree]], state: Any, max_iter: int
) -> tuple[Any, PyTree]:
    shapes = jax.eval_shape(lambda state: advance(state, 1)[1], state)
    empty = jax.tree.map(
        lambda s: jnp.zeros((max_iter + TRACED_SCAN, *s.shape[1:]), s.dtype), shapes
    )

    def body(carry: tuple[Any, PyTree, Any]) -> tuple[Any, PyTree, Any]:
        state, records, filled = carry
        state, new = advance(state, TRACED_SCAN)
        records = jax.tree.map(
            lambda whole, part: lax.dynamic_update_slice_in_dim(whole, part, filled, 0),
            records,
            new,
        )
        return state, records, filled + TRACED_SCAN

    def unfinished(carry: tuple[Any, PyTree, Any]) -> Array:
        return _in_any_member(carry[0].status == RUNNING) | (carry[2] == 0)

    state, records, filled = lax.while_loop(unfinished, body, (state, empty, 0))
    last_known = jnp.minimum(jnp.arange(max_iter), filled - 1)
    return state, jax.tree.map(lambda whole: whole[last_known], records)
