"""`jaxreg info`: what a bug report needs."""

import platform
from importlib.metadata import version

import click
import jax

from jaxreg.cli.report import table

PACKAGES = (
    *("jaxreg", "jax", "jaxlib", "optax", "numpy", "scipy"),
    *("scikit-learn", "matplotlib", "duckdb", "pyarrow"),
)


def run() -> None:
    versions = [(name, version(name)) for name in PACKAGES]
    click.echo(table([*versions, ("Python", platform.python_version())]))
    click.echo(f"\nSystem: {platform.platform()}")
    for device in jax.devices():
        click.echo(f"Device: {device.device_kind} ({device})")
