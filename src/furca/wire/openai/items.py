"""The input items of a Responses request, as messages."""

from collections.abc import Iterator
from dataclasses import replace

from furca.core.messages import Message, Role
from furca.wire.content import joined, read_call, read_content, read_message
from furca.wire.fields import Fields
from furca.wire.openai.toolbox import Toolbox, custom_call
from furca.wire.protocol import MAX_TOOLS

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
}
_REFUSED = {
    "item_reference": "Send the item itself, or use previous_response_id.",
    "compaction": "Only the server that wrote it can read it.",
}


def input_items(body: Fields) -> list[Fields]:
    if isinstance(body.get("input"), str):
        return [Fields({"role": "user", "content": body.text("input")})]
    return body.children("input")


def added_tools(items: list[Fields]) -> Iterator[Fields]:
    for item in items:
        if item.text("type") == "additional_tools":
            yield from item.children("tools", MAX_TOOLS)


def read_items(items: list[Fields], toolbox: Toolbox) -> tuple[Message, ...]:
    """The reasoning, text and calls of one reply come as several items, and make one message."""
    messages = (message for item in items if (message := _message(item, toolbox)))
    return tuple(joined(messages, "assistant"))


def _message(item: Fields, toolbox: Toolbox) -> Message | None:
    match item.text("type") or "message":
        case "message":
            return read_message(_ROLES[item.word("role", _ROLES)], item, "content")
        case "reasoning":
            if reasoning := read_content(item, "content") or read_content(item, "summary"):
                return Message("assistant", reasoning=reasoning)
            item.ignore("encrypted_content")
        case "function_call":
            call = read_call(item, item.text("call_id"), toolbox.name_of(item), "arguments")
            return Message("assistant", tool_calls=(call,))
        case "custom_tool_call":
            call = custom_call(item.text("call_id"), toolbox.name_of(item), item.text("input"))
            return Message("assistant", tool_calls=(call,))
        case "function_call_output" | "custom_tool_call_output":
            call_id = item.text("call_id") or None
            return replace(read_message("tool", item, "output"), tool_call_id=call_id)
        case "additional_tools":
            pass
        case kind if kind in _REFUSED:
            raise item.error("type", f"{kind!r} is not supported. {_REFUSED[kind]}")
        case kind if kind.startswith("input_"):
            raise item.error("type", f"{kind[:60]!r} belongs in the content of a message.")
        case kind:
            item.note(kind)
    return None
