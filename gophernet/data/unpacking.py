"""Getting at a file's content."""

import gzip
import zlib
from pathlib import Path

from . import limits

_CHUNK = 2**22


def read_bytes(path: Path) -> bytes:
    """The content of a file, unpacked if it is gzip."""
    with path.open("rb") as file:
        if file.peek(2)[:2] != b"\x1f\x8b":
            _check_length(path, path.stat().st_size)
            content = file.read(path.stat().st_size or limits.MAX_BYTES + 1)  # a pipe has no size
            _check_length(path, len(content))
            return content
        packed = path.stat().st_size
        chunks, length = [], 0
        try:
            with gzip.GzipFile(fileobj=file) as stream:
                while chunk := stream.read(_CHUNK):
                    chunks.append(chunk)
                    length += len(chunk)
                    check_unpacked(path, packed, length)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{path} is a damaged or incomplete gzip file ({error}). Copy it again.") from error
    return b"".join(chunks)


def check_unpacked(path: Path, packed: int, unpacked: int) -> None:
    """Refuse an archive that grows beyond the limit, or far more than real data does."""
    _check_length(path, unpacked)
    if unpacked > max(limits.ANY_RATIO_BYTES, packed * limits.MAX_RATIO):
        raise ValueError(
            f"{path} unpacks to over {limits.MAX_RATIO} times its size, which is the limit. "
            "If it really is data, unpack it first."
        )


def _check_length(path: Path, length: int) -> None:
    if length > limits.MAX_BYTES:
        raise ValueError(f"{path} is too large: the limit is {limits.MAX_BYTES:,} bytes unpacked. Use a part of it.")


def find_encoding(content: bytes, path: Path) -> str:
    """The encoding of the text in `content`."""
    from charset_normalizer import from_bytes

    match = from_bytes(content, preemptive_behaviour=False).best()
    if match is None:
        raise ValueError(f"{path} is not text, nor any other format that can be read. Save the table as CSV in UTF-8.")
    return match.encoding
