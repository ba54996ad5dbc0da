"""Runs an encoder's program over texts, several to a step and with no padding."""

import threading
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

import numpy as np
from numpy.typing import NDArray

from furca import _core
from furca.backends.native.encoder.texts import Texts
from furca.backends.native.memory import memory_errors
from furca.backends.native.program import Program
from furca.backends.pages import pages_for
from furca.backends.seam import Facts
from furca.core.embedding import Embedded, EmbedRequest
from furca.core.errors import EngineError

# Enough to make reading the weights a small part of a step, while its rows still fit the cache.
# A longer text has a step to itself.
_STEP_TOKENS = 256
_STEP_TEXTS = 32


def step_limits(context: int) -> tuple[int, int]:
    """The most rows and pages that a step can need."""
    rows = max(context, _STEP_TOKENS)
    return rows, pages_for(rows) + _STEP_TEXTS


class Encoder:
    """Any number of threads may use it. They take steps in turn."""

    def __init__(self, facts: Facts, texts: Texts, program: Program, weights: memoryview) -> None:
        self.facts = facts
        self.texts = texts
        self._width = int(program.widths[0])
        rows, page_count = step_limits(facts.context)
        self._pages = np.arange(page_count, dtype=np.int32)
        self._stepping, self._next = threading.Lock(), threading.Lock()
        isa, threads = facts.details["kernels"], facts.details["threads"]
        with memory_errors(threads):
            memory = np.zeros(page_count * program.page_bytes, np.uint8)
            self._program: _core.Program | None = _core.create_program(
                isa, threads, program.ops, program.widths, weights, memory, program.page_bytes, rows
            )

    def embed(self, request: EmbedRequest, check: Callable[[], object]) -> Embedded:
        """Every text is checked before any is embedded. `check` may raise to stop the work."""
        self.check()
        prompt, texts = self.texts.prompt(request.prompt_name), []
        for index, text in enumerate(request.texts):
            check()
            texts.append(self.texts.tokens(prompt + text, index, request.truncate))
        vectors = np.empty((len(texts), self._width), np.float32)
        for step in _steps(texts):
            check()
            self._step(texts[step], vectors[step])
        return Embedded(vectors, sum(map(len, texts)))

    def check(self) -> "_core.Program":
        if (program := self._program) is None:
            raise EngineError("The model is closed. Load it again.")
        return program

    def close(self) -> None:
        self._program = None

    def _step(self, texts: Sequence["array[int]"], vectors: NDArray[np.float32]) -> None:
        tokens, spans = array("i"), array("i")
        for text in texts:
            tokens += text
            spans.extend((len(text), 0, 1))
        pages = self._pages[: sum(pages_for(len(text)) for text in texts)]
        # A lock is not fair. Whoever waits holds `_next`, so a long batch cannot overtake it.
        with ExitStack() as turn:
            with self._next:
                turn.enter_context(self._stepping)
            _core.run(self.check(), tokens, spans, pages, vectors)


def _steps(texts: Sequence["array[int]"]) -> Iterator[slice]:
    start = rows = 0
    for index, text in enumerate(texts):
        if rows and (rows + len(text) > _STEP_TOKENS or index - start == _STEP_TEXTS):
            yield slice(start, index)
            start, rows = index, 0
        rows += len(text)
    if rows:
        yield slice(start, len(texts))
