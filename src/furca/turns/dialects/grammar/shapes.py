"""What grammars of every notation need to know about a schema."""

from dataclasses import dataclass

from furca.turns.dialects.grammar.rules import InexpressibleError, Rules, quoted
from furca.turns.dialects.schemas import Schema, constraints


@dataclass(frozen=True)
class Member:
    key: str
    schema: object
    required: bool


def members(shape: Schema, rules: Rules) -> list[Member] | None:
    """An object's members in the order declared, or None if it declares none and takes any."""
    properties, required = shape.get("properties", {}), shape.get("required", [])
    if not isinstance(properties, dict) or not isinstance(required, list):
        raise InexpressibleError
    note_unmet(shape, rules, "properties", "required", "additionalProperties")
    extra = shape.get("additionalProperties", True)
    if not properties and not required and extra is not False:
        return None
    declared = properties | {str(key): extra for key in required if str(key) not in properties}
    return [
        Member(key, schema, key in required)
        for key, schema in declared.items()
        if schema is not False or key in required
    ]


def note_unmet(shape: Schema, rules: Rules, *met: str) -> None:
    """Give up the guarantee if the shape has constraints other than those `met`."""
    if constraints(shape) - set(met):
        rules.exact = False


def bounds(shape: Schema, least: str, most: str) -> tuple[int, int | None]:
    low, high = shape.get(least, 0), shape.get(most)
    if type(low) is not int or (high is not None and (type(high) is not int or high < low)):
        raise InexpressibleError
    return low, high


def raw_strings(shape: Schema, rules: Rules, closer: str) -> str:
    """A terminal's body for the strings of one alternative, written with no escapes."""
    if "const" in shape:
        note_unmet(shape, rules, "const")
        if closer in shape["const"]:
            raise InexpressibleError
        return quoted(shape["const"])
    note_unmet(shape, rules, "minLength", "maxLength")
    low, high = bounds(shape, "minLength", "maxLength")
    return f"/(?s:.){{{low},{'' if high is None else high}}}/"


def closed(schema: Schema) -> Schema:
    """The schema, without undeclared arguments unless it asks for them: models invent some."""
    properties, required = schema.get("properties"), schema.get("required", [])
    is_plain = (
        isinstance(properties, dict)
        and isinstance(required, list)
        and all(str(key) in properties for key in required)
        and constraints(schema) <= {"properties", "required"}
        and not schema.keys() & {"$ref", "allOf", "anyOf", "oneOf"}
    )
    return schema | {"additionalProperties": False} if is_plain else schema


def standalone(schema: Schema, root: Schema) -> Schema:
    """A part of `root` as a schema of its own, with its references still meaning the same."""
    moved = _moved(schema)
    assert isinstance(moved, dict)
    return moved if moved == schema else {"allOf": [moved], "$defs": {"root": _moved(root)}}


def _moved(value: object) -> object:
    if isinstance(value, list):
        return [_moved(item) for item in value]
    if not isinstance(value, dict):
        return value
    moved = {key: _moved(item) for key, item in value.items()}
    if isinstance(value.get("$ref"), str) and value["$ref"].startswith("#"):
        moved["$ref"] = "#/$defs/root" + value["$ref"][1:]
    return moved
