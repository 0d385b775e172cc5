"""Keeping machine code on disk, so that a later process need not compile it again.

An entry is run as code, so the folder must be the user's alone, and the entry must match its digest. Whatever is wrong
with the cache, the only cost is a compile.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

from .. import costs

SUFFIX, DIGEST_BYTES = ".code", 32
# Any change to minigrad makes new entries, since the compiler also reads files outside its own folder.
_SOURCE = b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[2].rglob("*.py")))
_COMPILER = hashlib.sha256(_SOURCE)


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gives, from the cache if it is there. `key` must say all that the result depends on."""
    folder = _private_folder()
    if folder is None:
        return make()
    path = folder / (_digest(key.encode()).hex() + SUFFIX)
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        content = entry[DIGEST_BYTES:]
        if entry[:DIGEST_BYTES] == _digest(path.name.encode() + content):
            with contextlib.suppress(OSError):
                os.utime(path)
            return content
    content = make()
    with contextlib.suppress(OSError):
        _write(path, _digest(path.name.encode() + content) + content)
        # Trim with a chance in proportion to the entry's size. A count would start afresh in each short process.
        if int(path.stem, 16) % (costs.CACHE_BYTES // costs.CACHE_TRIMS) < len(content):  # a digest is a random number
            _trim(folder)
    return content


def _digest(content: bytes) -> bytes:
    digest = _COMPILER.copy()
    digest.update(content)
    return digest.digest()


def _private_folder() -> Path | None:
    chosen = os.environ.get("MINIGRAD_CACHE")
    if chosen == "off" or not _SOURCE:
        return None
    try:
        folder = Path(chosen or platformdirs.user_cache_dir("minigrad", appauthor=False)).expanduser()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):  # the second, if the user has no home
        return None
    others_can_write = hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022)
    return None if others_can_write else folder


def _write(path: Path, entry: bytes) -> None:
    """Other processes see the whole entry or none. What a killed process leaves is trimmed in time, like an entry."""
    handle, draft = tempfile.mkstemp(SUFFIX, path.stem, path.parent)
    with open(handle, "wb") as file:
        file.write(entry)
    os.replace(draft, path)


def _trim(folder: Path) -> None:
    """Delete the entries that were used longest ago. The folder may hold other files too."""
    entries = [(path.stat(), path) for path in folder.glob("[0-9a-f]" * 2 * DIGEST_BYTES + f"*{SUFFIX}")]
    room = costs.CACHE_BYTES
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        room -= status.st_size
        if room < 0:
            path.unlink(missing_ok=True)
