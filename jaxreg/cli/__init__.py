"""The `jaxreg` command."""

from jaxreg.cli.commands import main

__all__ = ["main"]
