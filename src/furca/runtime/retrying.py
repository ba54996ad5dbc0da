"""The guide of a generation: a reader, and one more try after an invalid tool call."""

import copy
from collections.abc import Callable, Sequence
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from furca.core.errors import FurcaError
from furca.core.events import EndedBy, Text, TurnEvent
from furca.core.guide import Retry
from furca.core.messages import Message, ToolCall
from furca.turns.guardrails import call_events
from furca.turns.reader import Reader

# From the messages to add, the calls let through and the next call's index, to a prompt and reader.
Reopen: TypeAlias = Callable[[Sequence[Message], Sequence[ToolCall], int], tuple[list[int], Reader]]

_ACCEPTED = "This call was accepted. Do not make it again."


class RetryingGuide:
    def __init__(self, reader: Reader, reopen: Reopen | None) -> None:
        self._reader = reader
        self._reopen = reopen if reader.guardrails else None
        self._said: list[str] = []
        self._first_invalid: Sequence[ToolCall] = ()

    @property
    def done(self) -> bool:
        return self._reader.done

    @property
    def stop_string(self) -> str | None:
        return self._reader.stop_string

    def allowed_tokens(self) -> NDArray[np.bool_] | None:
        return self._reader.allowed_tokens()

    def forced_tokens(self) -> list[int]:
        return self._reader.forced_tokens()

    def accept(self, token: int) -> list[TurnEvent]:
        events = self._reader.accept(token)
        if self._reopen:
            self._said += _texts(events)
        return events

    def retry(self, context: int) -> Retry | None:
        if self._reopen is None or self.stop_string is not None:
            return None
        ended = self._reader.copy()
        events = ended.finish("stop")
        assert ended.guardrails
        calls = ended.guardrails.calls
        if not any(call.error for call in calls):
            return None
        reply = Message("assistant", "".join(self._said + _texts(events)), tool_calls=tuple(calls))
        accepted = [call for call in calls if not call.error]
        try:
            prompt, reader = self._reopen(
                [reply, *map(_verdict, calls)], accepted, ended.guardrails.next_index
            )
        except FurcaError:  # It no longer fits, or the template cannot show it.
            return None
        if len(prompt) >= context:
            return None
        self._reader, self._reopen = reader, None
        self._first_invalid = [call for call in calls if call.error]
        return Retry(prompt, events)

    def finish(self, ended_by: EndedBy) -> list[TurnEvent]:
        """Calls that stayed invalid come last, each marked with its error."""
        events = self._reader.finish(ended_by)
        if guardrails := self._reader.guardrails:
            invalid = [call for call in guardrails.calls or self._first_invalid if call.error]
            for index, call in enumerate(invalid, guardrails.next_index):
                events += call_events(index, call)
        return events

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._reader, twin._said = self._reader.copy(), self._said.copy()
        return twin


def _texts(events: list[TurnEvent]) -> list[str]:
    return [event.text for event in events if isinstance(event, Text)]


def _verdict(call: ToolCall) -> Message:
    text = f"Error: {call.error} Make the call again, corrected." if call.error else _ACCEPTED
    return Message("tool", text, tool_call_id=call.id, name=call.name)
