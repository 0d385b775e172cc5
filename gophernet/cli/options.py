"""Flags that several commands share."""

import functools
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from gophernet.experiments.recipes import CHOICES, LIMITS, PAIRS, PRESETS, SWITCHES, checked, flag, spell
from gophernet.experiments.sources import Source

Command = Callable[..., Any]

_RECIPE_HELP = {
    "layers": "Layers, counting input and output: 3 is one hidden layer.",
    "hidden": "Nodes in each hidden layer.",
    "epochs": "Passes over the training rows.  [default: 6, or more for small data]",
    "rate": "Learning rate, at its highest.",
    "activator": "Of the hidden layers.",
    "output_activator": "Of the last layer. Makes the loss squared.",
    "loss": "[default: cross-entropy, or squared for a regression]",
    "targets": "What the wrong outputs and the right one are trained toward. Makes the loss squared.",
    "input_range": "Map the inputs onto this range.",
    "optimizer": "",
    "batch_size": "Rows to an update.",
    "schedule": "How the rate changes.",
    "weight_decay": "Pull of the weights toward zero.",
    "dropout": "Share of hidden nodes to drop in training.",
    "smoothing": "Label smoothing, for cross-entropy.",
    "augment": "Turn, scale and shift training images by up to this share.",
    "channels": "Channels of the first convolution, for images; 0 for no convolutions.",
    "bias": "Give the layers biases.",
    "shuffle": "Shuffle the rows each epoch.",
}
_WORDS = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False}


def stacked(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Several decorators as one, listed in the order of the help."""
    return lambda command: functools.reduce(lambda inner, decorate: decorate(inner), reversed(decorators), command)


def _complete_run_name(ctx: click.Context, _: click.Parameter, start: str) -> list[CompletionItem]:
    from gophernet.experiments.runs import list_runs

    with warnings.catch_warnings(action="ignore"):
        names = sorted({run.name for run in list_runs(ctx.params.get("out") or "out")})
    return _names_or_files(names, start)


def _complete_data(ctx: click.Context, _: click.Parameter, start: str) -> list[CompletionItem]:
    from gophernet.data import datasets

    return _names_or_files([*datasets.NAMES, *map(str, sorted(Path().iterdir()))], start)


def _names_or_files(names: list[str], start: str) -> list[CompletionItem]:
    matches = [CompletionItem(name) for name in names if name.startswith(start) and not Path(name).is_dir()]
    return matches or [CompletionItem(start, type="file")]


name_argument = functools.partial(click.argument, "name", shell_complete=_complete_run_name)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
out_option = click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="out",
    show_default=True,
    metavar="DIR",
    help="The folder of runs.",
)


def run_options(command: Command) -> Command:
    """Add NAME, --run and --out, and pass the command the `run` that they pick."""

    @name_argument()
    @click.option("--run", "run_id", metavar="ID", help="This run, not the best. The start of its id will do.")
    @out_option
    @functools.wraps(command)
    def with_run(name: str, run_id: str | None, out: Path, **others: Any) -> Any:
        from gophernet.experiments.runs import find_run

        return command(run=find_run(name, out, run_id), **others)

    return with_run


_COLUMN: dict[str, Any] = {"multiple": True, "metavar": "COLUMN"}
_DATA_OPTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "target": ("--target", {"metavar": "COLUMN", "help": "The column to predict, by name or position from 1."}),
    "test": ("--test", {"type": click.Path(), "metavar": "FILE", "help": "Test on this file."}),
    "holdout": ("--holdout", {"type": float, "metavar": "SHARE", "help": "Rows to test on, without test data."}),
    "task": ("--task", {"type": click.Choice(["classification", "regression"]), "help": "Override the guess."}),
    "labels": ("--labels", {"metavar": "A,B,…", "help": "The classes, in the order of the outputs."}),
    "inputs": ("--input", {"type": int, "metavar": "N", "help": "Number of inputs, if the data does not show it."}),
    "outputs": ("--output", {"type": int, "metavar": "N", "help": "Number of outputs, likewise."}),
    "ordered": ("--ordered", {**_COLUMN, "metavar": "COLUMN=A,B,…", "help": "A category's order. Repeatable."}),
    "ignore": ("--ignore", {**_COLUMN, "help": "Leave a column out. Repeatable."}),
    "categorical": ("--categorical", {**_COLUMN, "help": "Read a column as categories. Repeatable."}),
    "numeric": ("--numeric", {**_COLUMN, "help": "Read a column as numbers. Repeatable."}),
    "decimal": ("--decimal", {"type": click.Choice([".", ","]), "help": "The file's decimal mark."}),
    "encoding": ("--encoding", {"metavar": "NAME", "help": "The text's encoding, as in cp1251, if not Unicode."}),
    "header": ("--header/--no-header", {"default": None, "help": "Whether the file has a header."}),
}


def data_options(command: Command) -> Command:
    """Add DATA and the flags that say how to read it, and pass the command their `source`."""

    @click.argument("data", shell_complete=_complete_data)
    @stacked(*(click.option(spelling, name, **details) for name, (spelling, details) in _DATA_OPTIONS.items()))
    @functools.wraps(command)
    def with_source(data: str, **others: Any) -> Any:
        from gophernet.data import parse_ordered

        options = {name: value for name in _DATA_OPTIONS if (value := others.pop(name)) not in (None, ())}
        if "labels" in options:
            options["labels"] = options["labels"].split(",")
        if "ordered" in options:
            options["ordered"] = parse_ordered(options["ordered"])
        return command(source=Source(data, options), **others)

    return with_source


def data_flags(source: Source) -> list[str]:
    """The arguments that `data_options` reads back as `source`."""
    args = [source.location]
    for name, value in source.options.items():
        spelling, details = _DATA_OPTIONS[name]
        if name == "header":
            args.append("--header" if value else "--no-header")
        elif name == "ordered":
            args += [f"{spelling}={column}={spell(order)}" for column, order in value.items()]
        else:
            args += [f"{spelling}={spell(each)}" for each in (value if details.get("multiple") else [value])]
    return args


class Setting(click.ParamType):
    """The value of one field of a recipe."""

    def __init__(self, field: str) -> None:
        self.name = self.field = field

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self.parse(value)
        except ValueError as error:
            raise click.UsageError(str(error), ctx) from error

    def parse(self, text: str) -> Any:
        """The value that `text` spells. Raises ValueError, naming what the field can hold."""
        word = text.strip().lower()
        if self.field in PAIRS:
            return checked(self.field, [_number(end) for end in word.split(",")])
        if self.field in SWITCHES:
            return checked(self.field, _WORDS.get(word, word))
        return checked(self.field, _number(word) if self.field in LIMITS else word.replace("_", "-"))

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        if self.field in LIMITS:
            return "N" if isinstance(LIMITS[self.field][0], int) else "X"
        return "LOW,HIGH" if self.field in PAIRS else "yes|no" if self.field in SWITCHES else "NAME"

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        names = ("yes", "no") if self.field in SWITCHES else CHOICES.get(self.field, ())
        return [CompletionItem(name) for name in names if name.startswith(incomplete)]


class Settings(Setting):
    """The values to sweep one field over: `15,30,55`, `10..100`, or pairs such as `0,1/-1,1`."""

    def parse(self, text: str) -> Any:
        from gophernet.experiments.sweep.spaces import span

        one, parts = super().parse, re.split("[,;/]", text)
        if self.field in PAIRS:
            return [one(",".join(parts[at : at + 2])) for at in range(0, len(parts), 2)]
        ranges = (part.partition("..") for part in parts)
        return [span(self.field, one(low), one(high)) if dots else one(low) for low, dots, high in ranges]


def _number(text: str) -> float | str:
    """The number, or else the text, for `checked` to refuse by name."""
    try:
        return int(text) if re.fullmatch(r"\s*[-+]?\d{1,30}\s*", text) else float(text)
    except ValueError:
        return text


def recipe_options(*, sweep: bool) -> Callable[[Command], Command]:
    """Add --preset and a flag for each field of a recipe. The command gets None or () for a flag that is not given."""

    def option(name: str, text: str) -> Callable[[Command], Command]:
        default = getattr(PRESETS["default"], name)
        text = f"One of {', '.join(CHOICES[name])}. {text}" if name in CHOICES else text
        text += "" if default is None else f"  [default: {spell(default)}]"
        return click.option(flag(name), type=(Settings if sweep else Setting)(name), multiple=sweep, help=text)

    return stacked(
        click.option(
            "--preset",
            type=click.Choice(list(PRESETS), case_sensitive=False),
            metavar="NAME",
            help=f"One of {', '.join(PRESETS)}. It sets what the flags below do not.  "
            "[default: table for your own tables, else default]",
        ),
        *(option(name, text) for name, text in _RECIPE_HELP.items()),
        click.option("--seed", type=Setting("seed"), default="0", show_default=True, help="Of every random choice."),
    )
