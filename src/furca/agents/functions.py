"""Makes a tool of a typed function."""

import asyncio
import functools
import inspect
import json
import re
from collections.abc import Callable
from typing import Any, cast

from pydantic import TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from furca.agents.background import in_thread
from furca.agents.tools import MAX_NAME_LENGTH, NAME_CHARACTERS, BoundTool, ToolError, describe
from furca.core.errors import InvalidInputError
from furca.core.messages import Tool


def function_tool(function: Callable[..., object]) -> BoundTool:
    """The name and the docstring are the tool's, and the parameters' types make its schema."""
    described = function.func if isinstance(function, functools.partial) else function
    name = getattr(described, "__name__", type(described).__name__)
    if not re.fullmatch(f"[{NAME_CHARACTERS}]{{1,{MAX_NAME_LENGTH}}}", name):
        raise InvalidInputError(
            f"A tool cannot be named {name!r:.80}. Use a function whose name has up to "
            f"{MAX_NAME_LENGTH} ASCII letters, digits and underscores."
        )
    try:
        parameters = _open_parameters(function)
        reader = _argument_reader(parameters)
        schema = reader.json_schema(schema_generator=_UntitledSchema)
    except (NameError, TypeError, ValueError, RuntimeError) as error:
        reason = describe(error).partition("\n")[0].partition(". ")[0].rstrip(".")
        raise InvalidInputError(
            f"{name} cannot be a tool ({reason}). Give each parameter a name and a type that "
            "JSON can express, defined at the top of its module."
        ) from error

    async def run(arguments: dict[str, Any]) -> str:
        named = _read(reader, name, arguments)
        placed = [named.pop(each.name) for each in parameters if each.kind is each.POSITIONAL_ONLY]
        return _as_text(await _call(functools.partial(function, *placed, **named)))

    return BoundTool(Tool(name, inspect.getdoc(described) or "", schema), run)


class _UntitledSchema(GenerateJsonSchema):
    """A title only repeats its field's name, and every prompt would pay for it."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def _open_parameters(function: Callable[..., object]) -> list[inspect.Parameter]:
    """What a partial has bound is not the model's to change."""
    bound = function.keywords if isinstance(function, functools.partial) else {}
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    for each in parameters:
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            raise InvalidInputError(f"it takes {each}")
    return [each for each in parameters if each.name not in bound]


def _argument_reader(parameters: list[inspect.Parameter]) -> TypeAdapter[dict[str, Any]]:
    """Pydantic validates a function by calling it, so it gets one that returns its arguments."""

    def stand_in(**arguments: Any) -> dict[str, Any]:
        return arguments

    by_name = [each.replace(kind=each.KEYWORD_ONLY) for each in parameters]
    vars(stand_in)["__signature__"] = inspect.Signature(by_name)
    stand_in.__annotations__ = {
        each.name: each.annotation for each in parameters if each.annotation is not each.empty
    }
    return TypeAdapter(cast(Any, stand_in))


def _read(
    reader: TypeAdapter[dict[str, Any]], name: str, arguments: dict[str, Any]
) -> dict[str, Any]:
    try:
        return reader.validate_json(json.dumps(arguments))
    except ValidationError as error:
        faults = "; ".join(
            f"in the field {'.'.join(map(str, fault['loc']))}, {fault['msg']}"
            for fault in error.errors()
        )
        raise ToolError(f"The call to {name} is invalid: {faults}.") from None


async def _call(function: Callable[[], object]) -> object:
    if inspect.isasyncgenfunction(function):
        return [item async for item in function()]
    if inspect.iscoroutinefunction(function):
        return await function()
    value = await asyncio.wrap_future(in_thread(functools.partial(_call_plainly, function)))
    return await value if inspect.isawaitable(value) else value


def _call_plainly(function: Callable[[], object]) -> object:
    try:
        return function()
    except StopIteration as error:  # An asyncio future cannot hold one, and would never finish.
        raise ToolError(describe(error)) from error


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else to_json(value, fallback=_plain).decode()


def _plain(value: Any) -> object:
    return value.tolist() if hasattr(value, "tolist") else str(value)
