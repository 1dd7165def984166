"""Count what XLA compiles."""

from contextlib import contextmanager

import jax.monitoring


@contextmanager
def compilations():
    """Yield a list that gains an entry for each program compiled inside the block."""
    seen = []

    def listen(event, duration, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
