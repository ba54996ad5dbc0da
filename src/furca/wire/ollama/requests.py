"""POST /api/chat and /api/generate: reading the request."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from furca.core.chat import ChatRequest, CompletionRequest, Request
from furca.core.checks import real_number
from furca.core.constraints import Constraint, Effort, ToolChoice
from furca.core.conversation import parse_messages
from furca.core.messages import Message, Raw
from furca.wire.content import is_prefill, system_messages
from furca.wire.fields import Fields, blaming
from furca.wire.images import listed_images
from furca.wire.ollama.encoder import ChatEncoder, GenerateEncoder
from furca.wire.protocol import Encoder, Json, Parsed, Recall
from furca.wire.settings import (
    MAX_ALTERNATIVES,
    SAMPLING_KEYS,
    any_object,
    read_effort,
    read_sampling,
    read_stop,
)
from furca.wire.tools import checked_tools, read_tools

_HONOURED_OPTIONS = {*SAMPLING_KEYS, "num_predict", "stop"}
_UNIT_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_NUMBER = r"\d{1,18}(?:\.\d{0,18})?"
_SPAN = re.compile(rf"({_NUMBER})({'|'.join(_UNIT_SECONDS)}|$)")
_DURATION = re.compile(rf"[-+]?(?:{_SPAN.pattern}){{1,8}}")
_FOR_EVER_SECONDS = 10 * 365 * 86400


def parse_chat(value: object, recall: Recall) -> Parsed:
    body = Fields(value)
    shared = _shared(body)
    body.ignore("tool_choice")
    tools = checked_tools(body, read_tools(body), ToolChoice())
    request = None
    if turns := [_message(turn) for turn in body.children("messages")]:
        with blaming("messages"):
            messages = parse_messages(turns)
        request = ChatRequest(
            **shared,
            messages=messages,
            tools=tools,
            guardrails=body.flag("guardrails", True),
            effort=_effort(body),
            continue_last=is_prefill(messages[-1]),
        )
    return _parsed(body, request, ChatEncoder)


def parse_generate(value: object, recall: Recall) -> Parsed:
    body = Fields(value)
    shared = _shared(body)
    body.refuse({"suffix": "Send raw text with the model's own markers."})
    body.ignore("template", "context", "tools")
    request: Request | None = None
    images = listed_images(body)
    if (prompt := body.text("prompt")) and body.flag("raw"):
        body.refuse({"images": "Drop raw."})
        body.ignore("system", "think")
        request = CompletionRequest(**shared, prompts=(Raw(prompt),))
    elif prompt or images:
        messages = (*system_messages(body.text("system")), Message("user", prompt, images=images))
        request = ChatRequest(**shared, messages=messages, effort=_effort(body))
    return _parsed(body, request, GenerateEncoder)


def _parsed(body: Fields, request: Request | None, encoder: Callable[..., Encoder]) -> Parsed:
    keep_alive = keep_alive_of(body)
    return Parsed(
        model=body.name("model"),
        request=request,
        encoder=partial(encoder, unloads=keep_alive == 0),
        stream=body.flag("stream", True) and request is not None,
        keep_alive=keep_alive,
        ignored=body.ignored,
        reasoning_fields=body.given("think"),
    )


def _shared(body: Fields) -> dict[str, Any]:
    body.ignore("truncate", "shift")
    options = body.child("options")
    options.ignore(*(key for key in options.values if key not in _HONOURED_OPTIONS))
    sampling = read_sampling(options)
    if sampling.get("seed") == -1:
        del sampling["seed"]
    if alternatives := body.whole("top_logprobs", 0, MAX_ALTERNATIVES):
        sampling["top_logprobs"] = alternatives
    return {
        "model": body.name("model"),
        "constraint": _constraint(body),
        # Ollama's -1 is "no limit" and its -2 "until the context is full", which here are the same.
        "max_tokens": max(options.whole("num_predict", -2) or 0, 0) or None,
        "stop": read_stop(options),
        "sampling": sampling,
        "logprobs": body.flag("logprobs") or bool(alternatives),
    }


def _message(turn: Fields) -> Json:
    """In the shape that `core` reads, which Ollama's differs from only by names."""
    role, images = turn.text("role").lower(), listed_images(turn)
    return turn.values | {
        "content": [*images, turn.text("content")] if images else turn.get("content"),
        "role": role,
        "reasoning": turn.text("thinking") if role == "assistant" else None,
        "name": turn.text("tool_name") or None,
    }


def _constraint(body: Fields) -> Constraint | None:
    if isinstance(body.get("format"), str | None):
        return any_object("format") if body.word("format", ("json",), "") else None
    return Constraint("schema", body.json("format"), "format")


def _effort(body: Fields) -> Effort | None:
    if isinstance(body.get("think"), bool):
        return "medium" if body.flag("think") else "off"
    return read_effort(body, "think")


def keep_alive_of(body: Fields) -> float | None:
    """Seconds, or one of Go's durations such as "1h30m". A negative one is for ever."""
    value = body.get("keep_alive")
    if value is None:
        return None
    if isinstance(value, str):
        if not _DURATION.fullmatch(value):
            raise body.error("keep_alive", 'must be seconds or a duration such as "5m".')
        spans = _SPAN.findall(value)
        seconds = sum(float(number) * _UNIT_SECONDS.get(unit, 1) for number, unit in spans)
        value = -seconds if value.startswith("-") else seconds
    with blaming("keep_alive"):
        seconds = real_number("keep_alive", value, -math.inf, math.inf)
    return abs(seconds) if 0 <= seconds < _FOR_EVER_SECONDS else math.inf
