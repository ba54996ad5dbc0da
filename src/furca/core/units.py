"""Byte sizes as people write and read them."""

import re

from furca.core.checks import shown
from furca.core.errors import InvalidInputError

_UNITS = ("B", "kB", "MB", "GB", "TB")
_SIZE = re.compile(r"\s*(\d{1,18}(?:\.\d+)?)\s*(?:([kmgt])(i)?)?b?\s*", re.IGNORECASE)


def format_bytes(count: int) -> str:
    size = float(count)
    for unit in _UNITS:
        if abs(size) < 1000 or unit == _UNITS[-1]:
            break
        size /= 1000
    return f"{count} B" if unit == "B" else f"{size:.1f} {unit}"


def parse_bytes(size: int | str, name: str) -> int:
    """Read a count of bytes, or a text such as `500MB` or `4GiB`, given for the setting `name`."""
    if type(size) is int and 0 <= size < 2**64:
        return size
    match = _SIZE.fullmatch(size) if isinstance(size, str) else None
    if match is None:
        raise InvalidInputError(f"{name} must be a size such as 500MB or 4GiB, not {shown(size)}.")
    number, prefix, binary = match.groups()
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)
