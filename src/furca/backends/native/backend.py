"""Runs a program over paged attention state."""

from array import array
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from furca import _core
from furca.backends.native.memory import memory_errors
from furca.backends.native.program import Program
from furca.backends.native.slots import blank_slots
from furca.backends.native.taps import Sites, TapTable
from furca.backends.pages import PagedBackend, PagedState, pages_for
from furca.backends.seam import Abilities, Cue, Logits, Tap, Work
from furca.core.captures import Point


class NativeBackend(PagedBackend):
    abilities = Abilities(exact=True, rewindable=True, observable=True)

    # Enough rows to make reading the weights a small part of a step, and few enough that other
    # streams and a cancel wait only briefly.
    step_tokens = 128

    def __init__(
        self,
        program: Program,
        weights: memoryview,
        *,
        page_count: int,
        isa: str,
        threads: int,
    ) -> None:
        super().__init__(program.page_bytes, page_count)
        self.vocabulary_size = int(program.widths[0])
        self.points: Mapping[str, Point] = {point.name: point for point in program.points}
        self._sites = Sites(program)
        self._page_heads = program.page_heads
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
        table = TapTable(self._sites)
        wanted_rows = [table.add(len(work.tokens), work.logit_rows, work.taps) for work in batch]
        with self._undone_on_failure([work.state for work in batch]):
            logits = self._step(batch, wanted_rows, table)
        results: list[Logits | Exception] = []
        for work, rows in zip(batch, wanted_rows, strict=True):
            results.append(logits[rows - work.logit_rows : rows])
            logits = logits[rows:]
        return results

    def lens(self, residuals: NDArray[np.float32]) -> Logits:
        """Runs only the end of the program, which has no attention and so touches no page."""
        rows, last = len(residuals), self._sites.last_residual
        table = TapTable(self._sites)
        table.add(rows, rows, [Tap(last, "write", range(rows), residuals)])
        tokens, pages = np.zeros(rows, np.int32), np.zeros(pages_for(rows), np.int32)
        logits = np.empty((rows, self.vocabulary_size), np.float32)
        with table.arguments() as taps:
            spans, first_op = array("i", (rows, 0, rows)), self._sites[last].op + 1
            _core.run(self._program, tokens, spans, pages, logits, *taps, first_op)
        return logits

    def close(self) -> None:
        del self._program
        super().close()

    def _step(
        self, batch: Sequence[Work[PagedState]], wanted_rows: list[int], table: TapTable
    ) -> Logits:
        tokens, spans, pages = array("i"), array("i"), array("i")
        for work, rows in zip(batch, wanted_rows, strict=True):
            tokens.extend(work.tokens)
            spans.extend((len(work.tokens), work.state.length, rows))
            self._extend(work.state, len(work.tokens))
            pages += work.state.pages
        logits = np.empty((sum(wanted_rows), self.vocabulary_size), np.float32)
        with table.arguments() as taps:
            _core.run(self._program, tokens, spans, pages, logits, *taps)
        return logits

    def _blank(self, page: NDArray[np.uint8], first_slot: int) -> None:
        blank_slots(page, self._page_heads, first_slot)
