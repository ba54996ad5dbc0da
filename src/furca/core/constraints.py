"""What a reply is held to: the shape of its answer, and whether it calls tools."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from furca.core.checks import known_names
from furca.core.errors import InvalidInputError
from furca.core.messages import Tool

Effort: TypeAlias = Literal["off", "low", "medium", "high"]


@dataclass(frozen=True)
class Constraint:
    """`value` is a JSON Schema, a regular expression, a list of strings or a Lark grammar."""

    kind: Literal["schema", "regex", "choices", "grammar"]
    value: Any
    place: str = field(default="", compare=False)
    """Where the body of a request gave it, for errors that only the model can find."""


@dataclass(frozen=True)
class ToolChoice:
    """With `name`, the mode is "required" and the call must be to that tool."""

    mode: Literal["auto", "none", "required"] = "auto"
    name: str | None = None


def checked_tool_choice(value: object, tools: Sequence[Tool]) -> ToolChoice:
    """A `ToolChoice`, a mode or a tool's name, which `tools` must be able to satisfy."""
    match value:
        case ToolChoice():
            choice = value
        case "auto" | "none" | "required" as mode:
            choice = ToolChoice(mode)
        case str(name):
            choice = ToolChoice("required", name)
        case _:
            raise InvalidInputError("tool_choice must be auto, none, required or a tool's name.")
    if choice.mode == "required" and not tools:
        raise InvalidInputError("tool_choice asks for a call, but there are no tools. Offer one.")
    if choice.name is not None:
        known_names("tool for tool_choice named", [choice.name], [tool.name for tool in tools])
    return choice
