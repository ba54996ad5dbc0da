"""The parts of a conversation."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeAlias

Role: TypeAlias = Literal["system", "user", "assistant", "tool"]


@dataclass(frozen=True)
class Raw:
    """A prompt that the model reads as it is: no chat template, and control tokens count."""

    text: str


@dataclass(frozen=True)
class Tool:
    """A function that the model may call. `parameters` is a JSON Schema."""

    name: str
    description: str = ""
    parameters: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ToolCall:
    """A call that the model made. `error` says why it is invalid, if guardrails found it so."""

    id: str
    name: str
    arguments: dict[str, Any]
    error: str | None = None
    broken_arguments: str | None = None
    """The arguments as a client sent them back, if they were not a JSON object."""

    @classmethod
    def broken(cls, id: str, name: str, text: str, error: str | None = None) -> Self:
        """A past call whose arguments do not parse.

        Many templates can only show a mapping. An empty one would tell the model that it had made
        a valid call, so the text goes under a key that says what it is.
        """
        return cls(id, name, {"invalid_json": text}, error, text)


@dataclass(frozen=True)
class Message:
    """One turn. Only the assistant has `reasoning` and `tool_calls`; only a tool `tool_call_id`."""

    role: Role
    content: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    name: str | None = None
