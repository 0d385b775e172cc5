"""Weka's ARFF: a line that declares each column, and then CSV."""

import re
from dataclasses import replace

from gophernet.data.read.cells import unquoted
from gophernet.data.read.delimited import read_delimited, with_double_quotes
from gophernet.data.read.table import Hints, Table

_ATTRIBUTE = r"""(?i)@attribute\s+('.*?(?<!\\)'|".*?"|[^\s{]+)\s*(\{|\w+)"""


def read_arff(lines: list[str], source: str, hints: Hints) -> Table | None:
    """The table, whose target is its last column, as in Weka. None if the lines do not start as ARFF does."""
    start = next((line for line in lines if line.strip() and not line.lstrip().startswith("%")), "")
    if not start.lstrip().lower().startswith("@relation"):
        return None
    at = next((at for at, line in enumerate(lines) if line.lstrip().lower().startswith("@data")), 0)
    attributes = [match for line in lines[:at] if (match := re.match(_ATTRIBUTE, line.strip()))]
    body = ["\n" if line.lstrip().startswith("%") else with_double_quotes(line) for line in lines[at + 1 :]]
    if not attributes:
        raise ValueError(f"{source} is an ARFF file without @attribute lines above a @data line. Copy it again.")
    if any(each[2].lower() == "relational" for each in attributes) or any(line.lstrip()[:1] == "{" for line in body):
        raise ValueError(f"{source} is a sparse or relational ARFF file, which is not read. Save it as CSV in Weka.")
    header = ",".join('"' + unquoted(each[1]).replace('"', '""') + '"' for each in attributes) + "\n"
    hints = replace(hints, header=True, separator=",", decimal=".", known=[each[1] for each in attributes])
    table = read_delimited([*["\n"] * at, header, *body], source, hints)
    table.target = len(attributes) - 1
    table.categorical = {index for index, each in enumerate(attributes) if each[2] == "{"}
    return table
