"""Reads a JSON Schema as a flat list of alternatives, each of a single type.

Schemas come from callers, so nothing here trusts their shape, and the work on one is bounded.
"""

from collections.abc import Set
from typing import Any, TypeAlias
from urllib.parse import unquote

Schema: TypeAlias = dict[str, Any]

LOOSE = "x-loose"
"""A keyword on an alternative that allows more than the schema it came from."""

_CONSTRAINTS = frozenset(
    {
        *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
        *("minLength", "maxLength", "pattern", "format"),
        *("items", "prefixItems", "additionalItems", "minItems", "maxItems", "uniqueItems"),
        *("contains", "unevaluatedItems", "unevaluatedProperties", "propertyNames"),
        *("properties", "required", "additionalProperties", "patternProperties"),
        *("minProperties", "maxProperties", "dependencies", "dependentRequired"),
        *("dependentSchemas", "not", "if", "const", "$dynamicRef", "$recursiveRef", LOOSE),
    }
)
_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_MOST_VISITS = 200
_MOST_ALTERNATIVES = 4096


def type_of(value: object) -> str:
    return _TYPES.get(type(value), "")


def constraints(alternative: Schema) -> Set[str]:
    """The keywords that narrow an alternative beyond its type."""
    return alternative.keys() & _CONSTRAINTS


def alternatives(schema: object, root: Schema) -> list[Schema]:
    """Resolve references, unions, enums and lists of types. No `type` stands for any value."""
    return _Flattener(root).flatten(schema)


def parameter_alternatives(root: Schema, key: str) -> list[Schema]:
    """What the argument `key` may be."""
    found: list[Schema] = []
    for shape in alternatives(root, root):
        properties = shape.get("properties")
        if isinstance(properties, dict) and key in properties:
            found += alternatives(properties[key], root)
        elif isinstance(shape.get("additionalProperties"), dict):
            found += alternatives(shape["additionalProperties"], root)
    return found or [{}]


class _Flattener:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._visits = 0

    def flatten(self, schema: object) -> list[Schema]:
        self._visits += 1
        if isinstance(schema, bool):
            return [{}] if schema else []
        if not isinstance(schema, dict) or self._visits > _MOST_VISITS:
            return [{LOOSE: True}]
        found = [{key: schema[key] for key in constraints(schema) - {"const"}}]
        for choices in self._choices(schema):
            if len(found) * len(choices) > _MOST_ALTERNATIVES:
                return [{LOOSE: True}]
            pairs = (_both(one, other) for one in found for other in choices)
            found = [pair for pair in pairs if pair is not None]
        if schema.get("nullable") is True:
            # This is OpenAPI's keyword: callers mean it, but validators do not know it.
            found.append({"type": "null", LOOSE: True})
        return found

    def _choices(self, schema: Schema) -> list[list[Schema]]:
        """Lists of alternatives, of which a value must meet one each."""
        choices: list[list[Schema]] = []
        if "type" in schema:
            kinds = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
            choices.append([{"type": k} if k in _TYPES.values() else {LOOSE: True} for k in kinds])
        for values in (schema.get("enum"), [schema["const"]] if "const" in schema else None):
            if isinstance(values, list):
                choices.append([{"type": type_of(value), "const": value} for value in values])
        if "$ref" in schema:
            choices.append(self.flatten(self._resolve(schema["$ref"])))
        for keyword in ("allOf", "anyOf", "oneOf"):
            if isinstance(schema.get(keyword), list):
                branches = [self.flatten(branch) for branch in schema[keyword]]
                union = [alternative for branch in branches for alternative in branch]
                choices += branches if keyword == "allOf" else [union]
        if "oneOf" in schema:
            choices.append([{LOOSE: True}])
        return choices

    def _resolve(self, reference: object) -> object:
        if not isinstance(reference, str) or reference.split("/")[0] != "#":
            return None
        target: object = self._root
        for step in unquote(reference).split("/")[1:]:
            if isinstance(target, list):
                target = {str(index): item for index, item in enumerate(target)}
            key = step.replace("~1", "/").replace("~0", "~")
            target = target.get(key) if isinstance(target, dict) else None
        return target


def _both(one: Schema, other: Schema) -> Schema | None:
    """The alternative that meets both, or None if no value can."""
    merged = one | other
    for key in one.keys() & other.keys():
        ours, theirs = one[key], other[key]
        if ours == theirs:
            continue
        if key == "type" and {ours, theirs} == {"integer", "number"}:
            if "const" in merged and merged["const"] % 1:
                return None
            merged[key] = "integer"
        elif key in ("type", "const"):
            return None
        else:
            merged[LOOSE] = True
            if key == "properties" and isinstance(ours, dict) and isinstance(theirs, dict):
                merged[key] = ours | theirs
    return merged
