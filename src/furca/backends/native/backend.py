"""Runs a program over paged attention state."""

from array import array
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from furca import _core
from furca.backends.native.memory import memory_errors
from furca.backends.native.program import Program
from furca.backends.pages import PAGE_TOKENS, PagedBackend, PagedState
from furca.backends.seam import Abilities, Cue, Logits, Work


class NativeBackend(PagedBackend):
    abilities = Abilities(exact=True, rewindable=True)

    # Enough rows to make reading the weights a small part of a step, and few enough that other
    # streams and a cancel wait only briefly.
    step_tokens = 128

    def __init__(
        self,
        program: Program,
        weights: memoryview,
        *,
        head_size: int,
        page_count: int,
        isa: str,
        threads: int,
    ) -> None:
        super().__init__(program.page_bytes, page_count)
        self.vocabulary_size = int(program.widths[0])
        self._head_size = head_size
        with memory_errors(threads):
            self._program = _core.create_program(
                isa,
                threads,
                program.ops,
                program.widths,
                weights,
                self._memory,
                program.page_bytes,
                self.step_tokens,
            )

    def cue(self, prompt: Sequence[int]) -> Cue:
        return ()

    def run(self, batch: Sequence[Work[PagedState]]) -> list[Logits | Exception]:
        self._check(batch)
        with self._undone_on_failure([work.state for work in batch]):
            logits = self._step(batch)
        results: list[Logits | Exception] = []
        for work in batch:
            results.append(logits[: work.logit_rows])
            logits = logits[work.logit_rows :]
        return results

    def close(self) -> None:
        del self._program
        super().close()

    def _step(self, batch: Sequence[Work[PagedState]]) -> Logits:
        tokens, spans, pages = array("i"), array("i"), array("i")
        for work in batch:
            tokens.extend(work.tokens)
            spans.extend((len(work.tokens), work.state.length, work.logit_rows))
            self._extend(work.state, len(work.tokens))
            pages += work.state.pages
        logits = np.empty((sum(spans[2::3]), self.vocabulary_size), np.float32)
        _core.run(self._program, tokens, spans, pages, logits)
        return logits

    def _blank(self, page: NDArray[np.uint8], first_slot: int) -> None:
        size = self._head_size
        halves = page.view(np.uint16)
        halves.reshape(-1, 2, size, PAGE_TOKENS)[:, 0, :, first_slot:] = 0
        halves.reshape(-1, 2, PAGE_TOKENS, size)[:, 1, first_slot:] = 0
