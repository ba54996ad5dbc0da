"""Anthropic Messages: writing the request."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, takewhile

from furca.core.chat import ChatRequest
from furca.core.errors import UnsupportedError
from furca.core.message_data import content_parts
from furca.core.messages import Image, Message, SignedThinking, ToolCall
from furca.wire.client import outgoing
from furca.wire.client.schemas import closed
from furca.wire.protocol import Json

PROTOCOL = "anthropic"
DEFAULT_MAX_TOKENS = 16384
"""The protocol requires a limit. A reasoning budget is added to this one."""

_SUPPORTED = ("temperature", "top_p", "top_k", "stop", "continue_last", "schema")
_LEAST_BUDGET_TOKENS = 1024
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}


def bodies(request: ChatRequest) -> list[Json]:
    """The request, with each way of asking for reasoning in turn, and last with none."""
    outgoing.refuse_all_but(request, "Anthropic Messages", _SUPPORTED)
    opening = list(takewhile(lambda message: message.role == "system", request.messages))
    turns = _turns(request.messages[len(opening) :])
    if turns and turns[-1]["role"] == "assistant" and not request.continue_last:
        raise UnsupportedError(
            "Anthropic Messages would continue the assistant's last message. "
            "Set continue_last, or end with a message from the user."
        )
    system = [block for message in opening for block in _content(message)]
    tools = [
        {"name": t.name, "description": t.description, "input_schema": outgoing.parameters(t)}
        for t in request.tools
    ]
    # The turn before the last is where the previous request ended, however many blocks ago.
    asked = [turn["content"] for turn in turns if turn["role"] == "user"]
    for blocks in filter(None, (tools, system, *asked[-2:])):
        blocks[-1]["cache_control"] = {"type": "ephemeral"}
    constraint = request.constraint
    optional = {
        "system": system,
        "tools": tools,
        "tool_choice": tools and _choice(request),
        "stop_sequences": list(request.stop),
        "output_config": constraint
        and {"format": {"type": "json_schema", "schema": closed(constraint.value)}},
    }
    body = {
        "model": request.model,
        "max_tokens": request.max_tokens or DEFAULT_MAX_TOKENS,
        "messages": turns,
        "stream": True,
        **{key: value for key, value in optional.items() if value},
        **outgoing.sampling(request),
    }
    return [*(body | way for way in _ways_to_think(request, body)), body]


def _ways_to_think(request: ChatRequest, body: Json) -> Iterator[Json]:
    """Newer models take only an effort, and older ones only a budget."""
    effort, budget = request.effort, request.reasoning_budget
    if effort == "off" or budget == 0:
        yield {"thinking": {"type": "disabled"}}
    elif effort or budget:
        tokens = max(budget or outgoing.BUDGETS[effort or "medium"], _LEAST_BUDGET_TOKENS)
        limit = request.max_tokens or tokens + DEFAULT_MAX_TOKENS
        thinking = {"type": "enabled", "budget_tokens": min(tokens, limit - 1)}
        by_budget = {"thinking": thinking, "max_tokens": limit}
        by_effort = {
            "thinking": {"type": "adaptive", "display": "summarized"},
            "output_config": {**body.get("output_config", {}), "effort": effort or "medium"},
            "max_tokens": limit,
        }
        yield from (by_budget, by_effort) if budget else (by_effort, by_budget)


def _turns(messages: Sequence[Message]) -> list[Json]:
    """The protocol has two roles, and no empty message."""
    blocks = [
        ("assistant" if message.role == "assistant" else "user", block)
        for message in outgoing.with_ids(messages)
        for block in _blocks(message)
    ]
    return [
        {"role": role, "content": [block for _, block in run]}
        for role, run in groupby(blocks, lambda pair: pair[0])
    ]


def _blocks(message: Message) -> list[Json]:
    match message.role:
        case "assistant":
            parts = outgoing.reply_parts(message, PROTOCOL)
            return [_block(part) for part in parts if not _is_blank(part)]
        case "tool":
            result = {"type": "tool_result", "tool_use_id": _id(message.tool_call_id or "")}
            return [result | {"content": _content(message)}]
        case "system":
            return [_block(f"System message:\n{message.content}")]
        case _:
            return _content(message)


def _content(message: Message) -> list[Json]:
    return [_block(part) for part in content_parts(message) if not _is_blank(part)]


def _is_blank(part: object) -> bool:
    """Anthropic refuses a block of white space."""
    return isinstance(part, str) and part.isspace()


def _block(part: str | Image | ToolCall | SignedThinking) -> Json:
    match part:
        case str():
            return {"type": "text", "text": part}
        case Image(url) if url.startswith("data:"):
            media_type, _, data = url.removeprefix("data:").partition(";base64,")
            source = {"type": "base64", "media_type": media_type, "data": data}
            return {"type": "image", "source": source}
        case Image(url):
            return {"type": "image", "source": {"type": "url", "url": url}}
        case ToolCall(call_id, name, arguments):
            return {"type": "tool_use", "id": _id(call_id), "name": name, "input": arguments}
        case SignedThinking(redacted=True):
            return {"type": "redacted_thinking", "data": part.signature}
    return {"type": "thinking", "thinking": part.text, "signature": part.signature}


def _id(call_id: str) -> str:
    """Other models' ids may have characters that Anthropic refuses."""
    return re.sub(r"[^A-Za-z0-9_-]", lambda found: f"_{ord(found[0]):x}", call_id)


def _choice(request: ChatRequest) -> Json:
    mode, name = request.tool_choice.mode, request.tool_choice.name
    choice: Json = {"type": "tool", "name": name} if name else {"type": _CHOICES[mode]}
    if mode != "none" and not request.parallel_tool_calls:
        choice["disable_parallel_tool_use"] = True
    return choice
