"""The ways that a command fails, each with its exit code. Click's own usage errors exit with 2."""

import click


class BadInput(click.ClickException):
    """A file cannot be read, written or used as asked."""

    exit_code = 1


class FitFailed(click.ClickException):
    """The solver diverged, or did not converge."""

    exit_code = 3


class Interrupted(click.ClickException):
    exit_code = 130
