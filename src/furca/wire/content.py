"""The parts of a conversation that the protocols share: text, past calls and assistant turns."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from furca.core.conversation import parse_messages
from furca.core.messages import Message, ToolCall
from furca.wire.fields import Fields, blaming, wrong_type
from furca.wire.protocol import FieldError

_TEXT_KEYS = {
    "text": "text",
    "input_text": "text",
    "output_text": "text",
    "summary_text": "text",
    "reasoning_text": "text",
    "refusal": "refusal",
    "tool_reference": "tool_name",
}
_MEDIA_WORDS = ("image", "audio", "video", "file", "document", "screenshot", "upload")


def read_parts(fields: Fields, key: str) -> list[Fields]:
    """Content as a list of parts, whether it was given so or as a string."""
    value = fields.get(key)
    if isinstance(value, str):
        return [Fields({"text": fields.text(key)})]
    if not isinstance(value, list | None):
        raise wrong_type(fields.at(key), "a string or a list", value)
    return fields.children(key)


def part_text(part: Fields) -> str:
    """Media is refused, since an answer that skipped it would mislead. Other parts are named."""
    kind = part.text("type") or "text"
    if kind in _TEXT_KEYS:
        part.require(_TEXT_KEYS[kind])
        return part.text(_TEXT_KEYS[kind])
    if any(word in kind for word in _MEDIA_WORDS):
        raise FieldError(
            part.place,
            f"{part.place} is a part of type {kind[:60]!r}, but only text is supported. "
            "Leave it out.",
        )
    part.note(kind)
    return ""


def read_content(fields: Fields, key: str) -> str:
    return paragraphs(map(part_text, read_parts(fields, key)))


def paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, texts))


def read_call(fields: Fields, call_id: str, name: str, key: str) -> ToolCall:
    """A past call. Its arguments, under `key`, are an object or text that need not parse."""
    call = {"id": call_id, "name": name, "arguments": fields.get(key)}
    with blaming(fields.at(key), "messages[0].tool_calls[0].arguments"):
        return parse_messages([{"role": "assistant", "tool_calls": [call]}])[0].tool_calls[0]


def joined(messages: Iterable[Message], *roles: str) -> Iterator[Message]:
    """Make one message of each run from one of `roles`, as the model wrote or should read it."""
    for role, group in groupby(messages, lambda message: message.role):
        run = list(group)
        if role not in roles:
            yield from run
            continue
        yield Message(
            role,
            paragraphs(message.content for message in run),
            paragraphs(message.reasoning for message in run),
            tuple(call for message in run for call in message.tool_calls),
        )


def is_prefill(message: Message) -> bool:
    """Whether a conversation that ends with this message asks for the rest of it."""
    return message.role == "assistant" and bool(message.content) and not message.tool_calls


def system_messages(text: str) -> tuple[Message, ...]:
    return (Message("system", text),) if text else ()
