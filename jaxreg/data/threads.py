"""Work on blocks in parallel: one thread a core, each with single-threaded BLAS.

On tall blocks this is more than twice as fast as leaving the threading to BLAS.
"""

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  Loads SciPy's own BLAS, so that the controller finds it too.
from threadpoolctl import ThreadpoolController

from jaxreg._arrays import full_precision
from jaxreg._progress import progress

Item = TypeVar("Item")
Result = TypeVar("Result")

SELDOM_THREADED, WORTH_THREADS = 2**10, 2**19
"""In entries of a matrix."""


class _BlasLimit:
    """The limit is process-wide, so the first caller in sets it and the last one out lifts it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.restore = ExitStack()
        self.users = 0

    @functools.cached_property
    def blas(self) -> Any:
        return ThreadpoolController().select(user_api="blas")

    @contextmanager
    def held(self) -> Iterator[int]:
        """Hold BLAS to one thread, and yield how many it had: those are the caller's to use."""
        with self.lock:
            threads = max((library.num_threads for library in self.blas.lib_controllers), default=1)
            if self.users == 0:
                self.restore.enter_context(self.blas.limit(limits=1))
            self.users += 1
        try:
            yield threads
        finally:
            with self.lock:
                self.users -= 1
                if self.users == 0:
                    self.restore.close()


single_threaded_blas = _BlasLimit().held


def blas_for(size: int) -> AbstractContextManager[Any]:
    """One thread for many small products, whose threads would wait long on a busy machine."""
    return single_threaded_blas() if SELDOM_THREADED < size < WORTH_THREADS else nullcontext()


def map_reduce(
    work: Callable[[Item], Result],
    combine: Callable[[Result, Result], Result],
    items: Sequence[Item],
    description: str,
    most_threads: int,
) -> Result:
    """Fold the results in the items' order, so that the total does not depend on timing."""
    if len(items) == 1:
        return work(items[0])

    total: Any = None

    def run(item: Item) -> Result:
        with full_precision():  # JAX's settings belong to a thread.
            return work(item)

    with (
        single_threaded_blas() as threads,
        ThreadPoolExecutor(workers := min(threads, most_threads)) as pool,
        progress(description, len(items)) as advance,
    ):
        # A short queue bounds the memory of waiting results, and the wait after Ctrl-C.
        queue: deque[Future[Result]] = deque(pool.submit(run, i) for i in items[: 2 * workers])
        try:
            for position in range(len(items)):
                result = queue.popleft().result()
                if position + 2 * workers < len(items):
                    queue.append(pool.submit(run, items[position + 2 * workers]))
                total = combine(total, result) if position else result
                advance(1)
        finally:
            pool.shutdown(cancel_futures=True)
    return total
