"""Pictures whose labels stand in a table, beside a column of file names."""

import os
from dataclasses import replace
from pathlib import Path

from gophernet.wording import count_of, listing, option

from .infer.column_kinds import column_called, find_target, is_classification
from .pictures.folders import Classes, PhotoReading, read_classes
from .pictures.opening import is_picture
from .read.columns import TextColumn
from .read.table import Table
from .sources import DataOptions

_SAMPLE = 20  # rows that decide whether a column names pictures
_MAX_COLUMNS, _MAX_FOLDERS = 50, 20  # that are searched, so that an ordinary table is not held up

Found = dict[str, list[Path]]


def read_listed(table: Table, options: DataOptions, reading: PhotoReading | None) -> Table | None:
    """The pictures that a table lists, as a folder of them would be read. None if it is no list of pictures."""
    if table.target is not None or not 1 < len(table.columns) <= _MAX_COLUMNS:
        return None
    first_row = [column.text(0) for column in table.columns]
    if not table.header and options.target and options.target in first_row and not options.target.isdecimal():
        table = replace(table.without([0]), header=first_row)
    target = None if options.target is None else column_called(table, options.target, "target")
    ignored = {column_called(table, name, "ignore") for name in options.ignore}
    free = [at for at in range(len(table.columns)) if at not in ignored and at != target]
    purposes = "text", "categorical", "numeric", "ordered"
    described = {column_called(table, name, kind) for kind in purposes for name in getattr(options, kind) or ()}
    if described - {target} or not (located := _locate(table, free)):  # to describe an input is to ask for the table
        return None
    at, found = located
    if found and not table.header and not is_picture(first_row[at]) and _name(table, at, 0) not in found:
        # Among cells that are all text, only the files show that the first row is a header.
        return read_listed(replace(table.without([0]), header=first_row), options, reading)
    others = [index for index in free if index != at and not (index == 0 and table.numbers_its_rows)]
    if not found and len(table.columns) > 2 + table.numbers_its_rows:  # an ordinary table, which mentions pictures
        return None
    if target is None:
        target = others[0] if len(others) == 1 else find_target(table, others)
    others = [index for index in others if index != target]
    has_classes = options.task == "classification" or (not options.task and is_classification(table, target, True))
    if not has_classes and (others or _is_numeric(table, at)):
        return None
    if not has_classes:
        raise ValueError(
            f"{table.source}: {table.names[target]} holds quantities, but listed pictures need classes. "
            f"If these are classes, add {option('task', 'classification')}."
        )
    if options.group or options.latest:
        way = "group" if options.group else "latest"
        raise ValueError(
            f"{table.source} lists pictures, which {option(way)} cannot split. Put the test rows in a second table for "
            f"{option('test')}, or learn from the other columns with {option('ignore', table.names[at])}."
        )
    classes, notes = _classes(table.with_gaps(options.missing), at, target, found)
    if others:
        unused = listing(table.names[index] for index in others)
        notes.append(f"Left out {unused}. To learn from those instead, add {option('ignore', table.names[at])}")
    notes.insert(0, f"Took the pictures from {table.names[at]}, and their classes from {table.names[target]}")
    return read_classes(Path(table.source), classes, {}, notes, reading)[0]


def _classes(table: Table, at: int, target: int, found: Found) -> tuple[Classes, list[str]]:
    labels, codes = table.columns[target].categories
    names = {row: _name(table, at, row) for row in range(len(table)) if codes[row] >= 0}
    if missing := [name or f"(none in row {row + 1})" for row, name in names.items() if name not in found]:
        raise FileNotFoundError(
            f"{table.source} names {count_of(len(missing), 'picture')} that cannot be found: {listing(missing, 100)}. "
            "Give paths from the table's folder, or put the pictures in one folder beside it. "
            f"To learn from the other columns instead, add {option('ignore', table.names[at])}."
        )
    if unclear := [name for name in names.values() if len(found[name]) > 1]:
        raise ValueError(f"{table.source}: several pictures are called {listing(unclear)}. Add the extensions.")
    label_of: dict[Path, str] = {}
    classes: Classes = {}
    for row, name in names.items():
        path, label = found[name][0], labels[codes[row]]
        if path not in label_of:
            classes.setdefault(label, []).append(path)
        if label_of.setdefault(path, label) != label:
            raise ValueError(f"{table.place(row)}: {name} is both {label_of[path]} and {label}. Give it one class.")
    if not classes:
        raise ValueError(f"{table.source} has no values in {table.names[target]}. Give each picture's class.")
    skipped = len(table) - len(label_of)
    return classes, [f"Left out {count_of(skipped, 'row')} without a class, or repeated"] if skipped else []


def _name(table: Table, at: int, row: int) -> str:
    return table.columns[at].text(row).replace("\\", "/")


def _locate(table: Table, candidates: list[int]) -> tuple[int, Found] | None:
    """The column of file names, and the files that each name may mean."""
    home, rows = Path(table.source).parent, range(0, len(table), 1 + len(table) // _SAMPLE)
    samples = {at: {_name(table, at, row) for row in rows} - {""} for at in candidates}
    samples = {at: names for at, names in samples.items() if 2 * len(names) > len(rows)}
    explicit = [at for at, names in samples.items() if 2 * sum(map(is_picture, names)) > len(names)]
    # Without extensions, row numbers beside any numbered pictures would match. So the table must hold little else.
    bare = [at for at in samples if len(table.columns) == 2 or not _is_numeric(table, at)]
    if not (columns := explicit or bare):
        return None
    folders = [home, *[path for path in sorted(home.glob("[!.]*/")) if path.is_dir()][:_MAX_FOLDERS]]
    files: dict[Path, Found] = {}

    def find(folder: Path, names: set[str]) -> Found:
        paths = {name: folder / name for name in names if name and not name.startswith("//")}  # no network share
        for parent in {path.parent for path in paths.values()} - files.keys():
            files[parent] = _pictures_by_name(parent)
        return {name: each for name, path in paths.items() if (each := files[path.parent].get(path.name))}

    for at in columns:
        if hits := [
            folder for folder in folders if len(find(folder, samples[at])) > (0 if explicit else len(rows) / 2)
        ]:
            names = {_name(table, at, row) for row in range(len(table))}
            return at, _best(table, {folder: find(folder, names) for folder in hits})
    return (explicit[0], {}) if explicit else None


def _is_numeric(table: Table, at: int) -> bool:
    return not isinstance(table.columns[at], TextColumn) or not table.columns[at].non_numeric.any()


def _best(table: Table, found: dict[Path, Found]) -> Found:
    """From the folder that holds the most names. Among equals, the table's own or the one that is named like it."""
    most, source = max(map(len, found.values())), Path(table.source)
    equal = [folder for folder in found if len(found[folder]) == most]
    chosen = [folder for folder in equal if folder == source.parent]
    chosen = chosen or [folder for folder in equal if folder.name.casefold() == source.stem.casefold()] or equal
    if len(chosen) > 1:
        raise ValueError(f"{source} names pictures that are in each of {listing(chosen)}. Put the folder in each name.")
    return found[chosen[0]]


def _pictures_by_name(folder: Path) -> Found:
    """A folder's pictures, by their names with and without the extension."""
    found: Found = {}
    for path in folder.glob("*") if os.path.isdir(folder) else ():
        for name in (path.name, path.stem) if is_picture(path) else ():
            found.setdefault(name, []).append(path)
    return found
