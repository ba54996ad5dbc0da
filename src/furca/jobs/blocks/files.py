"""A block's file handles, and slices of their text and bytes.

A handle holds no descriptor, so a block cannot use up the process's. Each read opens the file
through the grants again, and makes sure that it is still the same.
"""

import base64
import codecs
import functools
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from typing import BinaryIO, cast

from furca.core.errors import InvalidInputError
from furca.jobs.blocks.commands import Event, Read, check_answer_size
from furca.jobs.blocks.context import BlockLimits
from furca.jobs.errors import JobError
from furca.jobs.grants import Grants
from furca.store.atomic import cause_of
from furca.store.text_files import encoding_of, open_text, strictly_decoded

_MAX_HANDLES = 10_000


class Files:
    def __init__(self, grants: Grants, limits: BlockLimits, fallback: str | None) -> None:
        self._fallback = fallback if fallback and _is_single_byte(fallback) else None
        self._encodings: dict[object, str] = {}
        self._grants = grants
        self._limits = limits
        self._opened: dict[str, tuple[str, tuple[int, ...]]] = {}

    def open(self, path: str) -> Event:
        # Not a counter: a handle that another run passed on must never mean another file.
        handle = hashlib.sha256(path.encode()).hexdigest()[:16]
        if handle not in self._opened and len(self._opened) >= _MAX_HANDLES:
            raise JobError("memory_limit", f"A block can open {_MAX_HANDLES:,} files at most.")
        with self._grants.open(path) as file:
            self._opened[handle] = path, _stamp(file)
            return {"event": "opened", "handle": handle, "size": file.seek(0, os.SEEK_END)}

    @contextmanager
    def reopen(self, handle: str) -> Iterator[tuple[BinaryIO, str]]:
        if handle not in self._opened:
            raise JobError(
                "invalid_command", f"{handle!r:.40} is not a handle from this run. Open the file."
            )
        path, stamp = self._opened[handle]
        with self._grants.open(path) as file:
            if _stamp(file) != stamp:
                raise JobError("changed", f"{path!r} has changed since the block opened it.")
            try:
                yield file, path
            except OSError as error:
                raise JobError("storage", f"Cannot read {path!r}: {cause_of(error)}.") from None

    def read(self, command: Read) -> Event:
        with self.reopen(command.handle) as (file, path):
            size = file.seek(0, os.SEEK_END)
            start = min(command.offset, size)
            end = size if command.length is None else min(start + command.length, size)
            check_answer_size(end - start, self._limits, f"The slice of {path!r}", "Read less.")
            if command.command == "read":
                text = _text(file, path, self._encoding(file, path), start, end)
                return {"event": "text", "text": text}
            return {"event": "bytes", "base64": base64.b64encode(_span(file, start, end)).decode()}

    def _encoding(self, file: BinaryIO, path: str) -> str:
        """The whole file decides, so that all of its slices are read alike."""
        mark, encoding = encoding_of(_span(file, 0, 4))
        if mark or not self._fallback:
            return encoding
        if (opened := (path, _stamp(file))) not in self._encodings:
            file.seek(0)
            try:
                stream = cast(TextIOWrapper, open_text(file, path, self._fallback))
            except InvalidInputError as error:
                raise JobError.of(error) from None
            self._encodings[opened] = stream.encoding
            stream.detach()
        return self._encodings[opened]


@functools.cache
def _is_single_byte(encoding: str) -> bool:
    """In any other, a slice could start inside a character with no way to tell."""
    decoder = codecs.getincrementaldecoder(encoding)
    try:
        return all(decoder("replace").decode(bytes([byte])) for byte in range(256))
    except UnicodeError:
        return False


def _stamp(file: BinaryIO) -> tuple[int, ...]:
    status = os.fstat(file.fileno())
    return status.st_ino, status.st_size, status.st_mtime_ns


def _span(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def _text(file: BinaryIO, path: str, encoding: str, start: int, end: int) -> str:
    """Both ends move back to a boundary, so slices that meet add up to the whole text."""
    mark, _ = encoding_of(_span(file, 0, 4))
    start, end = (max(_boundary(file, each, encoding), len(mark)) for each in (start, end))
    try:
        text = strictly_decoded(_span(file, start, end), encoding, marked=bool(mark))
    except UnicodeDecodeError as error:
        raise JobError(
            "invalid_input",
            f"{path!r} is not {encoding} text at byte {start + error.start:,}. "
            "Convert it to UTF-8, or read its bytes.",
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _boundary(file: BinaryIO, offset: int, encoding: str) -> int:
    """The start of the character, or of the CRLF, that holds the byte at `offset`."""
    unit = len("\n".encode(encoding))
    if not _span(file, offset, offset + 1):
        return offset
    offset -= offset % unit
    for _ in range(4 // unit - 1):
        if offset and _continues(_span(file, offset, offset + unit), encoding):
            offset -= unit
    splits_crlf = offset and _span(file, offset - unit, offset + unit) == "\r\n".encode(encoding)
    return offset - unit if splits_crlf else offset


def _continues(unit: bytes, encoding: str) -> bool:
    if encoding == "UTF-8":
        return b"\x80" <= unit < b"\xc0"
    return int.from_bytes(unit, "little" if encoding.endswith("LE") else "big") >> 10 == 0b110111
