"""Work on blocks in parallel: one thread a core, each with single-threaded BLAS.

On tall blocks this is more than twice as fast as leaving the threading to BLAS.
"""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import copy_context
from typing import Any, Generic, TypeVar

import jax
import numpy as np
import scipy.linalg  # noqa: F401  Loads SciPy's own BLAS, so that the controller finds it too.
from threadpoolctl import ThreadpoolController

from jaxreg._arrays import Array, full_precision
from jaxreg._progress import progress

Item = TypeVar("Item")
Result = TypeVar("Result")

WORTH_THREADS = 2**20
"""In entries of a matrix."""
NEVER_THREADED = 2**17
"""BLAS keeps a product of fewer operations on one core by itself."""
MOST_ITEMS_A_TASK = 8


class _BlasLimit:
    """Holds BLAS to one thread, and gives how many it had: those are the caller's to use.

    The limit is process-wide, so the first caller in sets it and the last one out lifts it.
    """

    def __init__(self) -> None:
        self.lock, self.users = threading.Lock(), 0
        self.before: list[int] = []

    @functools.cached_property
    def libraries(self) -> Any:
        return ThreadpoolController().select(user_api="blas").lib_controllers

    def __enter__(self) -> int:
        with self.lock:
            if self.users == 0:
                self.before = [library.get_num_threads() for library in self.libraries]
                for library in self.libraries:
                    library.set_num_threads(1)
            self.users += 1
            return max(self.before, default=1)

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if self.users == 0:
                for library, count in zip(self.libraries, self.before, strict=True):
                    library.set_num_threads(count)


single_threaded_blas = _BlasLimit()


def blas_for(size: int, operations: int = NEVER_THREADED) -> AbstractContextManager[Any]:
    """One thread on small matrices, where NumPy's and SciPy's threads spin against each other."""
    needs_limit = size < WORTH_THREADS and operations >= NEVER_THREADED
    return single_threaded_blas if needs_limit else nullcontext()


def dot(left: Array, right: Array) -> Array:
    """`left @ right`. NumPy's `@` keeps the GIL if the result is small, and its `dot` may copy."""
    is_numpy = type(left) is np.ndarray and type(right) is np.ndarray
    return left.dot(right) if is_numpy and left.flags.forc and right.flags.forc else left @ right


@functools.cache
def _pool(workers: int) -> ThreadPoolExecutor:
    """Starting threads takes as long as a small pass, so they are kept."""
    return ThreadPoolExecutor(workers, "jaxreg-worker")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def map_reduce(
    work: Callable[[Item], Result],
    combine: Callable[[Result, Result], Result],
    items: Sequence[Item],
    description: str,
    most_threads: int,
) -> Result:
    """Fold the results in the items' order, so that the total does not depend on timing.

    The caller works too. Waking it for each result would cost a short pass a third of its time.
    """
    if len(items) == 1:
        return work(items[0])
    size = min(max(len(items) // 16, 1), MOST_ITEMS_A_TASK)
    tasks = deque(enumerate(items[start : start + size] for start in range(0, len(items), size)))
    total, device = _OrderedTotal(combine), jax.default_device.value

    def take_tasks(report: Callable[[int], None]) -> None:
        reported = 0
        with full_precision(), jax.default_device(device):  # JAX's settings belong to a thread.
            try:
                for position, task in _drained(tasks):
                    total.add(position, functools.reduce(combine, map(work, task)))
                    before, reported = reported, total.count
                    report(reported - before)
            finally:
                tasks.clear()  # After an error or Ctrl-C, the others stop too.

    with single_threaded_blas as threads, progress(description, len(tasks)) as advance:
        helpers = [
            _pool(threads - 1).submit(copy_context().run, take_tasks, lambda _: None)
            for _ in range(min(threads, most_threads, len(tasks)) - 1)
        ]
        try:
            take_tasks(advance)
        finally:
            helpers = [helper for helper in helpers if not helper.cancel()]
            errors = [error for helper in helpers if (error := helper.exception())]
    if errors:
        raise errors[0]
    return total.value


def _drained(queue: deque[Item]) -> Iterator[Item]:
    """Safe to share between threads."""
    with suppress(IndexError):
        while True:
            yield queue.popleft()


class _OrderedTotal(Generic[Result]):
    """Takes results from any thread in any order, and folds them by position."""

    value: Result

    def __init__(self, combine: Callable[[Result, Result], Result]) -> None:
        self.combine, self.lock, self.count = combine, threading.Lock(), 0
        self.early: dict[int, Result] = {}

    def add(self, position: int, result: Result) -> None:
        with self.lock:
            self.early[position] = result
            while self.count in self.early:
                result = self.early.pop(self.count)
                self.value = self.combine(self.value, result) if self.count else result
                self.count += 1
