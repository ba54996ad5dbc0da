"""Lists a stage's items, and gives each one's values to its nodes."""

import hashlib
import json
import os
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple, TextIO

from furca.core.errors import InvalidInputError
from furca.core.units import format_bytes
from furca.jobs.errors import JobError
from furca.jobs.globs import matching_files
from furca.jobs.graph import LOOP_NAMES, RESERVED, Stage
from furca.jobs.rows import holds_rows, read_rows
from furca.jobs.spec import Spec
from furca.jobs.tables import hint
from furca.jobs.wiring import columns_read
from furca.store.atomic import storage_errors
from furca.store.text_files import open_text


class Item(NamedTuple):
    name: str
    source: str
    """JSON with the `path` of a file, a `row`, or the `error` of a row that cannot be read."""


def list_items(spec: Spec, stage: Stage) -> Iterator[Item]:
    """A stage that runs once has one item. Raises `JobError` if there is none."""
    if stage.over is None:
        yield Item(stage.name, "{}")
        return
    item = None
    for item in (_rows if holds_rows(stage.over) else _files)(spec, stage, stage.over):
        yield item
    if item is None:
        what = "has no rows" if holds_rows(stage.over) else f"matches no file in {spec.path.parent}"
        raise JobError("no_items", f"{stage.over} {what}.")


def count_items(spec: Spec) -> dict[str, int]:
    """How many items each `over` has. Raises what starting the job would."""
    return {s.over: sum(1 for _ in list_items(spec, s)) for s in spec.stages if s.over}


def digest_of_item(spec: Spec, item: Item) -> str:
    path = json.loads(item.source).get("path")
    if path is None:
        return hashlib.sha256(item.source.encode()).hexdigest()
    with storage_errors("read", path), spec.grants.open(path) as stream:
        digest = hashlib.sha256()
        while data := stream.read(1 << 16):
            digest.update(data)
    return digest.hexdigest()


def values_of(spec: Spec, item: Item, *, with_text: bool) -> dict[str, Any]:
    match json.loads(item.source):
        case {"error": message}:
            raise JobError("invalid_input", message)
        case {"path": path}:
            text = {"text": _text(spec, path, item.name)} if with_text else {}
            return {"item": item.name, "path": path, **text}
        case {"row": row}:
            taken = {*spec.nodes, *RESERVED, *LOOP_NAMES} - {"text", "path"}
            columns = {name: value for name, value in _columns(row).items() if name not in taken}
            return columns | {"item": item.name, "row": row}
    return {}


def _files(spec: Spec, _: Stage, over: str) -> Iterator[Item]:
    for path in matching_files(over, spec.grants):
        name = os.fsencode(path).decode(errors="backslashreplace")
        yield Item(name, json.dumps({"path": path}))


def _rows(spec: Spec, stage: Stage, over: str) -> Iterator[Item]:
    lacking, key = dict(columns_read(stage, spec.nodes)), stage.key
    spellings = {column.casefold(): column for column in lacking}
    first: list[str] | None = None
    path = os.path.expanduser(over)  # noqa: PTH111 (it never raises)
    with storage_errors("read", spec.path.parent / path), spec.grants.open(path) as data:
        rows = read_rows(_decoded(spec, data, over), over, spec.table.limits.input)
        for number, row in enumerate(rows, 1):
            name = f"{over}#{number}"
            if isinstance(row, JobError):
                yield Item(name, json.dumps({"error": row.message}))
                continue
            columns = _columns(row := _respelled(row, spellings))
            first = list(columns) if first is None else first
            lacking = {column: user for column, user in lacking.items() if column not in columns}
            if key and columns.get(key) not in (None, ""):
                name = str(columns[key]).encode(errors="backslashreplace").decode()
            yield Item(name, json.dumps({"row": row}))
    if lacking and first is not None:
        column, user = next(iter(lacking.items()))
        raise JobError(
            "invalid_input",
            f"{user} uses {column}, but {over} has no such column. {hint(column, first)}",
        )


def _respelled(row: object, spellings: dict[str, str]) -> object:
    """A column that differs only in case from one that the spec uses takes the spec's spelling."""
    if not isinstance(row, dict):
        return row
    names = (spellings.get(name.casefold(), name) for name in row)
    respelled = dict(zip(names, row.values(), strict=True))
    return respelled if len(respelled) == len(row) else row


def _columns(row: object) -> dict[str, Any]:
    return row if isinstance(row, dict) else {"text": row} if isinstance(row, str) else {}


def _text(spec: Spec, path: str, name: str) -> str:
    limit = spec.table.limits.input
    with storage_errors("read", spec.path.parent / name), spec.grants.open(path) as data:
        if (size := os.fstat(data.fileno()).st_size) > limit:
            raise JobError(
                "invalid_input",
                f"{name} has {format_bytes(size)}, and limits.input is {format_bytes(limit)}.",
            )
        if data.read(5) == b"%PDF-":
            raise JobError("invalid_input", f"{name} is a PDF. Read its pages with a code block.")
        data.seek(0)
        with _decoded(spec, data, name) as stream:
            text = stream.read().rstrip().lstrip("\n")
    if not text:
        raise JobError("invalid_input", f"{name} is empty.")
    return text


def _decoded(spec: Spec, data: BinaryIO, name: str) -> TextIO:
    try:
        return open_text(data, name, spec.table.encoding)
    except InvalidInputError as error:
        remedy = ', or name its encoding in the spec, as in encoding = "windows-1252".'
        message = str(error) if spec.table.encoding else str(error).removesuffix(".") + remedy
        raise JobError("invalid_input", message) from None
