"""The grammar of arguments in a notation that nests as JSON does but is spelled otherwise."""

import json
import re

from furca.turns.dialects.grammar.rules import Rules, quoted
from furca.turns.dialects.grammar.shapes import bounds, members, note_unmet, raw_strings
from furca.turns.dialects.schemas import LOOSE, Schema, alternatives, constraints, type_of
from furca.turns.dialects.syntax import Literals

_KINDS = ("null", "boolean", "number", "string", "array", "object")
_NUMBER_KEYWORDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_SPELLINGS = {None: '"null" | "None"', True: '"true" | "True"', False: '"false" | "False"'}
_BARE_KEY = re.compile(r"[^\s:={}(),\"'<](?:[^\n:={}(),\"']{0,250}[^\s:={}(),\"'])?")


class LiteralGrammar:
    def __init__(self, notation: Literals, root: Schema, rules: Rules) -> None:
        self._notation = notation
        self._root = root
        self._rules = rules
        self._comma = rules.text("," + notation.space)
        self._known: dict[str, str] = {}

    def arguments(self) -> str:
        shapes = [s for s in alternatives(self._root, self._root) if s.get("type") == "object"]
        return self._rules.either(self._object(shape, outermost=True) for shape in shapes)

    def _value(self, schema: object) -> str:
        key = json.dumps(schema, default=str)
        if key not in self._known:
            name = self._known[key] = self._rules.reserve()
            shapes = alternatives(schema, self._root)
            self._rules.define(name, self._rules.either(self._shape(shape) for shape in shapes))
        return self._known[key]

    def _shape(self, shape: Schema) -> str:
        rules = self._rules
        if "const" in shape:
            note_unmet(shape, rules, "const")
            return self._constant(shape["const"])
        match shape.get("type"):
            case None:
                return rules.either(self._shape(shape | {"type": kind}) for kind in _KINDS)
            case "object":
                return self._object(shape, outermost=False)
            case "array":
                return self._array(shape)
            case "string":
                return self._string(shape)
            case "integer" | "number":
                note_unmet(shape, rules, *_NUMBER_KEYWORDS)
                return rules.json({k: shape[k] for k in ("type", *_NUMBER_KEYWORDS) if k in shape})
        note_unmet(shape, rules)
        return rules.either(_SPELLINGS[v] for v in _SPELLINGS if type_of(v) == shape["type"])

    def _constant(self, value: object) -> str:
        if value is None or isinstance(value, bool):
            return self._rules.rule(_SPELLINGS[value])
        if isinstance(value, str):
            return self._string({"type": "string", "const": value})
        if isinstance(value, list):
            return '"[" ' + f" {self._comma} ".join(map(self._constant, value)) + ' "]"'
        if isinstance(value, dict):
            pairs = (f"{self._key(k, False)} {self._constant(v)}" for k, v in value.items())
            return '"{" ' + f" {self._comma} ".join(pairs) + ' "}"'
        return quoted(json.dumps(value))

    def _string(self, shape: Schema) -> str:
        rules, quotes = self._rules, self._notation.quotes
        if self._notation.escapes == "none":
            inside = rules.closed_text(raw_strings(shape, rules, quotes[0]), quotes[0])
            return rules.rule(f"{rules.text(quotes[0])} {inside}")
        if "const" in shape:
            return rules.either([quoted(quoted(shape["const"])), quoted(repr(shape["const"]))])
        if constraints(shape) - {"minLength", "maxLength"}:
            note_unmet(shape, rules, "minLength", "maxLength", "pattern", "format")
            return rules.json({key: value for key, value in shape.items() if key != LOOSE})
        low, high = bounds(shape, "minLength", "maxLength")
        count = f"{{{low},{'' if high is None else high}}}"
        escape = r"""\\[\\'"bfnrt]|\\x[0-9a-f]{2}|\\u[0-9a-c][0-9a-f]{3}"""
        return rules.terminal(" | ".join(rf"/{q}([^{q}\\\n]|{escape}){count}{q}/" for q in "\"'"))

    def _array(self, shape: Schema) -> str:
        if "prefixItems" in shape or isinstance(shape.get("items"), list):
            shape = {LOOSE: True}
        note_unmet(shape, self._rules, "items", "minItems", "maxItems")
        low, high = bounds(shape, "minItems", "maxItems")
        if high == 0:
            return '"[" "]"'
        item = self._value(shape.get("items", {}))
        count = f"{{{max(low - 1, 0)},{'' if high is None else high - 1}}}"
        items = item if high == 1 else f"{item} ({self._comma} {item}){count}"
        return f'"[" ({items}){"" if low else "?"} "]"'

    def _object(self, shape: Schema, *, outermost: bool) -> str:
        rules = self._rules
        opener, closer = map(quoted, self._notation.brackets if outermost else "{}")
        declared = members(shape, rules)
        if declared is None:
            value = self._value(shape.get("additionalProperties", {}))
            pair = f"{self._key(None, outermost)} {value}"
            return f"{opener} ({pair} ({self._comma} {pair})*)? {closer}"
        # From each member on there are two rules, for whether one has been written before it.
        first = later = rules.rule("")
        for member in reversed(declared):
            pair = f"{self._key(member.key, outermost)} {self._value(member.schema)}"
            first = rules.rule(f"{pair} {later}" + ("" if member.required else f" | {first}"))
            later = rules.rule(f"({self._comma} {pair}){'' if member.required else '?'} {later}")
        return f"{opener} {first} {closer}"

    def _key(self, key: str | None, outermost: bool) -> str:
        """The key, or any key, and what follows it."""
        notation = self._notation
        assign = quoted(notation.assign if outermost else ":" + notation.space)
        is_bare = notation.bare_keys == "always" or (notation.bare_keys != "never" and outermost)
        if is_bare and key is None:
            return rf"/\w{{1,64}}/ {assign}"
        if is_bare and key is not None and _BARE_KEY.fullmatch(key):
            return f"{quoted(key)} {assign}"
        return f"{self._string({} if key is None else {'const': key})} {assign}"
