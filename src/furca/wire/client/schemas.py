"""Fits a JSON Schema to providers, which hold a reply only to objects that are closed."""

import copy
from collections.abc import Iterator

from furca.wire.protocol import Json

ANY_OBJECT: Json = {"type": "object"}

_NAMED = ("properties", "$defs", "definitions")
_NESTED = ("items", "prefixItems", "anyOf")
# Beside these, closing an object could change what is valid in other ways than narrowing it.
_ENTANGLED = {"allOf", "oneOf", "not", "if", "patternProperties", "dependentSchemas"}


def closed(schema: Json) -> Json:
    """The schema with no properties beyond those that it lists. What meets it meets `schema`."""
    result = copy.deepcopy(schema)
    parts = list(_parts(result))
    if not any(_ENTANGLED & part.keys() for part in parts):
        for part in parts:
            if "properties" in part and "anyOf" not in part:
                part.setdefault("additionalProperties", False)
    return result


def openai_format(schema: Json) -> Json | None:
    """None for any object at all. OpenAI refuses `strict` for a schema that it cannot enforce."""
    if schema == ANY_OBJECT:
        return None
    narrowed = closed(schema)
    strict = schema.get("type") == "object" and all(map(_is_strict, _parts(narrowed)))
    return {"name": "reply", "schema": narrowed if strict else schema, "strict": strict}


def _is_strict(part: Json) -> bool:
    if _ENTANGLED & part.keys():
        return False
    if "properties" not in part:
        return part.get("type") != "object"
    names, required = part["properties"], part.get("required", [])
    return (
        part.get("additionalProperties") is False
        and isinstance(names, dict)
        and isinstance(required, list)
        and all(name in required for name in names)
    )


def _parts(schema: object) -> Iterator[Json]:
    if isinstance(schema, list):
        for item in schema:
            yield from _parts(item)
    elif isinstance(schema, dict):
        yield schema
        yield from _parts(
            [list(v.values()) for k in _NAMED if isinstance(v := schema.get(k), dict)]
        )
        yield from _parts([schema.get(key) for key in _NESTED])
