"""The `jaxreg` command."""

import atexit
import gc

from jaxreg.cli.commands import main

__all__ = ["main", "run"]


def run() -> None:
    """`main`, in a process of its own. Searching the imports for garbage would take a second."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    main(prog_name="jaxreg")
