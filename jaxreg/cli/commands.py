"""The commands and their help. Each imports its work when it runs, so that help is instant."""

import errno
import warnings
from types import SimpleNamespace
from typing import Any

import click

from jaxreg.cli import options
from jaxreg.cli.errors import BadInput, Interrupted

SOLVERS = ("auto", "bgd", "sgd", "mbgd", "svrg", "saga")


class _Commands(click.Group):
    """Puts every expected failure, and every warning, into a plain message."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda text, *_, **__: click.echo(
                    f"Warning: {text}", err=True
                )
                return super().invoke(ctx)
        except KeyboardInterrupt:
            raise Interrupted("interrupted.") from None
        except (OSError, ValueError, MemoryError) as error:
            if getattr(error, "errno", None) == errno.EPIPE:
                raise  # The reader has all that it wants, and Click ends quietly.
            raise BadInput(str(error) or "out of memory.") from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="jaxreg", message="jaxreg %(version)s")
def main() -> None:
    """Linear, polynomial, ridge, lasso and elastic-net regression, from a table file.

    Exit codes: 0 done, 1 a bad file, 2 bad options, 3 the solver failed, 130 interrupted.
    """


@main.command()
@options.problem
@click.option("--solver", type=click.Choice(SOLVERS), default="auto", show_default=True)
@options.number("--tol", within=click.FloatRange(0), help="The gap at which the solver stops.")
@options.count("--max-iter", least=1, help="The most rounds or passes that the solver takes.")
@options.count("--cv", least=2, help="The number of folds that choose alpha.")
@click.option("--rule", type=click.Choice(["min", "1se"]), help="How they choose; min if omitted.")
@options.number(
    "--test-size",
    within=click.FloatRange(0, 1, max_open=True),
    default=0.0,
    help="Hold out this share of the rows, and score the model on them.",
)
@options.output("--save", help="Save the model, for `jaxreg predict` or `jaxreg.load`.")
@options.figure("--plot", help="Save a figure of the fit.")
@options.table_file
def fit(**given: Any) -> None:
    """Fit a model to the table in FILE.

    FILE is CSV, TSV or Parquet, or - for standard input. Text may be gzipped.
    """
    options.check_model(**given)
    options.check_distinct(given["file"], given["save"], given["plot"])
    from jaxreg.cli.fit import run

    run(SimpleNamespace(**given))


@main.command()
@click.argument("model", type=click.Path(exists=True, dir_okay=False))
@options.output("--output", "-o", help="Write here, in place of standard output.")
@options.columns("--features", help="The columns in order, for a model saved without names.")
@click.option("--allow-missing", is_flag=True, help="Write an empty cell for an incomplete row.")
@options.table_file
def predict(**given: Any) -> None:
    """Write a saved MODEL's prediction for each row of FILE, in order, as CSV.

    Columns are matched by name, and those that the model does not use are ignored.
    """
    options.check_distinct(given["model"], given["file"], given["output"])
    from jaxreg.cli.predict import run

    run(SimpleNamespace(**given))


@main.command()
@options.problem
@click.option(
    "--solver",
    "solvers",
    type=click.Choice(SOLVERS),
    multiple=True,
    help="Enter this solver; repeat it for several. If omitted: auto, bgd, sgd and mbgd.",
)
@options.count("--passes", least=1, default=30, show_default=True, help="How many a descent makes.")
@options.figure("--plot", help="Save a figure of the race.")
@options.table_file
def compare(**given: Any) -> None:
    """Race the solvers on the table in FILE, which must fit in memory."""
    options.check_model(**given)
    options.check_distinct(given["file"], given["plot"])
    from jaxreg.cli.compare import run

    run(SimpleNamespace(**given))


@main.command()
@options.figure("--plot", default="jaxreg-demo.png", help="Where to save the figure.")
def demo(plot: str) -> None:
    """Fit four models by three descents to real data."""
    from jaxreg.cli.demo import run

    run(plot)


@main.command()
def info() -> None:
    """Show versions and devices."""
    from jaxreg.cli.info import run

    run()
