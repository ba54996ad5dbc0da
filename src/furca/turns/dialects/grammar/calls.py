"""The grammar of whole calls, from a dialect's forms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import assert_never

from furca.core.errors import InvalidInputError
from furca.core.messages import Tool
from furca.turns.dialects.dialect import Dialect
from furca.turns.dialects.grammar.literals import LiteralGrammar
from furca.turns.dialects.grammar.rules import InexpressibleError, Rules, quoted
from furca.turns.dialects.grammar.shapes import closed
from furca.turns.dialects.grammar.tagged import TaggedGrammar
from furca.turns.dialects.schemas import Schema
from furca.turns.dialects.syntax import (
    Arguments,
    CallForm,
    Envelope,
    Json,
    Label,
    Literals,
    Maybe,
    Name,
    Piece,
    Tagged,
)

_FREE: Schema = {"type": "object"}


@dataclass(frozen=True)
class CallGrammar:
    lark: str
    guaranteed: frozenset[str]
    """The tools whose calls under this grammar meet their schema. Check the others afterwards."""


def call_grammar(
    dialect: Dialect,
    tools: Sequence[Tool],
    token_ids: Mapping[str, int],
    *,
    opened: bool = False,
    parallel: bool = True,
) -> CallGrammar:
    """The grammar for one or more calls of `tools`, after which the reply must end.

    It starts where the answer does. If a call has already `opened`, it also takes the slips that
    the splitter does, and its matcher must first be given the splitter's `open_call`.
    `token_ids` holds those of the dialect's markers that are single added or control tokens.
    """
    if not tools:
        raise InvalidInputError("A tool call is required, but there are no tools. Offer one.")
    forms = [form for form in dialect.forms if opened or not form.tolerated]
    syntaxes = list(dict.fromkeys(form.arguments for form in forms))
    schemas: dict[str, Schema] = {}
    guaranteed = set()
    for tool in tools:
        schemas[tool.name], exact = _usable_schema(tool, syntaxes)
        if exact:
            guaranteed.add(tool.name)
    rules = Rules({marker: token_ids[marker] for marker in dialect.markers if marker in token_ids})
    writer = _CallWriter(schemas, syntaxes, rules)
    groups = {form: writer.group(form, parallel) for form in forms}
    start = rules.either(groups.values())
    singles = [group for form, group in groups.items() if form.separator is None]
    if parallel and singles:
        single, gap = rules.either(singles), rules.markup("\n")
        others = [group for group in groups.values() if group not in singles]
        start = rules.either([f"{single} ({gap} {single})*", *others])
    lead = rules.markup("" if opened else "\n")
    return CallGrammar(rules.lark(f"{lead} {start}"), frozenset(guaranteed))


def _usable_schema(tool: Tool, syntaxes: list[Arguments]) -> tuple[Schema, bool]:
    """The schema to write a grammar from, and whether that grammar holds calls to the tool's."""
    from llguidance import LLMatcher

    schema = closed(tool.parameters) | _FREE
    rules = Rules({})
    try:
        lark = rules.lark(rules.either(_arguments(syntax, schema, rules) for syntax in syntaxes))
    except (InexpressibleError, RecursionError):
        return _FREE, False
    if tool.parameters.get("type", "object") != "object" or LLMatcher.validate_grammar(lark):
        return _FREE, False
    return schema, rules.exact


def _arguments(syntax: Arguments, schema: Schema, rules: Rules) -> str:
    match syntax:
        case Json():
            return rules.json(schema, compact=syntax.compact)
        case Envelope():
            return rules.json(schema)
        case Tagged():
            return TaggedGrammar(syntax, schema, rules).arguments()
        case Literals():
            return LiteralGrammar(syntax, schema, rules).arguments()
        case _:
            assert_never(syntax)


class _CallWriter:
    def __init__(self, schemas: dict[str, Schema], syntaxes: list[Arguments], rules: Rules) -> None:
        self._rules = rules
        self._names = list(schemas)
        self._arguments = {
            (name, syntax): _arguments(syntax, schema, rules)
            for name, schema in schemas.items()
            for syntax in syntaxes
        }

    def group(self, form: CallForm, parallel: bool) -> str:
        # What comes before the name is written once, so the parser need not track every tool.
        split = next(i for i, piece in enumerate(form.call) if isinstance(piece, Name | Envelope))
        head, tail = form.call[:split], form.call[split:]
        named = self._rules.either(self._pieces(tail, name) for name in self._names)
        if isinstance(form.arguments, Envelope):
            named = f'"{{" {quoted(quoted("name") + ": ")} {named}'
        calls = call = self._rules.rule(f"{self._pieces(head)} {named}")
        if parallel and form.separator is not None:
            calls = f"{call} ({self._rules.markup(form.separator)} {call})*"
        return self._rules.rule(
            f"{self._pieces(form.opening)} {calls} {self._pieces(form.closing)}"
        )

    def _pieces(self, pieces: tuple[Piece, ...], name: str = "") -> str:
        return " ".join(self._piece(piece, name) for piece in pieces)

    def _piece(self, piece: Piece, name: str) -> str:
        match piece:
            case str():
                return self._rules.markup(piece)
            case Name():
                return quoted(name)
            case Label():
                return f"/{piece.pattern}/"
            case Maybe():
                return f"({self._pieces(piece.pieces, name)})?"
            case Envelope():
                head = quoted(f"{quoted(name)}, {quoted(piece.arguments_key)}: ")
                call_id = r'/, "id": "[a-zA-Z0-9]{9}"/?' if piece.with_id else ""
                return f'{head} {self._arguments[name, piece]} {call_id} "}}"'
            case _:
                return self._arguments[name, piece]
