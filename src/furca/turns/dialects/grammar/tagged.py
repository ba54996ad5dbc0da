"""The grammar of arguments that stand one by one between tags."""

from furca.turns.dialects.grammar.rules import InexpressibleError, Rules, quoted
from furca.turns.dialects.grammar.shapes import members, note_unmet, raw_strings, standalone
from furca.turns.dialects.reading.literals import PYTHON_CONSTANTS
from furca.turns.dialects.reading.parts import from_json
from furca.turns.dialects.schemas import LOOSE, Schema, alternatives, constraints, type_of
from furca.turns.dialects.syntax import Tagged


class TaggedGrammar:
    def __init__(self, syntax: Tagged, root: Schema, rules: Rules) -> None:
        self._syntax = syntax
        self._root = root
        self._rules = rules
        self._closer = syntax.padding + syntax.value_close

    def arguments(self) -> str:
        shapes = [s for s in alternatives(self._root, self._root) if s.get("type") == "object"]
        if len(shapes) > 1:
            # The reader types a value by every shape at once, which may not be the one meant.
            self._rules.exact = False
        return self._rules.either(self._object(shape) for shape in shapes)

    def _object(self, shape: Schema) -> str:
        declared = members(shape, self._rules)
        if declared is None:
            any_argument = self._argument(r"/[\w.-]{1,64}/", shape.get("additionalProperties", {}))
            return f"{any_argument}*"
        arguments = []
        for member in declared:
            if not 0 < len(member.key) < 256 or {"\n", self._syntax.key_close[0]} & set(member.key):
                raise InexpressibleError
            argument = self._argument(quoted(member.key), member.schema)
            arguments.append(argument if member.required else f"{argument}?")
        return self._rules.rule(" ".join(arguments))

    def _argument(self, key: str, schema: object) -> str:
        rules, syntax = self._rules, self._syntax
        opening = rules.markup("\n" + syntax.key_open)
        return rules.rule(f"{opening} {key} {rules.markup(syntax.key_close)} {self._value(schema)}")

    def _value(self, schema: object) -> str:
        allowed = alternatives(schema, self._root)
        texts = [shape for shape in allowed if shape.get("type") in ("string", None)]
        others = [shape for shape in allowed if shape.get("type") != "string"]
        if not texts and isinstance(schema, dict):
            return self._rules.either([self._json(schema), *self._python_constants(others)])
        strings = [raw_strings(shape, self._rules, self._syntax.value_close) for shape in texts]
        if self._syntax.json_open or all("const" in shape for shape in texts):
            options = [self._text(strings), *self._python_constants(others)]
            return self._rules.either([*options, self._json_of(others)] if others else options)
        # Raw text would swallow JSON in the lexer, so it stands for the other types as well.
        for shape in others:
            note_unmet(shape, self._rules)
        if any(shape.get("type") not in ("null", "boolean") for shape in others):
            strings = ["/(?s:.*)/"]
            self._rules.exact &= any(not constraints(shape) for shape in texts)
        return self._text(strings + [quoted(word) for word in self._constants(others)])

    def _text(self, strings: list[str]) -> str:
        if not strings:
            raise InexpressibleError
        rules, syntax = self._rules, self._syntax
        value = rules.closed_text(" | ".join(strings), self._closer)
        return rules.rule(f"{rules.text(syntax.value_open)} {rules.text(syntax.padding)} {value}")

    def _json(self, schema: Schema) -> str:
        return self._framed(self._rules.json(standalone(schema, self._root)))

    def _json_of(self, shapes: list[Schema]) -> str:
        if any(LOOSE in shape for shape in shapes):
            self._rules.exact = False
        return self._json({"anyOf": shapes})

    def _framed(self, value: str) -> str:
        text, syntax = self._rules.text, self._syntax
        opener = text(syntax.json_open or syntax.value_open)
        return f"{opener} {text(syntax.padding)} {value} {text(self._closer)}"

    def _python_constants(self, shapes: list[Schema]) -> list[str]:
        words = (word for word in self._constants(shapes) if word in PYTHON_CONSTANTS)
        return [self._framed(quoted(word)) for word in words]

    def _constants(self, shapes: list[Schema]) -> list[str]:
        """The spellings of true, false and null that the shapes allow outright."""
        kinds = {shape.get("type") for shape in shapes if not constraints(shape)}
        return [
            word
            for python, spelled in PYTHON_CONSTANTS.items()
            if type_of(from_json(spelled)) in kinds
            for word in ((spelled, python) if self._syntax.python_constants else (spelled,))
        ]
