"""The tools that a request offers, and the choice among them."""

from collections.abc import Callable, Sequence

from furca.core.constraints import ToolChoice
from furca.core.messages import Tool
from furca.wire.fields import Fields
from furca.wire.protocol import MAX_TOOLS


def read_tools(body: Fields, kind: str = "function", schema: str = "parameters") -> list[Tool]:
    """The tools of type `kind`. Any other would have to be run here, so it is named instead."""
    tools = []
    for fields in body.children("tools", MAX_TOOLS):
        if (given := fields.text("type") or kind) == kind:
            tools.append(read_function(fields.unwrapped("function"), schema))
        else:
            fields.note(given)
    return tools


def read_function(fields: Fields, schema: str = "parameters") -> Tool:
    fields.ignore("strict", "defer_loading", "input_examples")
    return Tool(fields.name("name"), fields.text("description"), fields.json(schema))


def checked_tools(body: Fields, tools: Sequence[Tool], choice: ToolChoice) -> tuple[Tool, ...]:
    """The tools, if they can be told apart and the choice can be met with them."""
    names: set[str] = set()
    for tool in tools:
        if tool.name in names:
            raise body.error("tools", f"repeats the name {tool.name[:60]!r}. Rename one of them.")
        names.add(tool.name)
    if choice.mode == "required" and not (choice.name in names if choice.name else names):
        wanted = repr(choice.name[:60]) if choice.name else "a tool"
        raise body.error(
            "tool_choice",
            f"requires a call to {wanted}, but no such function is among the tools. "
            "Hosted tools, such as web search, are not available here.",
        )
    return tuple(tools)


def read_openai_choice(
    body: Fields, tools: Sequence[Tool], name_of: Callable[[Fields], str]
) -> tuple[tuple[Tool, ...], ToolChoice]:
    """The tools that `tool_choice` leaves, and the choice. `name_of` reads a reference to one."""
    if isinstance(body.get("tool_choice"), str | None):
        choice = _mode(body, "tool_choice")
        return checked_tools(body, tools, choice), choice
    fields = body.child("tool_choice")
    kind = fields.name("type")
    if kind == "allowed_tools":
        fields = fields.unwrapped("allowed_tools")
        references = fields.children("tools", MAX_TOOLS)
        allowed = {name_of(each) for each in references if _is_callable(each)}
        tools, choice = [tool for tool in tools if tool.name in allowed], _mode(fields, "mode")
    else:
        choice = ToolChoice("required", name_of(fields) if _is_callable(fields) else kind)
    return checked_tools(body, tools, choice), choice


def _is_callable(reference: Fields) -> bool:
    return reference.text("type") in ("function", "custom")


def _mode(fields: Fields, key: str) -> ToolChoice:
    modes = {
        "auto": ToolChoice("auto"),
        "none": ToolChoice("none"),
        "required": ToolChoice("required"),
    }
    return modes[fields.word(key, modes, "auto")]
