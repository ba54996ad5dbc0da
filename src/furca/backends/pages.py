"""Model state in reference-counted pages, for backends whose state is one slot per token.

Slots are only ever appended. So of the states that share a partly filled page, the one that
ends where its filled slots end may go on writing in place, unseen by the rest. Any other copies
the page first.
"""

import contextlib
import heapq
import mmap
from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from furca import _core
from furca.backends.seam import Work
from furca.core.errors import MemoryLimitError
from furca.core.units import format_bytes

PAGE_TOKENS = _core.PAGE_TOKENS

# Free pages beyond this much go back to the system.
_SPARE_BYTES = 32 << 20


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)


def reserve_memory(size_bytes: int) -> mmap.mmap:
    """Address space that becomes resident as it is touched, on huge pages where there are any."""
    try:
        memory = mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError) as error:
        raise MemoryLimitError(
            f"The system refused {format_bytes(size_bytes)} of memory ({error}). Lower --memory."
        ) from error
    with contextlib.suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


@dataclass(eq=False)
class PagedState:
    pages: "array[int]" = field(default_factory=lambda: array("i"))
    length: int = 0


class PagedBackend(ABC):
    """The part of the backend seam that needs no knowledge of what a slot holds."""

    vocabulary_size: int
    step_tokens: int

    def __init__(self, page_bytes: int, page_count: int) -> None:
        self.page_bytes = page_bytes
        self._page_count = page_count
        self._memory = reserve_memory(page_bytes * page_count)
        self._pages = np.frombuffer(self._memory, np.uint8).reshape(page_count, page_bytes)
        self._holders: list[int] = []
        self._filled_slots: list[int] = []
        self._spare: list[int] = []
        self._returned: list[int] = []  # a heap, so that the pages in use stay close together

    @property
    def capacity_bytes(self) -> int:
        return self._page_count * self.page_bytes

    @property
    def used_bytes(self) -> int:
        return (len(self._holders) - len(self._spare) - len(self._returned)) * self.page_bytes

    def open(self) -> PagedState:
        return PagedState()

    def fork(self, state: PagedState) -> PagedState:
        for page in state.pages:
            self._holders[page] += 1
        return PagedState(state.pages[:], state.length)

    def resume_point(self, state: PagedState, length: int) -> int:
        return min(length, state.length)

    def truncate(self, state: PagedState, length: int) -> None:
        if not 0 <= length <= state.length:
            raise ValueError(f"Cannot cut a state of {state.length} tokens to {length}.")
        while len(state.pages) > pages_for(length):
            self._let_go(state.pages.pop())
        state.length = length

    def free(self, state: PagedState) -> None:
        self.truncate(state, 0)

    def export_block(self, state: PagedState, start: int, stop: int) -> memoryview:
        if start % PAGE_TOKENS or not 0 <= start < stop <= state.length:
            raise ValueError(f"Cannot export tokens {start} to {stop} of {state.length}.")
        copied = self._pages[list(state.pages[start // PAGE_TOKENS : pages_for(stop)])]
        if stop % PAGE_TOKENS:  # The rest of the page may be somebody else's.
            self._blank(copied[-1], stop % PAGE_TOKENS)
        return copied.reshape(-1).data

    def import_block(self, state: PagedState, data: memoryview, tokens: int) -> None:
        if state.length % PAGE_TOKENS:
            raise ValueError(f"No block starts at token {state.length}.")
        if tokens < 1 or data.nbytes != pages_for(tokens) * self.page_bytes:
            raise ValueError(f"{data.nbytes} bytes are not a block of {tokens} tokens.")
        first = len(state.pages)
        source = np.frombuffer(data, np.uint8).reshape(-1, self.page_bytes)
        with self._undone_on_failure([state]):
            self._extend(state, tokens)
        for page, content in zip(state.pages[first:], source, strict=True):
            self._pages[page] = content

    def held_bytes(self, state: PagedState) -> int | None:
        return len(state.pages) * self.page_bytes

    def fork_bytes(self, state: PagedState) -> int | None:
        return self.page_bytes if state.length % PAGE_TOKENS else 0

    def growth_bytes(self, state: PagedState, tokens: int) -> int | None:
        copies = tokens > 0 and self._shares_open_page(state)
        return (pages_for(state.length + tokens) - len(state.pages) + copies) * self.page_bytes

    def close(self) -> None:
        del self._pages, self._memory

    @abstractmethod
    def _blank(self, page: NDArray[np.uint8], first_slot: int) -> None:
        """Zero a page's slots from the given one on."""

    def _check(self, batch: Sequence[Work[PagedState]]) -> None:
        if sum(len(work.tokens) for work in batch) > self.step_tokens:
            raise ValueError(f"A step takes at most {self.step_tokens} tokens.")
        for work in batch:
            if not (len(work.tokens) and 0 <= work.logit_rows <= len(work.tokens)):
                raise ValueError(f"{len(work.tokens)} tokens give no {work.logit_rows} logit rows.")
            if not 0 <= min(work.tokens) <= max(work.tokens) < self.vocabulary_size:
                raise ValueError(f"Token ids must be from 0 to {self.vocabulary_size - 1}.")

    @contextlib.contextmanager
    def _undone_on_failure(self, states: Sequence[PagedState]) -> Iterator[None]:
        """A slot that was counted but never written would hold its last owner's state."""
        lengths = [state.length for state in states]
        try:
            yield
        except BaseException:
            for state, length in zip(states, lengths, strict=True):
                self.truncate(state, length)
            raise

    def _extend(self, state: PagedState, tokens: int) -> None:
        """Give the state writable slots for more tokens, and count them as read."""
        if self._shares_open_page(state):
            shared = state.pages[-1]
            if self._filled_slots[shared] != state.length % PAGE_TOKENS:
                state.pages[-1] = self._take()
                self._pages[state.pages[-1]] = self._pages[shared]
                self._let_go(shared)
        first = state.length // PAGE_TOKENS
        while len(state.pages) < pages_for(state.length + tokens):
            state.pages.append(self._take())
        state.length += tokens
        for index in range(first, len(state.pages)):
            filled = min(state.length - index * PAGE_TOKENS, PAGE_TOKENS)
            self._filled_slots[state.pages[index]] = filled

    def _shares_open_page(self, state: PagedState) -> bool:
        return state.length % PAGE_TOKENS > 0 and self._holders[state.pages[-1]] > 1

    def _take(self) -> int:
        if self._spare:
            page = self._spare.pop()
        elif self._returned:
            page = heapq.heappop(self._returned)
        elif len(self._holders) < self._page_count:
            page = len(self._holders)
            self._holders.append(0)
            self._filled_slots.append(0)
        else:
            raise MemoryLimitError(f"All {format_bytes(self.capacity_bytes)} of state is in use.")
        self._holders[page] = 1
        return page

    def _let_go(self, page: int) -> None:
        self._holders[page] -= 1
        if self._holders[page]:
            return
        if (len(self._spare) + 1) * self.page_bytes <= _SPARE_BYTES:
            self._spare.append(page)
            return
        heapq.heappush(self._returned, page)
        start, stop = page * self.page_bytes, (page + 1) * self.page_bytes
        start += -start % mmap.PAGESIZE
        stop -= stop % mmap.PAGESIZE
        if start < stop:
            self._memory.madvise(mmap.MADV_DONTNEED, start, stop - start)
