"""Passes a reply through the detokenizer, splitter, guardrails and stop strings, in that order."""

import copy
from collections.abc import Iterable
from typing import Self

import numpy as np
from numpy.typing import NDArray

from furca.core.events import CallEnd, CallStart, EndedBy, Text, TurnEvent
from furca.core.messages import ToolCall
from furca.turns.detokenizer import Detokenizer
from furca.turns.guardrails import Guardrails
from furca.turns.matcher import Vocabulary
from furca.turns.rules import ReplyRules
from furca.turns.splitter import Splitter
from furca.turns.steering import Steering
from furca.turns.stops import StopMatcher


class Reader:
    """One attempt at a reply. Stop strings act on its answer, not on its reasoning or calls."""

    def __init__(
        self,
        rules: ReplyRules,
        vocabulary: Vocabulary,
        earlier_calls: Iterable[ToolCall] = (),
        first_call_index: int = 0,
    ) -> None:
        self._rules = rules
        self._stops = StopMatcher(rules.stop)
        self._steering = Steering(rules, vocabulary)
        self._detokenizer = Detokenizer(
            vocabulary.tokenizer,
            keep=_kept_markers(rules),
            # A grammar has counted every byte, a first space too.
            continues_text=rules.continues_text or rules.constraint is not None,
        )
        self._splitter = self.guardrails = None
        self._has_call = False
        if rules.dialect:
            self._splitter = Splitter(
                rules.dialect,
                tools=rules.callable_tools,
                starts_in_reasoning=rules.starts_in_reasoning,
                id_seed=rules.id_seed,
                taken_ids=rules.taken_ids,
            )
            self._steering.follow(self._splitter)
            if rules.guardrails and rules.callable_tools:
                self.guardrails = Guardrails(rules, earlier_calls, first_call_index)

    @property
    def stop_string(self) -> str | None:
        return self._stops.stopped

    @property
    def done(self) -> bool:
        return self.stop_string is not None or self._steering.done or self._has_its_only_call

    def allowed_tokens(self) -> NDArray[np.bool_] | None:
        return self._steering.allowed_tokens()

    def forced_tokens(self) -> list[int]:
        return self._steering.forced_tokens()

    def accept(self, token: int) -> list[TurnEvent]:
        guaranteed = self._steering.guaranteed
        text = self._detokenizer.feed(token)
        self._steering.accept(token, text, self._splitter)
        events = self._split(text)
        if self._splitter and not self._detokenizer.in_character:
            self._steering.follow(self._splitter)
        guaranteed |= self._steering.guaranteed  # This token may have opened the call.
        return self._until_stop(self._guarded(events, guaranteed))

    def finish(self, ended_by: EndedBy) -> list[TurnEvent]:
        if self.stop_string is not None:
            return []
        events = self._split(self._detokenizer.finish())
        if self._splitter:
            events += self._splitter.finish(ended_by)
        events = self._guarded(events, self._steering.guaranteed)
        if self.guardrails:
            events += self.guardrails.finish(ended_by)
        return self._until_stop(events) + _text(self._stops.finish())

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._stops = self._stops.copy()
        twin._steering = self._steering.copy()
        twin._detokenizer = self._detokenizer.copy()
        twin._splitter = self._splitter and self._splitter.copy()
        twin.guardrails = self.guardrails and self.guardrails.copy()
        return twin

    @property
    def _has_its_only_call(self) -> bool:
        return self._has_call and not self._rules.parallel_tool_calls

    def _split(self, text: str) -> list[TurnEvent]:
        return self._splitter.feed(text) if self._splitter else _text(text)

    def _guarded(self, events: list[TurnEvent], guaranteed: frozenset[str]) -> list[TurnEvent]:
        if self._has_its_only_call:
            return []
        for count, event in enumerate(events, 1):
            self._has_call |= isinstance(event, CallEnd)
            if self._has_its_only_call:
                events = events[:count]
                break
        return self.guardrails.filter(events, guaranteed) if self.guardrails else events

    def _until_stop(self, events: list[TurnEvent]) -> list[TurnEvent]:
        passed: list[TurnEvent] = []
        for event in events:
            if self.stop_string is not None:
                break
            if isinstance(event, Text):
                passed += _text(self._stops.feed(event.text))
                continue
            if isinstance(event, CallStart):  # No stop string spans a call.
                passed += _text(self._stops.finish())
            passed.append(event)
        return passed


def _text(text: str) -> list[TurnEvent]:
    return [Text(text)] if text else []


def _kept_markers(rules: ReplyRules) -> tuple[str, ...]:
    return rules.dialect.markers if rules.dialect else ()
