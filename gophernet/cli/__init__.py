"""The `gophernet` command. This package parses and prints; the work is done in `gophernet.experiments`."""

import errno
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any

import click

from gophernet.experiments.commands import flag
from gophernet.wording import OPTION_SPELLING

from .browsing import import_, runs
from .completion import completion
from .exporting import export, graph, report
from .lab import lab
from .predicting import evaluate, predict
from .printing import note, plain
from .sweeping import sweep
from .training_commands import prepare, train

_INTERRUPTED = 130  # as a shell reports Ctrl-C


@contextmanager
def plain_errors() -> Iterator[None]:
    """Show errors that are the user's to mend, and warnings, as one line each, with options spelled as flags."""
    spelling = OPTION_SPELLING.set(flag)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
            yield
    except BrokenPipeError:
        raise  # click ends quietly when a reader such as `head` has had enough
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}." if error.filename else str(error)
        remedy = " Free some space and try again; finished runs are kept." if error.errno == errno.ENOSPC else ""
        raise click.ClickException(plain(cause + remedy)) from error
    except (ValueError, ImportError) as error:
        raise click.ClickException(plain(str(error))) from error
    except MemoryError as error:
        raise click.ClickException("Out of memory. Use fewer rows, nodes or layers, or a smaller batch.") from error
    except KeyboardInterrupt as error:
        note("\nInterrupted. Finished runs and trials are kept.")
        raise click.exceptions.Exit(_INTERRUPTED) from error
    finally:
        OPTION_SPELLING.reset(spelling)


def with_two_dashes(args: list[str], params: list[click.Parameter]) -> list[str]:
    """The arguments with Go's `-flag` spelled `--flag`. A flag's value is left as it is."""
    valued = {name for param in params if isinstance(param, click.Option) and not param.is_flag for name in param.opts}
    spelled: list[str] = []
    is_value = False
    for arg in args:
        is_go_flag = not is_value and "--" not in spelled and re.match(r"-[a-z][a-z-]+(=|$)", arg)
        spelled.append(f"-{arg}" if is_go_flag else arg)
        is_value = not is_value and spelled[-1] in valued
    return spelled


def powershell_advice(args: list[str]) -> str:
    """How to retype a Go-style flag that PowerShell has cut at a point or a comma, if one looks so."""
    for at, arg in enumerate(args):
        if match := re.fullmatch(r"-([a-z][a-z-]+)=(.*)", arg):
            pieces = list(
                takewhile(lambda piece: not re.match("--?[a-z]", piece) and not Path(piece).exists(), args[at + 1 :])
            )
            pieces = pieces[:1] if pieces and pieces[0].startswith(".") else pieces
            if pieces and (pieces[0][:1] in ".," or match[1] == "query" or pieces[0][:1].isdigit()):
                value = match[2] + "".join(piece if piece[:1] in ".," else f",{piece}" for piece in pieces)
                return f'PowerShell splits a flag with one dash at points and commas. Type --{match[1]} "{value}".'
    return ""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        command = self.get_command(ctx, args[0]) if args else None
        ctx.meta["typed"] = list(args)
        return super().parse_args(ctx, with_two_dashes(args, command.params if command else []))

    def invoke(self, ctx: click.Context) -> Any:
        with plain_errors():
            try:
                return super().invoke(ctx)
            except click.UsageError as error:
                if advice := powershell_advice(ctx.meta["typed"]):
                    raise click.UsageError(advice, error.ctx) from error
                raise


@click.group(
    "gophernet",
    cls=_Commands,
    commands=[train, predict, evaluate, runs, sweep, prepare, import_, graph, report, export, lab, completion],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="gophernet", message="gophernet %(version)s")
def main() -> None:
    """Train small neural networks as native code, and use them.

    Every --flag can also be typed as in Go, with one dash, but PowerShell splits -rate=.1 and -query=0,1.

    \b
    Examples:
      gophernet train digits --hidden=55 --epochs=95 --rate=.1
      gophernet predict digits --file seven.jpg
      gophernet train iris.csv --target species
      gophernet sweep digits --hidden="15,30,55" --rate=".01,.1" --seeds 3
    """
