"""What a reply is held to: the shape of its answer, and whether it calls tools."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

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
