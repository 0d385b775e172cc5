"""ONNX export from the primitive graph: `batch_size` frees the batch size, and `operators` translates each op."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

import minigrad as mg
from gophernet.extras import require
from gophernet.files import write_atomically
from gophernet.nn import Module
from gophernet.training.inputs import as_array
from gophernet.training.prediction import in_mode

from .batch_size import trace


def export_onnx(
    model: Callable[..., Any],
    path: str | os.PathLike[str],
    example: Any,
    *,
    labels: Sequence[str] | None = None,
    metadata: Mapping[str, str] | None = None,
    free_batch: bool = True,
) -> None:
    """Write what `model` computes in evaluation mode as an ONNX file.

    Args:
        model: A `Module`, or any function of tensors. It returns a tensor, a tuple of them, or a dict that names them.
        path: The file to write, ending in `.onnx`.
        example: One or more rows of input, or a tuple of such arrays. The file takes their dtype and row shape.
        labels: The name of each class. Adds an output `label`, which names the highest score of the first output.
        metadata: Text to keep in the file.
        free_batch: Whether the file takes any number of rows, or just as many as `example` has.

    Raises:
        ValueError: The model cannot be exported faithfully. The message says why, and nothing is written.
    """
    require("onnx", "onnx")
    from .operators import lower
    from .protobuf import Writer

    if Path(path).suffix.lower() != ".onnx":
        raise ValueError(f"An ONNX file's name ends in .onnx, and {path} does not. Choose another name.")
    examples = [as_array("The example", x) for x in (example if isinstance(example, tuple) else [example])]
    with in_mode(model, training=False) if isinstance(model, Module) else nullcontext(), mg.no_grad():
        program = trace(model, examples, free_batch)
    writer = Writer()
    outputs = lower(program, writer)
    notes = dict(metadata or {})
    if labels is not None:
        names, scores = [str(label) for label in labels], next(iter(outputs.values()))
        if scores.shape[-1:] != (len(names),) or "label" in outputs:
            raise ValueError(
                f"There are {len(names)} labels. Give one for each score on the last axis of the model's first output, "
                "and name no output 'label'."
            )
        best = writer.ArgMax(scores, axis=-1, keepdims=0)
        outputs["label"] = writer.Gather(writer.constant(np.array(names, object)), best).shaped(scores.shape[:-1])
        notes["labels"] = json.dumps(names)
    write_atomically(path, writer.finish(outputs, notes))
