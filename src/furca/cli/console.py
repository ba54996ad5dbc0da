"""The answer goes to stdout, and all else to stderr."""

import json
import sys
from collections.abc import Iterable, Sequence

# A model's text must not drive the terminal, so control characters are shown as their pictures.
_VISIBLE = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n\r"}
_VISIBLE |= dict.fromkeys(range(0x7F, 0xA0), 0xFFFD)


def visible(text: str) -> str:
    return text.translate(_VISIBLE)


def answer(text: str) -> None:
    """Write at once, as UTF-8 whatever the locale."""
    sys.stdout.flush()
    sys.stdout.buffer.write(
        (visible(text) if sys.stdout.isatty() else text).encode(errors="replace")
    )
    sys.stdout.buffer.flush()


def answer_json(value: object) -> None:
    answer(json.dumps(value, ensure_ascii=False) + "\n")


def answer_table(rows: Iterable[Sequence[str]]) -> None:
    table = list(rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        answer("  ".join(map(str.ljust, row, widths)).rstrip() + "\n")


def note(text: str, end: str = "\n") -> None:
    print(visible(text), end=end, file=sys.stderr, flush=True)


def complain(error: Exception | str) -> None:
    note(f"Error: {error}")
