"""Text as editors and shells really write it."""

import codecs
import io
import json
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from furca.core.errors import FurcaError, InvalidInputError, ModelFileError
from furca.core.units import format_bytes
from furca.store.atomic import cause_of, storage_errors

# UTF-32 comes first, because its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "UTF-32-LE"),
    (codecs.BOM_UTF32_BE, "UTF-32-BE"),
    (codecs.BOM_UTF16_LE, "UTF-16-LE"),
    (codecs.BOM_UTF16_BE, "UTF-16-BE"),
    (codecs.BOM_UTF8, "UTF-8"),
    (b"", "UTF-8"),
)
_MAX_USER_JSON_BYTES = 4 * 1000**2
_LFS_POINTER = b"version https://git-lfs"

codecs.register_error("furca-nul", lambda error: ("\0", getattr(error, "end", 0)))


def read_json(path: Path) -> dict[str, Any]:
    """Read a model's JSON file, which must hold an object."""
    return _parse_object(read_text(path), path, ModelFileError, "Correct it, or download it again.")


def read_json_list(path: Path) -> list[dict[str, Any]]:
    """Read a model's JSON file, which must hold a list of objects."""
    remedy = "Correct it, or download it again."
    value = _parse(read_text(path), path, ModelFileError, remedy)
    if not (isinstance(value, list) and all(isinstance(each, dict) for each in value)):
        raise ModelFileError(f"{path} must hold a list of JSON objects. {remedy}")
    return value


def read_text(path: Path) -> str:
    """Read a model's text file, with every line ending turned into a line feed."""
    try:
        if path.exists() and not path.is_file():
            raise ModelFileError(f"{path} is not a regular file. Download the model again.")
        data = path.read_bytes()
    except FileNotFoundError:
        raise ModelFileError(f"{path} is missing. Copy or download the whole model.") from None
    except OSError as error:
        raise ModelFileError(f"Cannot read {path}: {cause_of(error)}.") from error
    refuse_lfs_pointer(data, path)
    mark, encoding = encoding_of(data)
    body = data[len(mark) :]
    try:
        text = body.decode(encoding)
    except UnicodeDecodeError as error:
        line = body[: error.start].decode(encoding).count("\n") + 1
        raise ModelFileError(
            f"{path} is not valid {encoding} at line {line}. Save it as UTF-8."
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_user_json(path: Path) -> dict[str, Any]:
    """Read a JSON object from a file or a pipe that the user named."""
    with storage_errors("read", path), path.open("rb") as stream:
        data = stream.read(_MAX_USER_JSON_BYTES + 1)
    if len(data) > _MAX_USER_JSON_BYTES:
        raise InvalidInputError(f"{path} is over {format_bytes(_MAX_USER_JSON_BYTES)}.")
    return _parse_object(decode_text(data, str(path)), path, InvalidInputError, "Correct it.")


def decode_text(data: bytes, source: str) -> str:
    """Decode a user's text: UTF-8, or UTF-16 or UTF-32 with a byte order mark."""
    mark, encoding = encoding_of(data)
    try:
        return strictly_decoded(data[len(mark) :], encoding, marked=bool(mark))
    except UnicodeDecodeError as error:
        raise InvalidInputError(
            f"Cannot read {source}: it is not {encoding} text at byte "
            f"{len(mark) + error.start:,}. Convert it to UTF-8."
        ) from None


def strictly_decoded(data: bytes, encoding: str, *, marked: bool) -> str:
    """Binary data, and UTF-16 with no mark, often pass as UTF-8 full of NULs. Here they fail."""
    text = data.decode(encoding)
    if not marked and "\0" in text:
        raise UnicodeDecodeError(encoding, data, data.index(0), data.index(0) + 1, "a NUL")
    return text


def open_text(stream: BinaryIO, source: str, fallback: str | None = None) -> TextIO:
    """Like `decode_text` for a file of any size, with every line ending read as a line feed.

    `fallback` is the encoding of a file that has no mark and is not UTF-8.
    """
    mark, marked = encoding_of(stream.read(4))
    for encoding in [marked] if mark or not fallback else [marked, fallback]:
        stream.seek(len(mark))
        line = _first_bad_line(stream, encoding)
        if line is None:
            stream.seek(len(mark))
            return io.TextIOWrapper(stream, encoding)
    raise InvalidInputError(
        f"Cannot read {source}: line {line:,} is not {encoding} text, or has a NUL. "
        "Convert it to UTF-8."
    )


def _first_bad_line(stream: BinaryIO, encoding: str) -> int | None:
    # A byte that cannot be decoded becomes a NUL, which text never has.
    decoder, line = codecs.getincrementaldecoder(encoding)("furca-nul"), 1
    while True:
        data = stream.read(1 << 16)
        before, bad, _ = decoder.decode(data, final=not data).partition("\0")
        line += before.count("\n")
        if bad or not data:
            return line if bad else None


def refuse_lfs_pointer(start: bytes, path: Path) -> None:
    """A clone made without Git LFS has a short note in the place of each large file."""
    if start.startswith(_LFS_POINTER):
        raise ModelFileError(
            f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its folder."
        )


def encoding_of(data: bytes) -> tuple[bytes, str]:
    """The byte order mark that it starts with, which may be empty, and its encoding."""
    return next(entry for entry in _MARKS if data.startswith(entry[0]))


def _parse_object(text: str, path: Path, fault: type[FurcaError], remedy: str) -> dict[str, Any]:
    if not isinstance(value := _parse(text, path, fault, remedy), dict):
        raise fault(f"{path} must hold a JSON object. {remedy}")
    return value


def _parse(text: str, path: Path, fault: type[FurcaError], remedy: str) -> object:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise fault(
            f"{path} is not valid JSON at line {error.lineno}, column {error.colno} "
            f"({error.msg.removesuffix(' at')}). {remedy}"
        ) from None
    except (ValueError, RecursionError):
        raise fault(f"{path} has a number too long or nesting too deep to read. {remedy}") from None
