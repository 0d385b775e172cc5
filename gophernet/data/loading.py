"""Loading a data set, by name or path, as an encoded `Problem`."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from gophernet.wording import listing

from .builtin import datasets
from .contents import Contents
from .encode.preprocessors import Block
from .encode.text.embedding import Embedder
from .encoder import Encoder
from .listed import read_listed
from .pictures.folders import PhotoReading, is_picture_folder, read_picture_folder
from .pictures.styles import is_photo_style
from .problem import Problem
from .read.formats import is_data_file, read_tables
from .read.formats.go_formats import as_prepared
from .read.table import Hints
from .sources import DataOptions, Source


def load_problem(
    source: str | os.PathLike[str],
    *,
    input_range: Sequence[float] | None = None,
    photo_reading: PhotoReading | None = None,
    load_embedder: Callable[[str], Embedder] | None = None,
    **options: Any,
) -> Problem:
    """Read a data set and encode it for training.

    Args:
        source: A file, a folder of pictures or of IDX files, or a name. A name means `NAME.data` in the working folder,
            or else a built-in set.
        input_range: Map the inputs onto (low, high). By default images and `.data` rows are 0–1, and a table's numbers
            are standardised.
        photo_reading: Has pictures read for a pretrained model. `transfer.plan` passes it.
        load_embedder: Loads the sentence model that the option `pretrained` names. `transfer.plan` passes it too.
        **options: The fields of `DataOptions`, such as `target="price"` or `ignore=["id"]`.
    """
    described = Source(os.fspath(source), datasets.is_built_in(source), DataOptions.of(**options))
    return load_source(described, input_range, photo_reading=photo_reading, load_embedder=load_embedder)


def load_source(
    source: Source,
    input_range: Sequence[float] | None = None,
    encoder: Encoder | None = None,
    held: np.ndarray | None = None,
    photo_reading: PhotoReading | None = None,
    load_embedder: Callable[[str], Embedder] | None = None,
    find_pictures: bool = True,
) -> Problem:
    """As `load_problem`. Given the `encoder` that was once fitted on this data, it uses that and fits none.

    It then also skips the search for duplicates. `held` gives the test rows if they differ from the default split.
    Without `find_pictures`, no file is opened that the table's cells name.
    """
    if source.built_in:
        contents = Contents(source.location, source, *datasets.tables(source.location))
    else:
        contents = _read(source, encoder.hints() if encoder else Hints(), _as_trained(encoder) or photo_reading)
        if find_pictures and (not encoder or encoder.image_shape):
            listed = read_listed(contents.table, source.options, _as_trained(encoder) or photo_reading)
            contents = Contents(contents.name, source, listed) if listed else contents
    if load_embedder and source.options.pretrained:
        contents.embedder = cache(partial(load_embedder, source.options.pretrained))
    return Problem.of(contents, input_range, encoder, held)


def _as_trained(encoder: Encoder | None) -> PhotoReading | None:
    block = encoder.preprocessor if encoder else None
    if isinstance(block, Block) and is_photo_style(block.picture):
        return lambda _: (block.picture, block.image_shape)
    return None


def _read(source: Source, hints: Hints, photo_reading: PhotoReading | None) -> Contents:
    options, path = source.options, _find(source.location)
    if is_picture_folder(path):
        return Contents(problem_name(source.location), source, *read_picture_folder(path, photo_reading))
    mentioned = (options.target, *(options.ordered or ()), *options.ignore, *options.categorical, *options.numeric)
    mentioned += options.text
    known = [text for text in mentioned if text and not re.fullmatch(r"(column )?-?\d+|first|last", text)]
    given = ("header", "header_line", "decimal", "encoding", "sheet", "target")
    hints = replace(hints, known=known, usual_decimal=None, **{name: getattr(options, name) for name in given})
    contents = Contents(problem_name(source.location), source, *read_tables(path, hints))
    if is_data_file(path):
        if options.target is None and contents.table.target is None:
            outputs = options.outputs or (1 if options.task == "regression" else None)
            outputs = outputs or (None if options.inputs else len(options.labels))
            contents.table = as_prepared(contents.table, options.inputs, outputs) or contents.table
        if not contents.test_file and (test_path := path.parent / "data" / "test" / path.name).is_file():
            contents.test_file = test_path
        if path != Path(source.location):  # NAME resolved to NAME.data, which has no holdout by default
            contents.holdout = 0
    return contents


def _find(location: str) -> Path:
    path, prepared = Path(location), Path(f"{location}.data")
    if prepared.is_file() and not path.is_file():
        return prepared
    if path.exists():
        return path
    near = get_close_matches(str(path), [*datasets.NAMES, *map(str, path.parent.glob("*.*"))], 1, 0.75)
    advice = f"Did you mean {near[0]}?" if near else f"The built-in sets are {listing(datasets.NAMES)}."
    raise FileNotFoundError(f"There is no file {path}{'' if path.suffix else f' or {prepared}'}. {advice}")


def problem_name(source: str | os.PathLike[str]) -> str:
    """The name that runs on `source` go by: a built-in set's or a folder's own, or a file's stem."""
    path = Path(os.path.abspath(source))
    if path.is_dir() or Path(f"{path}.data").is_file():
        return path.name
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem
