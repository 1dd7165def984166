"""Work on blocks in parallel: one thread a core, each with single-threaded BLAS.

On tall blocks this is more than twice as fast as leaving the threading to BLAS.
"""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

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
WORKER = "jaxreg-worker"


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
    return ThreadPoolExecutor(workers, WORKER)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def map_reduce(
    work: Callable[[Item], Result],
    combine: Callable[[Result, Result], Result],
    items: Sequence[Item],
    description: str,
    most_threads: int,
) -> Result:
    """Fold the results in the items' order, so that the total does not depend on timing."""
    if len(items) == 1 or threading.current_thread().name.startswith(WORKER):
        return functools.reduce(combine, map(work, items))
    size = min(max(len(items) // 16, 1), MOST_ITEMS_A_TASK)
    tasks = [items[start : start + size] for start in range(0, len(items), size)]
    device = jax.default_device.value

    def run(task: Sequence[Item]) -> Result:
        with full_precision(), jax.default_device(device):  # JAX's settings belong to a thread.
            return functools.reduce(combine, map(work, task))

    total: Any = None
    with single_threaded_blas as threads, progress(description, len(tasks)) as advance:
        pool = _pool(workers := min(threads, most_threads))
        # A short queue bounds the memory of waiting results, and the wait after Ctrl-C.
        queue: deque[Future[Result]] = deque(pool.submit(run, t) for t in tasks[: 2 * workers])
        try:
            for position in range(len(tasks)):
                result = queue[0].result()
                queue.popleft()
                if position + 2 * workers < len(tasks):
                    queue.append(pool.submit(run, tasks[position + 2 * workers]))
                total = combine(total, result) if position else result
                advance(1)
        finally:
            wait([future for future in queue if not future.cancel()])
    return total
