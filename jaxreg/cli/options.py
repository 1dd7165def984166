"""Options that several commands share, and the checks that need no table."""

import functools
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

FIGURE_FORMATS = (".png", ".svg", ".pdf", ".jpg")

Decorator = Callable[[Any], Any]


def output(*names: str, **settings: Any) -> Decorator:
    """A file to write. A fault in its name shows now, and not after a long fit."""
    settings.setdefault("callback", _check_folder)
    return click.option(*names, type=click.Path(dir_okay=False, writable=True), **settings)


def figure(*names: str, **settings: Any) -> Decorator:
    return output(*names, callback=_check_figure, show_default=True, **settings)


def _check_folder(context: click.Context, option: click.Parameter, file: str | None) -> str | None:
    if file is not None and not os.path.isdir(folder := Path(file).parent):
        raise click.BadParameter(f"there is no folder {str(folder)!r}.")
    return file


def _check_figure(context: click.Context, option: click.Parameter, file: str | None) -> str | None:
    if file is not None and Path(file).suffix.lower() not in FIGURE_FORMATS:
        raise click.BadParameter(f"the name must end in one of {', '.join(FIGURE_FORMATS)}.")
    return _check_folder(context, option, file)


def _check_separator(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(text or "", text)
    if text is not None and (len(text) != 1 or text in '"\r\n'):
        raise click.BadParameter("give one character, 'tab' or 'space'.")
    return text


def _check_encoding(context: click.Context, option: click.Parameter, name: str | None) -> Any:
    try:
        "a".encode(name or "utf-8")
    except LookupError as error:
        raise click.BadParameter(str(error)) from error
    return name


def _check_finite(context: click.Context, option: click.Parameter, value: float | None) -> Any:
    if value is not None and not math.isfinite(value):
        raise click.BadParameter(f"{value} is not a finite number.")
    return value


def number(*names: str, within: click.FloatRange, **settings: Any) -> Decorator:
    return click.option(*names, type=within, callback=_check_finite, metavar="NUMBER", **settings)


def count(*names: str, least: int, **settings: Any) -> Decorator:
    return click.option(*names, type=click.IntRange(least), metavar="N", **settings)


def columns(*names: str, help: str) -> Decorator:
    return click.option(*names, multiple=True, metavar="A,B,…", help=help)


def _together(*decorators: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda f, add: add(f), reversed(decorators), command)


table_file = _together(
    click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True)),
    click.option("--separator", callback=_check_separator, help="One character, 'tab' or 'space'."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option(
        "--header/--no-header",
        default=None,
        help="Whether the first row names the columns. If not, they are column1, column2, …",
    ),
    count("--skip", least=0, default=0, help="Pass over this many lines at the top."),
    click.option("--encoding", callback=_check_encoding, help="Of the text, if it is not UTF-8."),
    click.option(
        "--trust-quotes",
        is_flag=True,
        help="Take quoted text for one cell even if its lines look like rows.",
    ),
)

problem = _together(
    click.option("--target", "-t", required=True, metavar="COLUMN", help="What to predict."),
    click.option(
        "--model",
        "-m",
        type=click.Choice(["ols", "ridge", "lasso", "elastic-net"]),
        default="ols",
        show_default=True,
    ),
    number(
        "--alpha",
        within=click.FloatRange(0),
        help="The penalty's strength, as in scikit-learn. If omitted, cross-validation chooses it.",
    ),
    number("--l1-ratio", within=click.FloatRange(0, 1), help="The elastic net's; 0.5 if omitted."),
    count("--degree", least=1, default=1, help="Fit a polynomial of this degree."),
    click.option("--standardize", is_flag=True, help="Penalise the standardised coefficients."),
    columns("--features", help="Use these columns, in place of all the others."),
    columns("--exclude", help="Leave these columns out."),
    columns("--categories", help="One-hot encode these columns, whatever they hold."),
    click.option("--weights", metavar="COLUMN", help="Each row's weight."),
    click.option("--drop-missing", is_flag=True, help="Drop the rows that have a missing value."),
    count("--seed", least=0, default=0, help="Seeds the held-out rows, and SGD and MBGD."),
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object."),
)


def check_model(model: str, **given: Any) -> None:
    """An option that the model has no use for is more likely a slip than a wish."""
    unused = {"alpha", "cv", "rule"} if model == "ols" else set()
    if model != "elastic-net":
        unused.add("l1_ratio")
    for name in sorted(unused):
        if given.get(name) is not None:
            raise click.UsageError(f"--{name.replace('_', '-')} does not apply to --model {model}.")
    if given["alpha"] is not None and (given.get("cv") or given.get("rule")):
        raise click.UsageError("--cv and --rule choose alpha, so they do not go with --alpha.")


def check_distinct(*files: str | None) -> None:
    """No output may take the place of an input, or of another output."""
    named = [os.path.realpath(file) for file in files if file and file != "-"]
    if len(set(named)) < len(named):
        raise click.UsageError("the same file is named twice, and would be overwritten.")
