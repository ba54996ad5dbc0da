"""What a Python block finds defined. This file runs in the sandbox, and is never imported.

Nothing here is trusted: the host checks every command that `_send` is given.
"""

import base64 as _base64
import json as _json
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:

    def _send(command: str | None, why_not_json: str = "") -> Any: ...


# The sandbox cannot subclass an exception.
CommandError = OSError
Stop = "Stop"


def _command(name: str, **fields: Any) -> Any:
    event = _send(_json.dumps({"command": name, **fields}, ensure_ascii=False, allow_nan=False))
    if event["event"] == "error":
        raise OSError(event["code"] + ": " + event["message"])
    event.pop("event")
    return event


def _handle(file: Any) -> Any:
    if not isinstance(file, dict) or "handle" not in file:
        raise TypeError("Expected a file from open_file(path).")
    return file["handle"]


def error_code(error: Exception) -> str:
    return str(error).partition(":")[0]


def infer(prompt: Any, *, on_token: Any = None, images: Any = None, **settings: Any) -> Any:
    if images is not None:
        files = images if isinstance(images, list) else [images]
        settings["images"] = [_handle(file) for file in files]
    settings["prompt" if isinstance(prompt, str) else "messages"] = prompt
    event = _command("infer", stream=on_token is not None, **settings)
    while "finish_reason" not in event:
        try:
            verdict = on_token(event["text"])
            if verdict is not None and verdict != Stop:
                raise TypeError("on_token must return Stop or None.")
        except BaseException:
            _command("stop")
            raise
        event = _command("continue" if verdict is None else "stop")
    return event


def embed(texts: Any, **settings: Any) -> Any:
    if isinstance(texts, str):
        return embed([texts], **settings)[0]
    return _command("embed", texts=texts, **settings)["vectors"]


def open_file(path: Any) -> Any:
    return _command("open", path=path)


def read(file: Any, offset: int = 0, length: Any = None) -> Any:
    return _command("read", handle=_handle(file), offset=offset, length=length)["text"]


def read_bytes(file: Any, offset: int = 0, length: Any = None) -> bytes:
    event = _command("read_bytes", handle=_handle(file), offset=offset, length=length)
    return _base64.b64decode(event["base64"])


def pdf_page(file: Any, page: int) -> Any:
    return _command("pdf_page", handle=_handle(file), page=page)


def fetch(url: str, *, binary: bool = False) -> Any:
    event = _command("fetch", url=url, binary=binary)
    if binary:
        event["bytes"] = _base64.b64decode(event.pop("base64"))
    return event


def progress(fraction: Any = None, message: str = "") -> None:
    _command("progress", fraction=fraction, message=message)


def print(*values: Any, sep: str = " ", **_ignored: Any) -> None:
    progress(None, sep.join([str(value) for value in values]))


def done(result: Any) -> None:
    try:
        text = _json.dumps({"command": "done", "result": result}, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError) as error:
        _send(None, str(error))
    _send(text)


def fail(message: Any) -> None:
    _command("fail", message=str(message))
