"""Runs a program over paged attention state."""

from array import array
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from furca import _core
from furca.backends.native.memory import STEP_TOKENS, memory_errors, state_sizes
from furca.backends.native.program import Program
from furca.backends.native.slots import blank_slots
from furca.backends.native.taps import Sites, TapTable
from furca.backends.pages import PagedBackend, PagedState, pages_for
from furca.backends.seam import Abilities, Cue, Logits, Tap, Work
from furca.core.captures import Point


def abilities_of(program: Program) -> Abilities:
    return Abilities(exact=True, rewindable=state_sizes(program).rewindable, observable=True)


class NativeBackend(PagedBackend):
    step_tokens = STEP_TOKENS

    def __init__(
        self,
        program: Program,
        weights: memoryview,
        *,
        capacity_bytes: int,
        isa: str,
        threads: int,
    ) -> None:
        super().__init__(state_sizes(program), capacity_bytes)
        self.abilities = abilities_of(program)
        self.vocabulary_size = int(program.widths[0])
        self.points: Mapping[str, Point] = {point.name: point for point in program.points}
        self._sites = Sites(program)
        self._page_heads, self._window_heads = program.page_heads, program.window_page_heads
        with memory_errors(threads):
            self._program = _core.create_program(
                isa,
                threads,
                program.ops,
                program.widths,
                weights,
                self._pages.memory,
                program.page_bytes,
                self.step_tokens,
                self._windows.memory,
                program.window_page_bytes,
                self._cells.memory,
                program.cell_bytes,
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
        """Runs only the end of the program, which touches no state."""
        rows, last = len(residuals), self._sites.last_residual
        table = TapTable(self._sites)
        table.add(rows, rows, [Tap(last, "write", range(rows), residuals)])
        page_stores = bool(self.sizes.page_bytes) + bool(self.sizes.window_page_bytes)
        places = np.zeros(page_stores * pages_for(rows) + bool(self.sizes.cell_bytes), np.int32)
        tokens = np.zeros(rows, np.int32)
        logits = np.empty((rows, self.vocabulary_size), np.float32)
        with table.arguments() as taps:
            spans, first_op = array("i", (rows, 0, rows)), self._sites[last].op + 1
            _core.run(self._program, tokens, spans, places, logits, *taps, first_op)
        return logits

    def close(self) -> None:
        del self._program
        super().close()

    def _step(
        self, batch: Sequence[Work[PagedState]], wanted_rows: list[int], table: TapTable
    ) -> Logits:
        tokens, spans, places = array("i"), array("i"), array("i")
        for work, rows in zip(batch, wanted_rows, strict=True):
            tokens.extend(work.tokens)
            spans.extend((len(work.tokens), work.state.length, rows))
            self._extend(work.state, len(work.tokens))
            places += _places(work.state)
        logits = np.empty((sum(wanted_rows), self.vocabulary_size), np.float32)
        with table.arguments() as taps:
            _core.run(self._program, tokens, spans, places, logits, *taps)
        return logits

    def _blank(self, of_window: bool, page: NDArray[np.uint8], first_slot: int) -> None:
        blank_slots(page, self._window_heads if of_window else self._page_heads, first_slot)


def _places(state: PagedState) -> "array[int]":
    """Its pages, its window pages with -1 for each that it has let go of, and its cell."""
    places = state.full.pages + array("i", [-1]) * state.window.first + state.window.pages
    return places if state.cell is None else places + array("i", [state.cell])
