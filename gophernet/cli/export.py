"""The command that hands a run to other programs."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from .options import run_options
from .printing import note, say

if TYPE_CHECKING:
    from gophernet.experiments.runs import Run


@click.command()
@run_options
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="The .onnx file to write.  [NAME.onnx]",
)
def export(run: "Run", output: Path | None) -> None:
    """Write a run as an ONNX model.

    The model takes any number of rows in the training data's units, and answers with labels or with numbers in the
    target's units.

    \b
    Examples:
      gophernet export digits -o model.onnx
    """
    from gophernet.experiments.runs import file_stem
    from gophernet.interop.onnx.saved_runs import describe_inputs, export_run

    output = output or Path(f"{file_stem(run.name)}.onnx")
    note(f"Using run {run.summary}")
    export_run(run, output)
    note(describe_inputs(run.encoder))
    say(f"Wrote {output}")
