"""Grammars for tool calls, in llguidance's Lark."""

from furca.turns.dialects.grammar.calls import CallGrammar, call_grammar

__all__ = ["CallGrammar", "call_grammar"]
