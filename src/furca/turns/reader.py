"""Reads a generation's tokens as text, and ends it at a stop string."""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from furca.core.events import EndedBy, Text, TurnEvent
from furca.turns.detokenizer import Detokenizer
from furca.turns.stops import StopMatcher
from furca.turns.tokenizer import Tokenizer


class Reader:
    """The `Guide` that the runtime hands to the engine."""

    def __init__(self, tokenizer: Tokenizer, *, stop: Sequence[str], continues_text: bool) -> None:
        self._detokenizer = Detokenizer(tokenizer, continues_text=continues_text)
        self._stops = StopMatcher(stop)

    @property
    def done(self) -> bool:
        return self._stops.stopped is not None

    def allowed_tokens(self) -> NDArray[np.bool_] | None:
        return None

    def accept(self, token: int) -> list[TurnEvent]:
        return _events(self._stops.feed(self._detokenizer.feed(token)))

    def finish(self, ended_by: EndedBy) -> list[TurnEvent]:
        return _events(self._stops.feed(self._detokenizer.finish()) + self._stops.finish())

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._detokenizer, twin._stops = self._detokenizer.copy(), self._stops.copy()
        return twin


def _events(text: str) -> list[TurnEvent]:
    return [Text(text)] if text else []
