"""POST /v1/messages and /v1/messages/count_tokens: reading the request."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from furca.core.chat import ChatRequest
from furca.core.constraints import Effort, ToolChoice
from furca.core.messages import Message, Role
from furca.wire.anthropic.encoder import MessagesEncoder
from furca.wire.content import (
    is_prefill,
    joined,
    paragraphs,
    part_message,
    part_text,
    read_call,
    read_message,
    read_parts,
    system_messages,
)
from furca.wire.fields import Fields
from furca.wire.protocol import Parsed, Recall
from furca.wire.settings import read_effort, read_format, read_sampling, read_stop
from furca.wire.tools import checked_tools, read_tools

_IGNORED = ("context_management", "container", "mcp_servers", "service_tier", "inference_geo")
_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system"}
_MODES: dict[str, Literal["auto", "none", "required"]] = {
    "auto": "auto",
    "none": "none",
    "any": "required",
    "tool": "required",
}
_BILLING_LINE = "x-anthropic-billing-header:"


def parse(value: object, recall: Recall) -> Parsed:
    parsed = parse_count(value, recall)
    Fields(value).require("max_tokens")
    return parsed


def parse_count(value: object, recall: Recall) -> Parsed:
    body = Fields(value)
    model = body.name("model")
    body.ignore(*_IGNORED)
    choosing, thinking, output = map(body.child, ("tool_choice", "thinking", "output_config"))
    choice = _choice(choosing)
    tools = checked_tools(body, read_tools(body, "custom", "input_schema"), choice)
    turns = [message for turn in body.children("messages") for message in _turn(turn)]
    if turns[-1:] == [Message("assistant")]:
        turns.pop()
    if not turns:
        raise body.error("messages", "is empty. Give at least one message.")
    form = output.child("format") if output.has("format") else body.child("output_format")
    request = ChatRequest(
        model=model,
        messages=(*system_messages(_system(body, "system")), *turns),
        tools=tools,
        tool_choice=choice,
        parallel_tool_calls=not choosing.flag("disable_parallel_tool_use"),
        guardrails=body.flag("guardrails", True),
        constraint=read_format(form),
        effort=_effort(thinking, output),
        reasoning_budget=thinking.whole("budget_tokens", 0),
        max_tokens=body.whole("max_tokens", 1),
        stop=read_stop(body, "stop_sequences"),
        sampling=read_sampling(body),
        continue_last=is_prefill(turns[-1]),
        ignore_eos=body.flag("ignore_eos"),
    )
    return Parsed(
        model=model,
        request=request,
        encoder=MessagesEncoder,
        stream=body.flag("stream"),
        ignored=body.ignored,
        reasoning_fields=(*body.given("thinking"), *output.given("effort")),
    )


def _choice(fields: Fields) -> ToolChoice:
    kind = fields.word("type", _MODES, "auto")
    return ToolChoice(_MODES[kind], fields.name("name") if kind == "tool" else None)


def _effort(thinking: Fields, output: Fields) -> Effort | None:
    """As at Anthropic, a model does not think unless it is asked to."""
    effort = read_effort(output, "effort")
    if thinking.text("display") == "omitted":
        thinking.note("display")
    match thinking.text("type"):
        case "disabled":
            return "off"
        case "enabled":
            return effort or "medium"
        case "":
            return effort or "off"
        case _:
            return effort


def _system(fields: Fields, key: str) -> str:
    """Claude Code's billing line differs between conversations, so they would share no prefix."""
    texts = map(part_text, read_parts(fields, key))
    return paragraphs(
        text.partition("\n")[2].lstrip("\n") if text.startswith(_BILLING_LINE) else text
        for text in texts
    )


def _turn(turn: Fields) -> Iterator[Message]:
    role = _ROLES[turn.word("role", _ROLES)]
    turn.require("content")
    if role == "system":
        # It stays where it is: at the top, it would change the start of every later prompt.
        yield from system_messages(_system(turn, "content"))
        return
    blocks = [_block(role, block) for block in read_parts(turn, "content")] or [Message(role)]
    # Templates want results straight after their calls.
    results = [message for message in blocks if message.role == "tool"]
    rest = joined((message for message in blocks if message.role != "tool"), role)
    yield from results
    yield from (message for message in rest if message.content or message.images or not results)


def _block(role: Role, block: Fields) -> Message:
    match role, block.text("type"):
        case "assistant", "thinking":
            return Message(role, reasoning=block.text("thinking"))
        case "assistant", "tool_use":
            call = read_call(block, block.text("id"), block.name("name"), "input")
            return Message(role, tool_calls=(call,))
        case "user", "tool_result":
            result = read_message("tool", block, "content")
            if block.flag("is_error") and "error" not in result.content[:40].lower():
                result = _prefixed("Error: ", result)
            return replace(result, tool_call_id=block.text("tool_use_id") or None)
        case _, ("tool_use" | "tool_result") as kind:
            raise block.error("type", f"cannot be {kind} in a message from the {role}.")
        case _:
            return part_message(role, block)


def _prefixed(text: str, message: Message) -> Message:
    images = (replace(each, text_before=len(text) + each.text_before) for each in message.images)
    return replace(message, content=text + message.content, images=tuple(images))
