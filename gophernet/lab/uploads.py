"""Files that pages have sent. They are kept while the lab runs, and asked for by key, never by path."""

import hashlib
import os
import re
import shutil
import threading
from pathlib import Path
from typing import NamedTuple

from gophernet.data.pictures.opening import is_picture

MEGABYTE = 1 << 20
_MAX_NAME_LENGTH = 60


class Room(NamedTuple):
    """The limits for one kind of file. Past them, the least recently used file of that kind is evicted."""

    files: int
    file_bytes: int
    total_bytes: int = 2000 * MEGABYTE


TABLES, PICTURES = Room(20, 100 * MEGABYTE), Room(2000, 30 * MEGABYTE)


class MissingUpload(ValueError):
    """The file was evicted, or the lab has restarted."""


def room_for(name: str) -> Room:
    """The limits for a file of this name."""
    return PICTURES if is_picture(safe_name(name)) else TABLES


def safe_name(name: str) -> str:
    """A file's name in a form that every system allows. It keeps its extension, which may give the format."""
    allowed = "".join(x if x.isprintable() and x not in '<>:"/\\|?*' else "_" for x in name[-_MAX_NAME_LENGTH:])
    return allowed.lstrip(". -").rstrip(". ") or "table"


class Uploads:
    """Each file lies under its own name, in a folder called by its key."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.lock = folder, threading.Lock()
        self.paths: dict[str, Path] = {}
        self.sizes: dict[Room, dict[str, int]] = {TABLES: {}, PICTURES: {}}  # by key, the least recently used first

    def add(self, name: str, content: bytes | bytearray) -> str:
        """Keep a file, and return its key. The same file always gets the same key."""
        name = safe_name(name)
        key = hashlib.sha256(hashlib.sha256(content).digest() + name.encode()).hexdigest()[:12]
        with self.lock:
            if key not in self.paths:
                path = self.folder / key / name
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(content)
                self.paths[key] = path
            sizes = self.sizes[room := room_for(name)]
            sizes[key] = sizes.pop(key, len(content))
            while len(sizes) > room.files or sum(sizes.values()) > room.total_bytes:
                del sizes[oldest := next(iter(sizes))]
                shutil.rmtree(self.paths.pop(oldest).parent, ignore_errors=True)
        return key

    def path(self, key: str) -> Path:
        """Where the file with this key is."""
        with self.lock:
            if key not in self.paths:
                raise MissingUpload("The lab does not hold this file. Drop it in again.")
            sizes = self.sizes[room_for(self.paths[key].name)]
            sizes[key] = sizes.pop(key)
            return self.paths[key]

    def by_name(self, message: object) -> str:
        """A message that calls each file by its name alone, as its user knows it."""
        return re.sub(re.escape(f"{self.folder}{os.sep}") + r"\w+[/\\]", "", str(message))
