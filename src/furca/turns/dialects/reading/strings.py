"""Reads the inside of a quoted string, as the inside of a JSON string."""

import re
import sys
import unicodedata

from furca.turns.dialects.reading.cursor import Cursor, MismatchError
from furca.turns.dialects.reading.parts import escape

_JSON_RUN = re.compile(r'(?:[^"\\\x00-\x1f]+|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+')
_JSON_UNFINISHED = re.compile(r"(?:\\(?:u[0-9a-fA-F]{0,3})?)?\Z")

_PYTHON_ESCAPE = re.compile(
    r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[0-7]{1,3}|N\{[\w -]{1,90}\}|[^xuUN])"
)
_PYTHON_UNFINISHED = re.compile(r"\\(?:[xuU][0-9a-fA-F]{0,7}|[0-7]{1,2}|N(?:\{[\w -]{0,90})?)?\Z")
_PYTHON_LETTERS = dict(zip("abfnrtv\\'\"", "\a\b\f\n\r\t\v\\'\"", strict=True)) | {"\n": ""}


def read_string(cursor: Cursor, quote: str, escapes: str) -> str | None:
    """More of the string, or None once its closing quote has been consumed."""
    if cursor.take(quote):
        return None
    if escapes == "json":
        if run := cursor.run(_JSON_RUN):
            return run
        if _JSON_UNFINISHED.match(cursor.text, cursor.position):
            cursor.wait()
        raise MismatchError
    if run := cursor.until(quote, "\\") if escapes == "python" else cursor.until(quote):
        return escape(run)
    return _python_escape(cursor)


def _python_escape(cursor: Cursor) -> str:
    if _PYTHON_UNFINISHED.match(cursor.text, cursor.position):
        cursor.wait()
    code = cursor.run(_PYTHON_ESCAPE)[1:]
    if not code:
        raise MismatchError
    if code[0] == "u":
        # Passed on as it is, so that the halves of a surrogate pair join as they do in JSON.
        return f"\\{code}"
    if code[0] == "N":
        try:
            return escape(unicodedata.lookup(code[2:-1]))
        except KeyError:
            raise MismatchError from None
    if code[0] in "xU01234567":
        point = int(code[1:], 16) if code[0] in "xU" else int(code, 8)
        if point > sys.maxunicode:
            raise MismatchError
        return escape(chr(point))
    return escape(_PYTHON_LETTERS.get(code, f"\\{code}"))
