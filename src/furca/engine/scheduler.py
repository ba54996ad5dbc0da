"""Plans a step. Prefill and decode are both tokens owed, mixed under one token budget."""

from dataclasses import dataclass, field
from typing import Any

from furca.backends.seam import Backend, Work
from furca.engine.memory import Memory
from furca.engine.slot import Slot

# However many streams are decoding, prompts keep this share of a step.
_PREFILL_SHARE = 8


@dataclass
class Plan:
    work: dict[Slot, Work[Any]] = field(default_factory=dict)
    too_large: Slot | None = None
    """A slot that does not fit in memory even alone."""


class Scheduler:
    def __init__(self, backend: Backend[Any], memory: Memory) -> None:
        self._backend = backend
        self._memory = memory

    def plan(self, runnable: list[Slot]) -> Plan:
        """`runnable` is in order of arrival, which is the order of precedence."""
        plan, running = Plan(), set(runnable)
        tokens_left = self._backend.step_tokens
        decoding = sum(slot.tokens_owed == 1 for slot in runnable)
        prefill_left = max(tokens_left - decoding, tokens_left // _PREFILL_SHARE)
        promised_bytes = 0
        self._memory.yield_to_system(runnable)
        for index, slot in enumerate(runnable):
            if not tokens_left:
                break
            prefilling = slot.tokens_owed > 1
            if prefilling:
                if not prefill_left:
                    continue
                self._memory.reuse(slot, running)
                if any(_reads_next_for(slot, other) for other in plan.work):
                    continue
            needed_bytes = self._secure_memory(slot, promised_bytes, running, runnable[index + 1 :])
            if needed_bytes is None:
                if not plan.work:
                    return Plan(too_large=slot)
                prefill_left = 0  # Nobody is admitted ahead of one that waits for memory.
                continue
            promised_bytes += needed_bytes
            count = min(slot.tokens_owed, tokens_left, prefill_left) if prefilling else 1
            plan.work[slot] = self._work(slot, count)
            tokens_left -= count
            prefill_left -= count if prefilling else 0
        return plan

    def _secure_memory(
        self, slot: Slot, promised_bytes: int, running: set[Slot], newer: list[Slot]
    ) -> int | None:
        """Make room for all that the slot owes, so that no prefill starts only to be evicted."""
        state = self._memory.state_of(slot)
        needed = self._backend.growth_bytes(state, slot.tokens_owed) or 0
        if self._memory.make_room(slot, promised_bytes + needed, running, newer):
            return needed
        # With the cache gone its last page may be its own, and need no copy.
        needed = self._backend.growth_bytes(state, slot.tokens_owed) or 0
        return needed if self._memory.make_room(slot, promised_bytes + needed, running) else None

    def _work(self, slot: Slot, count: int) -> Work[Any]:
        start = slot.computed_tokens
        logit_rows = max(start + count - max(slot.reusable_tokens, start), 0)
        tokens = slot.sequence.tokens[start : start + count]
        return Work(self._memory.state_of(slot), tokens, logit_rows, slot.sequence.origin.cue)


def _reads_next_for(slot: Slot, other: Slot) -> bool:
    """Whether `other` is about to compute what `slot` needs next, which it can then reuse."""
    scope, length = slot.sequence.origin.cache_scope, slot.computed_tokens + 1
    return (
        scope is not None
        and scope == other.sequence.origin.cache_scope
        and other.computed_tokens < length <= slot.reusable_tokens
        and slot.sequence.tokens[:length] == other.sequence.tokens[:length]
    )
