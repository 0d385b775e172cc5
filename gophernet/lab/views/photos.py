"""Your photos: training an ordinary run on a page's photos, and its answers for camera frames.

The page keeps the photos and sends them with each request, so a restart of the lab loses only caches.
"""

import hashlib
import io
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

import minigrad as mg
from gophernet import models, nn
from gophernet.data.pictures.opening import as_rgb
from gophernet.data.pictures.styles import photo_pixels
from gophernet.data.read.cells import category_key
from gophernet.experiments import transfer
from gophernet.experiments.commands import command_line
from gophernet.experiments.evaluation import probabilities
from gophernet.experiments.learning import train_run
from gophernet.experiments.runs import Run
from gophernet.experiments.runs.folder import list_runs
from gophernet.lab.jobs import Job, shared
from gophernet.wording import quote

MAX_CLASSES, MAX_PHOTOS = 20, 1000
_SIDE = 256  # photos are kept at the size to which the default model would shrink them
_MAX_FOLDS = 5
_DIGITS = 12  # in the name of the folder of one training's photos
Name = Annotated[str, Meta(max_length=60)]
Burst = Annotated[list[bytes], Meta(min_length=1, max_length=MAX_PHOTOS)]


class Photo(Struct, forbid_unknown_fields=True):
    """A picture file's content."""

    picture: bytes


class Question(Photo):
    """A picture for the run with this id."""

    run: str


class Preparation(Struct, forbid_unknown_fields=True):
    """Photos that are likely to be trained on, and whether the user has agreed to download the model."""

    pictures: Annotated[list[bytes], Meta(max_length=MAX_PHOTOS)]
    download: bool = False


class PhotoClass(Struct, forbid_unknown_fields=True):
    """A class's photos, by burst. A photo on its own is a burst of one."""

    name: Name
    bursts: Annotated[list[Burst], Meta(min_length=1)]


class PhotoSet(Struct, forbid_unknown_fields=True):
    """What to train on, and the name of the run."""

    name: Name
    classes: Annotated[list[PhotoClass], Meta(min_length=2, max_length=MAX_CLASSES)]


class Deletion(Struct, forbid_unknown_fields=True):
    """The ids of the runs to delete, if any."""

    delete: list[str]


class _CachingBackbone(transfer.Backbone):
    """Compiled for one photo as it loads, so that no training and no frame waits for the compiler."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.lock, self.cache = threading.RLock(), dict[bytes, np.ndarray]()
        self.forward: Callable[[np.ndarray], mg.Tensor] = mg.jit(self.network.eval())
        try:
            self.compute(np.zeros(self.reading[1], np.uint8))
        except mg.TraceError:  # llvmlite is missing
            self.forward = self.network

    def pixels(self, picture: bytes) -> np.ndarray:
        with _as_file(picture) as path:
            return photo_pixels(path, *self.reading).reshape(1, -1)

    def compute(self, pixels: np.ndarray) -> np.ndarray:
        with self.lock, mg.no_grad():
            return self.forward(pixels.reshape(1, -1)).numpy().copy()

    def features(self, x: np.ndarray) -> np.ndarray:
        if len(self.cache) > 10 * MAX_PHOTOS:
            self.cache = {}
        cache, keys = self.cache, [hashlib.sha256(row.tobytes()).digest() for row in x]
        for key, row in zip(keys, x, strict=True):
            with self.lock:  # the page's preparation and its training may ask for a photo at once
                if key not in cache:
                    cache[key] = self.compute(row)
        return np.vstack([cache[key] for key in keys])


class Photos:
    """Saves runs in `out`, and their photos in `out/photos`."""

    def __init__(self, out: Path) -> None:
        self.out, self.training = out, threading.Lock()
        self.backbone: _CachingBackbone | None = None
        self.load, self.head_of = shared(_CachingBackbone), shared(self._head_of)

    def _loaded(self, download: bool = False) -> _CachingBackbone:
        if not (download or self._has_model()):
            raise ValueError("The pretrained model is not on this machine. Reload the page, and download it there.")
        try:
            self.backbone = self.load(transfer.DEFAULT_MODEL)
            return self.backbone
        except ConnectionError as error:
            cause = str(error).partition(" Connect once")[0]
            raise ConnectionError(f"{cause} Check the connection, and try again.") from None

    def _has_model(self) -> bool:
        return bool(self.backbone) or models.is_cached(transfer.DEFAULT_MODEL)

    def prepare(self, asked: Preparation, job: Job) -> dict[str, Any]:
        """Load the model and compute features ahead of training, or say what would have to be downloaded."""
        if is_ready := asked.download or self._has_model():
            self._compute_features(self._loaded(asked.download), asked.pictures, job)
        return {"ready": is_ready, "model": transfer.DEFAULT_MODEL, "megabytes": transfer.DEFAULT_MODEL_MEGABYTES}

    def _compute_features(self, backbone: _CachingBackbone, pictures: list[bytes], job: Job) -> None:
        for done, picture in enumerate(pictures, 1):
            job.check()
            backbone.features(backbone.pixels(picture))
            job.progress = {"done": done, "photos": len(pictures)}

    def train(self, asked: PhotoSet, job: Job) -> dict[str, Any]:
        """Write the photos to a folder, and do as `gophernet train` does with it."""
        pictures = [picture for each in asked.classes for burst in each.bursts for picture in burst]
        if len(pictures) > MAX_PHOTOS:
            raise ValueError(f"The lab trains on up to {MAX_PHOTOS:,} photos. The command line takes more.")
        labels, folds = _checked_names(asked.classes), min(_MAX_FOLDS, *_independent_bursts(asked.classes))
        self._compute_features(backbone := self._loaded(), pictures, job)
        options: dict[str, Any] = {"pretrained": transfer.DEFAULT_MODEL, "labels": labels}
        options |= {"folds": folds} if folds > 1 else {"holdout": 0}
        with self.training:
            job.check()
            recipe, problem = transfer.plan(_write_folder(asked.classes, self.out / "photos"), options, {}, backbone)
            run = train_run(recipe, replace(problem, name=asked.name.strip() or "photos"), self.out, backbone=backbone)
        path = run.path.as_posix()
        return {
            "id": run.id,
            "name": run.name,
            "photos": len(pictures),
            "accuracy": run.scores.get("accuracy"),
            "baseline": run.scores.get("baseline"),
            "script": f"import gophernet as gn\n\nrun = gn.load_run({path!r})\nprint(run.predict('photo.jpg'))\n",
            "command": command_line("predict", path, "photo.jpg"),
        }

    def _runs(self) -> list[Run]:
        """The runs that this view trained, newest first."""
        folders = {path.resolve() for path in self.out.glob(f"photos/{'[0-9a-f]' * _DIGITS}/photos")}
        kind = "pretrained", transfer.DEFAULT_MODEL
        runs = [run for run in list_runs(self.out)[::-1] if (run.recipe.preset, run.source.options.pretrained) == kind]
        return [run for run in runs if _folder_of(run) in folders]

    def saved(self, asked: Deletion, job: Job) -> list[dict[str, Any]]:
        """Delete these runs, with the copies of photos that no other run needs, and list the rest."""
        if unwanted := [run for run in self._runs() if run.id in asked.delete]:
            with self.training:
                for run in unwanted:
                    run.path.unlink(missing_ok=True)
                for folder in {*map(_folder_of, unwanted)} - {*map(_folder_of, list_runs(self.out))}:
                    shutil.rmtree(folder)
                    with suppress(OSError):  # it holds something else too
                        folder.parent.rmdir()
        return [{"id": run.id, "name": run.name, "bytes": run.path.stat().st_size} for run in self._runs()]

    def _head_of(self, run_id: str) -> tuple[Run, nn.Linear]:
        if not (run := next((run for run in self._runs() if run.id == run_id), None)):
            raise ValueError(f"There is no run {quote(run_id)} of these photos in {self.out}. Train again.")
        return replace(run), run.model[-1].head  # type: ignore[index]  # the copy does not hold the whole model

    def answer(self, asked: Question, job: Job) -> list[tuple[str, float]]:
        """Each class's probability. The run is the backbone with a head, and the backbone is compiled already."""
        (run, head), backbone = self.head_of(asked.run), self._loaded()
        with mg.no_grad():
            logits = head(backbone.compute(backbone.pixels(asked.picture))).numpy()
        return list(zip(run.labels, probabilities(run.recipe, logits)[0].tolist(), strict=True))


def shrink(asked: Photo, job: Job) -> dict[str, Any]:
    """A picture's upright middle square, as a small JPEG file without metadata, and the second when it was taken."""
    from PIL import ExifTags, ImageOps

    with _as_file(asked.picture) as path:
        image = as_rgb(path, _SIDE)
    taken = None
    with suppress(ValueError, OSError, SyntaxError):  # many files have no time, or a damaged one
        written = image.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal)
        taken = datetime.strptime(f"{written}Z", "%Y:%m:%d %H:%M:%S%z").timestamp()
    square = ImageOps.fit(image, (min(_SIDE, *image.size),) * 2)
    square.info.clear()
    square.save(file := io.BytesIO(), "JPEG", quality=92)
    return {"picture": file.getvalue(), "taken": taken}


def _folder_of(run: Run) -> Path:
    return Path(run.source.location).resolve()


@contextmanager
def _as_file(picture: bytes) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "picture")).write_bytes(picture)
        try:
            yield path
        except ValueError as error:
            raise ValueError(str(error).replace(str(path), "This file")) from error


def _checked_names(classes: list[PhotoClass]) -> list[str]:
    names: dict[str, str] = {}
    for each in classes:
        if not (key := category_key(each.name)):
            raise ValueError("A class has no name. Give it one.")
        if key in names:
            raise ValueError(f"The names {quote(names[key])} and {quote(each.name)} are too alike. Change one.")
        names[key] = each.name
    return list(names.values())


def _independent_bursts(classes: list[PhotoClass]) -> Iterator[int]:
    """For each class, how many of its bursts repeat no earlier photo. It takes two to test on one."""
    seen: set[bytes] = set()
    for each in classes:
        found = 0
        for burst in each.bursts:
            found += seen.isdisjoint(burst)
            seen.update(burst)
        yield found


def _write_folder(classes: list[PhotoClass], parent: Path) -> Path:
    """The classes' folders are numbered, since a name may be one that no folder can have."""
    folder = parent / hashlib.sha256(msgspec.json.encode(classes)).hexdigest()[:_DIGITS] / "photos"
    # If every folder's number were also a class's name, the two would be paired by name and not in order.
    names = {category_key(each.name) for each in classes}
    first = next(number for number in count(1) if category_key(str(number)) not in names)
    for number, each in enumerate(classes, first):
        (folder / str(number)).mkdir(parents=True, exist_ok=True)
        for at, burst in enumerate(each.bursts, 1):
            for frame, picture in enumerate(burst, 1):
                (folder / str(number) / f"burst{at}-{frame}.jpg").write_bytes(picture)
    return folder
