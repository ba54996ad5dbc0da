"""The parts of a conversation that the protocols share: text, past calls and assistant turns."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

from furca.core.conversation import parse_messages
from furca.core.messages import Image, Message, Role, ToolCall
from furca.wire.fields import Fields, blaming, wrong_type
from furca.wire.images import part_image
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
_BREAK = "\n\n"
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
            f"{part.place} is a part of type {kind[:60]!r}, but only text is supported, and "
            "images from the user or a tool. Leave it out.",
        )
    part.note(kind)
    return ""


def read_content(fields: Fields, key: str) -> str:
    return paragraphs(map(part_text, read_parts(fields, key)))


def part_message(role: Role, part: Fields) -> Message:
    image = part_image(part) if role in ("user", "tool") else None
    return Message(role, images=(image,)) if image else Message(role, part_text(part))


def read_message(role: Role, fields: Fields, key: str) -> Message:
    """Like `read_content`, but with the images that `role` may show."""
    return _merged(role, [part_message(role, part) for part in read_parts(fields, key)])


def paragraphs(texts: Iterable[str]) -> str:
    return _BREAK.join(filter(None, texts))


def read_call(fields: Fields, call_id: str, name: str, key: str) -> ToolCall:
    """A past call. Its arguments, under `key`, are an object or text that need not parse."""
    call = {"id": call_id, "name": name, "arguments": fields.get(key)}
    with blaming(fields.at(key), "messages[0].tool_calls[0].arguments"):
        return parse_messages([{"role": "assistant", "tool_calls": [call]}])[0].tool_calls[0]


def joined(messages: Iterable[Message], *roles: str) -> Iterator[Message]:
    """Make one message of each run from one of `roles`, as the model wrote or should read it."""
    for role, group in groupby(messages, lambda message: message.role):
        run = list(group)
        yield from [_merged(role, run)] if role in roles else run


def _merged(role: Role, run: list[Message]) -> Message:
    images: list[Image] = []
    length = 0
    for message in run:
        start = length + len(_BREAK) if length and message.content else length
        images += (replace(each, text_before=start + each.text_before) for each in message.images)
        length = start + len(message.content)
    return Message(
        role,
        paragraphs(message.content for message in run),
        paragraphs(message.reasoning for message in run),
        tuple(call for message in run for call in message.tool_calls),
        images=tuple(images),
    )


def is_prefill(message: Message) -> bool:
    """Whether a conversation that ends with this message asks for the rest of it."""
    return message.role == "assistant" and bool(message.content) and not message.tool_calls


def system_messages(text: str) -> tuple[Message, ...]:
    return (Message("system", text),) if text else ()
