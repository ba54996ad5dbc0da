"""Reference-counted units of memory. Pools of different units draw on one allowance."""

import contextlib
import heapq
import mmap
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from furca.core.errors import MemoryLimitError
from furca.core.units import format_bytes

# A pool's free units beyond this much go back to the system.
_SPARE_BYTES = 32 << 20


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


@dataclass
class Allowance:
    capacity_bytes: int
    used_bytes: int = 0


class Pool:
    """It has the address space to take the whole allowance. One of empty units is never used."""

    def __init__(self, allowance: Allowance, unit_bytes: int) -> None:
        count = allowance.capacity_bytes // unit_bytes if unit_bytes else 0
        self.unit_bytes = unit_bytes
        self.memory = reserve_memory(max(count * unit_bytes, 1))
        self.units = np.ndarray((count, unit_bytes), np.uint8, self.memory)
        self.holders: list[int] = []
        self._allowance = allowance
        self._spare: list[int] = []
        self._returned: list[int] = []  # a heap, so that the units in use stay close together

    def take(self) -> int:
        allowance = self._allowance
        if allowance.used_bytes + self.unit_bytes > allowance.capacity_bytes:
            raise MemoryLimitError(
                f"All {format_bytes(allowance.capacity_bytes)} of state is in use."
            )
        if self._spare:
            unit = self._spare.pop()
        elif self._returned:
            unit = heapq.heappop(self._returned)
        else:
            unit = len(self.holders)
            self.holders.append(0)
        self.holders[unit] = 1
        allowance.used_bytes += self.unit_bytes
        return unit

    def share(self, units: Iterable[int]) -> None:
        for unit in units:
            self.holders[unit] += 1

    def is_shared(self, unit: int) -> bool:
        return self.holders[unit] > 1

    def trade_for_copy(self, unit: int) -> int:
        copy = self.take()
        self.units[copy] = self.units[unit]
        self.let_go(unit)
        return copy

    def let_go(self, unit: int) -> None:
        self.holders[unit] -= 1
        if self.holders[unit]:
            return
        self._allowance.used_bytes -= self.unit_bytes
        if (len(self._spare) + 1) * self.unit_bytes <= _SPARE_BYTES:
            self._spare.append(unit)
            return
        heapq.heappush(self._returned, unit)
        start, stop = unit * self.unit_bytes, (unit + 1) * self.unit_bytes
        start += -start % mmap.PAGESIZE
        stop -= stop % mmap.PAGESIZE
        if start < stop:
            self.memory.madvise(mmap.MADV_DONTNEED, start, stop - start)

    def close(self) -> None:
        del self.units, self.memory
