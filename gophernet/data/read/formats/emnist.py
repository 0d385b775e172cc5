"""EMNIST, whose files hold each image transposed and number the letters."""

import re
import string
from dataclasses import replace

import numpy as np

from gophernet.data.read.columns import TextColumn
from gophernet.data.read.table import Table

_MERGED = string.digits + string.ascii_uppercase + "abdefghnqrt"  # the other small letters count as their capitals
_CHARACTERS = {  # of each part of the set, by class number
    "balanced": _MERGED,
    "bymerge": _MERGED,
    "byclass": string.digits + string.ascii_uppercase + string.ascii_lowercase,
    "letters": "?" + string.ascii_uppercase,
    "digits": string.digits,
    "mnist": string.digits,
}
_FILE_NAME = re.compile(rf"(?i)emnist[-_]({'|'.join(_CHARACTERS)})[-_](train|test)([-_]images|\.csv)")


def decode_emnist(table: Table, file_name: str) -> Table:
    """The table of a file named as EMNIST's are, with upright images and characters for classes. Others as they are."""
    named = _FILE_NAME.match(file_name)
    if not named or len(table.columns) != 785:
        return table
    at = table.target or 0  # the CSV copies have the class first
    stored = table.block([index for index in range(785) if index != at])
    pixels = stored.reshape(-1, 28, 28).transpose(0, 2, 1).reshape(-1, 784)
    target = table.columns[at]
    characters = np.array(list(_CHARACTERS[named[1].lower()]))
    if np.isin(target.numbers, np.arange(len(characters))).all():
        target = TextColumn.of(characters[target.numbers.astype(int)].tolist())
    notes = [*table.notes, "Turned the images upright, as EMNIST stores them transposed"]
    return replace(Table.of_arrays(table.source, pixels, target), image_shape=(1, 28, 28), notes=notes)
