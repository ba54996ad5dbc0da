"""The rows of a CSV or JSONL file, read one at a time. A bad row is an error of that row alone."""

import csv
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, TextIO

from pydantic_core import from_json

from furca.core.units import format_bytes
from furca.jobs.errors import JobError

_TABLES, _LINES = (".csv", ".tsv"), (".jsonl", ".ndjson")
_DELIMITERS = ",;\t|"
_EXCEL_DELIMITER = re.compile(r"sep=(.)\s*", re.IGNORECASE)


def holds_rows(over: str | None) -> bool:
    return bool(over and over.lower().endswith(_TABLES + _LINES) and not re.search("[*?]", over))


def read_rows(stream: TextIO, name: str, most_bytes: int) -> Iterator[Any | JobError]:
    lines = _bounded_lines(stream, name, most_bytes)
    if name.lower().endswith(_LINES):
        return _json_rows(lines, name)
    csv.field_size_limit(max(csv.field_size_limit(), min(most_bytes, 2**31 - 1)))
    return _table_rows(lines, name)


def parse_json(text: str) -> Any:
    """Raises `ValueError`, also for what could not be written again: deep nesting and infinity."""
    value = from_json(text, allow_inf_nan=False)
    json.dumps(value, allow_nan=False)
    return value


def _bounded_lines(stream: TextIO, name: str, most_bytes: int) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: stream.readline(most_bytes + 1), ""), 1):
        if len(line) > most_bytes:
            limit = format_bytes(most_bytes)
            raise _bad(f"Line {number:,} of {name} is over {limit}. Raise limits.input.")
        # Files that were joined keep their byte order marks.
        yield line.removeprefix("\ufeff")


def _json_rows(lines: Iterator[str], name: str) -> Iterator[Any | JobError]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            yield parse_json(line)
        except ValueError as error:
            if line.strip() in ("[", "{"):
                raise _bad(
                    f"{name} spreads its JSON over lines, from line {number:,}. "
                    "Write one value on each line."
                ) from None
            reason = str(error).partition(" at line")[0]
            yield _bad(f"Line {number:,} of {name} is not JSON ({reason}).")


def _table_rows(lines: Iterator[str], name: str) -> Iterator[dict[str, str] | JobError]:
    filled = ((n, line) for n, line in enumerate(lines) if line.strip(f'{_DELIMITERS}" \n'))
    skipped, first = next(filled, (0, ""))
    if declared := _EXCEL_DELIMITER.fullmatch(first):
        skipped, first = next(filled, (0, ""))
    delimiter = declared[1] if declared else _delimiter_of(first, name)
    reader = csv.reader(
        itertools.chain([first], lines), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    line = skipped + 1
    try:
        header = [cell.strip() for cell in next(reader, [])]
        if twice := [column for column, count in Counter(header).items() if column and count > 1]:
            raise _bad(f"{name} has two columns named {twice[0]!r:.60}. Rename one.")
        line = skipped + reader.line_num + 1
        for cells in reader:
            if any(map(str.strip, cells)):
                yield _table_row(header, cells, f"Line {line:,} of {name}", skipped + 1)
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise _bad(
            f"The row at line {line:,} of {name} is not valid CSV ({error}). Check its quotes."
        ) from None


def _delimiter_of(header: str, name: str) -> str:
    unquoted = re.sub(r'"[^"]*"', "", header)
    return max(("\t" if name.lower().endswith(".tsv") else "") + _DELIMITERS, key=unquoted.count)


def _table_row(
    header: list[str], cells: list[str], place: str, header_line: int
) -> dict[str, str] | JobError:
    pairs = list(itertools.zip_longest(header, cells))
    if any(cell is None if column else (cell or "").strip() for column, cell in pairs):
        return _bad(
            f"{place} has {len(cells)} cells, which do not match the "
            f"{sum(map(bool, header))} names on line {header_line}. "
            "Check its quotes, and that the first line names every column."
        )
    return {column: cell for column, cell in pairs if column}


def _bad(message: str) -> JobError:
    return JobError("invalid_input", message)
