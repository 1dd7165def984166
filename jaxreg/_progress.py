"""A progress bar that appears once work has lasted a while, where someone can see it."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

QUIET_SECONDS = 2.0

_enabled = True
_inside_task: ContextVar[bool] = ContextVar("inside_task", default=False)


def set_progress(enabled: bool) -> None:
    """Turn progress bars on or off for the whole process. They start out on."""
    global _enabled
    _enabled = enabled


@contextmanager
def progress(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that records finished steps. Of nested tasks, the outermost has the bar."""
    if total == 1:  # One step has no progress to show, but a task inside it may.
        yield lambda steps: None
        return
    wanted = _enabled and not _inside_task.get()
    due, done, bar = time.monotonic() + QUIET_SECONDS, 0, None

    def advance(steps: int) -> None:
        nonlocal done, bar
        done += steps
        if bar is not None:
            bar.update(steps)
        elif wanted and time.monotonic() >= due and _watched():
            from tqdm import tqdm

            bar = cleanup.enter_context(tqdm(None, description, total, initial=done, leave=False))

    with ExitStack() as cleanup:
        cleanup.callback(_inside_task.reset, _inside_task.set(True))
        yield advance


def _watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
