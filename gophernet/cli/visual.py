"""The commands that make something to look at."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .options import run_options
from .printing import note, say

if TYPE_CHECKING:
    from gophernet.experiments.runs import Run

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@run_options
@click.option("-o", "--output", type=_FILE, metavar="FILE", help="An .svg, .png, .pdf or .dot file.  [NAME.svg]")
@click.option("--depth", type=click.IntRange(0), metavar="N", help="Levels to open: 1 shows layers, 2 their ops.")
@click.option("--gradients", is_flag=True, help="Show the loss, and each gradient on some training rows.")
@click.option("--heat", is_flag=True, help="Colour by gradient size too.")
@click.option("--backward", is_flag=True, help="Add the backward pass.")
def graph(run: "Run", output: Path | None, **options: Any) -> None:
    """Draw a run's network.

    \b
    Examples:
      gophernet graph digits -o net.svg
      gophernet graph digits --depth 2 --heat -o net.png
    """
    from gophernet.experiments.report.network_graph import draw_run
    from gophernet.experiments.runs import file_stem

    output = output or Path(f"{file_stem(run.name)}.svg")
    note(f"Using {run.summary}")
    draw_run(run, output, **options)
    say(f"Wrote {output}")


@click.command()
@run_options
@click.option("-o", "--output", type=_FILE, metavar="FILE", help="The page to write.  [NAME.html]")
def report(run: "Run", output: Path | None) -> None:
    """Write one offline page about a run.

    It has the learning curves, the mistakes, the weights, the graph and the name's latest sweep.

    \b
    Examples:
      gophernet report digits -o report.html
    """
    from gophernet.experiments.report.page import write_report
    from gophernet.experiments.runs import file_stem

    output = output or Path(f"{file_stem(run.name)}.html")
    note(f"Using {run.summary}")
    for omission in write_report(run, output):
        note(omission)
    say(f"Wrote {output}")
