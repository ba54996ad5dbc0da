"""What the writers of every protocol's request share."""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from furca.core.chat import ChatRequest
from furca.core.constraints import Effort
from furca.core.errors import UnsupportedError
from furca.core.messages import Message, SignedThinking, Tool, ToolCall
from furca.wire.protocol import Json

BUDGETS: dict[Effort, int] = {"off": 0, "low": 2048, "medium": 8192, "high": 24576}
"""The reasoning tokens that stand for an effort, where a protocol has only one of the two."""


def sampling(request: ChatRequest) -> Json:
    return {name: value for name, value in request.sampling.items() if value is not None}


def refuse_all_but(request: ChatRequest, protocol: str, supported: Collection[str]) -> None:
    """A server may skip a field that it does not know, and so answer another question."""
    asked: Json = {
        **dict.fromkeys(sampling(request), True),
        "stop": request.stop,
        "n": request.n != 1,
        "logprobs": request.logprobs,
        "ignore_eos": request.ignore_eos,
        "continue_last": request.continue_last,
    }
    if request.constraint:
        asked[request.constraint.kind] = True
    if names := [name for name, value in asked.items() if value and name not in supported]:
        raise UnsupportedError(
            f"{protocol} has no {' or '.join(names)}. Leave that out, or use a local model."
        )


def openai_effort(request: ChatRequest) -> str | None:
    effort, budget = request.effort, request.reasoning_budget
    if effort is None and budget is not None:
        effort = min(BUDGETS, key=lambda each: abs(BUDGETS[each] - budget))
    return "none" if effort == "off" else effort


def openai_tools(request: ChatRequest) -> list[Json]:
    """llama.cpp skips a choice by name, so that is said as "required, and this is the only one"."""
    tools = [tool for tool in request.tools if request.tool_choice.name in (None, tool.name)]
    return [{**vars(tool), "parameters": parameters(tool)} for tool in tools]


def parameters(tool: Tool) -> Json:
    return {"type": "object", **(tool.parameters or {"properties": {}})}


def with_ids(messages: Sequence[Message]) -> Iterator[Message]:
    """Providers pair results with calls by id. Some callers, such as Ollama's, do so by order."""
    unanswered: deque[str] = deque()
    for at, message in enumerate(messages):
        if message.tool_calls:
            calls = tuple(
                replace(call, id=call.id or f"call_{at}_{index}")
                for index, call in enumerate(message.tool_calls)
            )
            unanswered = deque(call.id for call in calls)
            message = replace(message, tool_calls=calls)
        elif message.tool_call_id and message.tool_call_id in unanswered:
            unanswered.remove(message.tool_call_id)
        elif message.role == "tool" and not message.tool_call_id and unanswered:
            message = replace(message, tool_call_id=unanswered.popleft())
        yield message


def reply_parts(message: Message, protocol: str) -> Iterator[str | ToolCall | SignedThinking]:
    """An assistant's text and calls, with the thinking that `protocol` signed in its places."""
    characters = calls = 0
    for block in message.thinking:
        if block.protocol == protocol:
            yield from filter(None, [message.content[characters : block.text_before]])
            yield from message.tool_calls[calls : block.calls_before]
            yield block
            characters, calls = max(characters, block.text_before), max(calls, block.calls_before)
    yield from filter(None, [message.content[characters:]])
    yield from message.tool_calls[calls:]
