"""Checks a call against its tool's schema."""

import functools
import json
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn

from furca.core.errors import FurcaWarning
from furca.core.messages import Tool, ToolCall

if TYPE_CHECKING:
    import jsonschema_rs

_MOST_FAULTS = 3


def fault_in(call: ToolCall, tools: Sequence[Tool]) -> str | None:
    """What is wrong with the call, in words for the model, naming the tool and the field."""
    tool = next((tool for tool in tools if tool.name == call.name), None)
    if tool is None:
        names = ", ".join(tool.name for tool in tools)
        return f"There is no tool named {call.name}. The tools are: {names}."
    validator = _validator(tool.name, json.dumps(tool.parameters))
    try:
        errors = list(validator.iter_errors(call.arguments)) if validator else []
    except ValueError as error:  # a number or a string that the validator cannot hold
        return f"The call to {call.name} is invalid: {error!s:.200}."
    faults = []
    for fault in errors[:_MOST_FAULTS]:
        path = ".".join(map(str, fault.instance_path))
        faults.append(f"{f'in the field {path}, ' if path else ''}{fault.message[:200]}")
    return f"The call to {call.name} is invalid: {'; '.join(faults)}." if faults else None


@functools.lru_cache(maxsize=256)
def _validator(name: str, schema: str) -> "jsonschema_rs.Validator | None":
    import jsonschema_rs

    try:
        return jsonschema_rs.validator_for(json.loads(schema), retriever=_refuse_to_fetch)
    except Exception as error:  # The library has no base class for these.
        # Apps send sloppy schemas that hosted providers accept, so this is no reason to refuse.
        reason = str(error).partition("\n")[0][:200]
        message = f"Calls to {name} are not checked, because its schema is not valid: {reason}"
        warnings.warn(message, FurcaWarning, stacklevel=1)
        return None


def _refuse_to_fetch(uri: str) -> NoReturn:
    raise ValueError(f"it refers to {uri}, and Furca fetches nothing")
