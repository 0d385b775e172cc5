"""A folder of pictures, with a subfolder for each class, as a table of pixels."""

import math
import os
import re
import warnings
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from gophernet.wording import count_of, counted, listing, option

from ..read.columns import TextColumn
from ..read.limits import MAX_PHOTO_BYTES, MAX_PICTURES, MAX_VALUES, check_size
from ..read.table import Table
from .opening import is_picture, open_picture
from .styles import is_handwriting, is_photo_style, photo_pixels, training_image

Classes = dict[str, list[Path]]
Routes = dict[Path, tuple[str, ...]]  # the folders above each picture
PhotoReading = Callable[[bool], tuple[str, tuple[int, ...]] | None]
"""Is told whether the pictures are photos. Gives the style and shape that a pretrained model needs, if one is used."""

# A word in a folder's name, as in training_set or seg_test.
_SPLIT_NAME = r"(?<![a-z])(train|val|test|pred|unlabel)(ing|id|idation|ict|iction|l?ed)?(set|data)?(?![a-z])"
_TEST_FOLDER = r"(?i)test(ing)?[ _-]?(set|data|images|\d*)"
_BURST = r"(?i)burst\d+(?=[ _-])"  # how the names of one burst's photos start, as in burst3-12.jpg
_LARGEST_SIDE = 48  # of a square picture. Larger ones take long to train on, and need more of them to learn from
_SMALLEST_PHOTO = 64  # the shorter side
_THREADS = 4
_SAMPLE = 40  # pictures that decide how all are read
_MOST_UNREADABLE = 0.1


def pictures_in(folder: Path) -> list[Path]:
    """The pictures at any depth of a folder, in the order of their names."""
    found = list(islice(_walk(folder), MAX_PICTURES + 1))
    if len(found) > MAX_PICTURES:
        raise ValueError(f"{folder} holds over {MAX_PICTURES:,} pictures, which is the limit. Use a part of it.")
    return found


def _walk(folder: Path) -> Iterator[Path]:
    seen = set()  # a link may lead back to a folder that was visited
    for parent, folders, files in os.walk(folder, followlinks=True):
        seen.add(os.path.realpath(parent))
        visible = filter(is_visible, sorted(folders))
        folders[:] = [name for name in visible if os.path.realpath(Path(parent, name)) not in seen]
        yield from (Path(parent, name) for name in sorted(files) if is_visible(name) and is_picture(name))


def is_visible(name: str) -> bool:
    """Whether a file or folder is neither hidden nor made by the system or an archiver."""
    return not name.startswith(".") and name not in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def is_picture_folder(path: Path) -> bool:
    """Whether this is a folder with pictures in it. One with IDX files is not, whatever else it holds."""
    return path.is_dir() and not any(path.glob("*[-._]idx[13]*")) and any(_walk(path))


def read_picture_folder(folder: Path, photo_reading: PhotoReading | None = None) -> tuple[Table, Table | None]:
    """The training table, and the test table if the folder has a test part. Their style suits the pictures."""
    train, test, notes = _parts(folder)
    if len(train) < 2:
        raise ValueError(f"{folder} needs a subfolder of pictures for each class, and at least two classes.")
    if unknown := test.keys() - train.keys():
        raise ValueError(f"{folder} has test pictures of {listing(sorted(unknown))}, but none to train on. Add some.")
    return read_classes(folder, train, test, notes, photo_reading)


def read_classes(
    folder: Path, train: Classes, test: Classes, notes: list[str], photo_reading: PhotoReading | None
) -> tuple[Table, Table | None]:
    """As `read_picture_folder`, for pictures whose classes are known."""
    style, shape = _style_for(train, photo_reading)
    first = _table(folder, {name: train[name] for name in sorted(train, key=_natural_key)}, style, shape)
    how = (
        "Redrew the handwriting like MNIST's"
        if style == "mnist"
        else f"Read the pictures in {'grey' if shape[0] == 1 else 'colour'}"
    )
    first.notes = [*notes, how, *first.notes]
    return first, _table(folder, test, style, shape) if test else None


def _natural_key(name: str) -> tuple[float, str]:
    return int(name) if name.isdecimal() else math.inf, name.casefold()


def read_test_pictures(folder: Path, style: str, shape: tuple[int, ...]) -> Table:
    """The folder's test part, or else all of it, for a model that was trained on images of this style and shape."""
    train, test, _ = _parts(folder)
    if not train:
        raise ValueError(f"{folder} needs a subfolder of pictures for each class, named as the class is.")
    return _table(folder, test or train, style, shape)


def layout_of(folder: Path) -> tuple[Routes, dict[str, Routes], dict[str, str]]:
    """The folders above each picture; the same from within each top folder; and the top folders that are splits."""
    routes = _unwrapped({path: path.relative_to(folder).parts[:-1] for path in pictures_in(folder)})
    tops: dict[str, Routes] = {}
    for path, route in routes.items():
        tops.setdefault(route[0] if route else "", {})[path] = route[1:]
    inner = {top: _unwrapped(each) for top, each in tops.items() if top}
    splits = _splits({top: {route[0] for route in each.values() if route} for top, each in inner.items()})
    return routes, inner, splits


def _parts(folder: Path) -> tuple[Classes, Classes, list[str]]:
    """The classes to train on, those to test on, and notes on what became of the rest."""
    routes, inner, splits = layout_of(folder)
    parts: dict[str, Classes] = {"train": {}, "val": {}, "test": {}}
    loose = []
    for path, route in routes.items():
        split, below = (splits[route[0]], inner[route[0]][path]) if route and route[0] in splits else ("train", route)
        if split and below:
            parts[split].setdefault(below[0], []).append(path)
        else:
            loose.append(path.relative_to(folder).as_posix())
    train, validation, test = parts.values()
    notes = [f"Left out {count_of(len(loose), 'picture')} in no class's folder: {listing(loose)}"] if loose else []
    if validation and test:
        notes.append("Training on the validation pictures too")
        train = {name: train.get(name, []) + validation.get(name, []) for name in train | validation}
    return train, test or validation, notes


def _unwrapped(routes: Routes) -> Routes:
    """Without the folders that only wrap the rest, as unpacking an archive leaves them."""
    while len({route[:1] for route in routes.values()}) == 1 and min(map(len, routes.values())) > 1:
        routes = {path: route[1:] for path, route in routes.items()}
    return routes


def _splits(subfolders: dict[str, set[str]]) -> dict[str, str]:
    """Those of these folders that are no class, each as "train", "val" or "test", or as "" if it has no labels."""
    named = {top: match[1] for top in subfolders if (match := re.search(_SPLIT_NAME, top.lower()))}
    training = {top for top in named if named[top] == "train"}
    classes = {name for top in training for name in subfolders[top]}
    others = [top for top in subfolders if top not in training]
    if not (classes and any(top in named or subfolders[top] & classes for top in others)):
        # The folders are the classes, but for a test folder among them. A lone train/ and test/ have no labels.
        others = [top for top in others if re.fullmatch(_TEST_FOLDER, top)]
        classes = subfolders.keys() - others
        if (len(classes) == 1) != bool(training):
            return {}
        training = set()
    labelled = [top for top in others if subfolders[top] & classes or (top in named and len(subfolders[top]) > 1)]
    held_out = {top: "test" if named.get(top) == "test" else "val" for top in labelled}
    return dict.fromkeys(others, "") | held_out | dict.fromkeys(training, "train")


def _style_for(classes: Classes, photo_reading: PhotoReading | None = None) -> tuple[str, tuple[int, ...]]:
    """How to read these pictures, and into what shape (channels, height, width)."""
    paths, sample = [path for each in classes.values() for path in each], []
    for path in paths[:: math.ceil(len(paths) / _SAMPLE)]:
        with suppress(ValueError):  # reported later, when all are read
            sample.append(open_picture(path))
    if not sample:
        return "plain", (1, 1, 1)
    is_written = all(len(name) == 1 for name in classes) and np.mean([*map(is_handwriting, sample)]) > 0.75
    height, width = np.median([colour.shape[:2] for colour in sample], axis=0)
    if photo_reading and (reading := photo_reading(not is_written and min(height, width) >= _SMALLEST_PHOTO)):
        return reading
    if is_written:
        return "mnist", (1, 28, 28)
    channels = 3 if any(np.ptp(colour, axis=2).max() > 0.05 for colour in sample) else 1
    area = min(_LARGEST_SIDE**2, MAX_VALUES // (channels * len(paths)))
    shrink = min(1, math.sqrt(area / (height * width)))
    return "plain", (channels, *(max(4, int(side * shrink + 1e-6)) for side in (height, width)))


def _read_ahead(paths: list[Path], style: str, shape: tuple[int, ...]) -> Generator[Future[np.ndarray], None, None]:
    """Each picture's pixels in 0–255, decoded on threads, a few pictures ahead of their use."""

    def read(path: Path) -> np.ndarray:
        if is_photo_style(style):
            return photo_pixels(path, style, shape)
        return np.rint(255 * training_image(path, style, shape))

    with ThreadPoolExecutor(_THREADS) as pool:
        for start in range(0, len(paths), 8 * _THREADS):
            yield from [pool.submit(read, path) for path in paths[start : start + 8 * _THREADS]]


def _table(folder: Path, classes: Classes, style: str, shape: tuple[int, ...]) -> Table:
    count = sum(map(len, classes.values()))
    if not is_photo_style(style):
        check_size(folder, count, math.prod(shape))
    elif count > (most := MAX_PHOTO_BYTES // math.prod(shape)):
        raise ValueError(
            f"{folder} holds {count:,} photos, and the limit with this pretrained model is {most:,}. Use a part of "
            f"it, or {option('pretrained', 'none')}."
        )
    pixels = np.empty((count, math.prod(shape)), np.uint8)
    codes: list[int] = []
    faults, bursts, first_rows = [], [], dict[Path, int]()
    labelled = [(path, code) for code, paths in enumerate(classes.values()) for path in paths]
    images = _read_ahead([path for path, _ in labelled], style, shape)
    # Opening a file changes the warning filters for a moment, which threads would leave in disorder.
    with warnings.catch_warnings(), closing(images):
        for (path, code), image in counted(zip(labelled, images, strict=True), count, "Reading pictures"):
            try:
                pixels[len(codes)] = image.result().ravel()
                burst = path.with_name(found[0]) if (found := re.match(_BURST, path.name)) else path
                bursts.append(first_rows.setdefault(burst, len(codes)))
                codes.append(code)
            except ValueError:
                faults.append(path.as_posix().removeprefix(f"{folder.as_posix()}/"))
                if len(faults) > _MOST_UNREADABLE * count:
                    raise
    notes = [f"Left out {count_of(len(faults), 'unreadable or blank picture')}: {listing(faults)}"] if faults else []
    target = TextColumn(list(classes), np.array(codes))
    table = Table.of_arrays(str(folder), pixels[: len(codes)], target)
    return replace(
        table, notes=notes, labels=target.spellings, image_shape=shape, picture=style, bursts=np.array(bursts)
    )
