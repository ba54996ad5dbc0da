"""The one generation loop's body: plan a step, run it, commit it. Used from one thread."""

import time
from collections.abc import Callable
from typing import Any

from furca.backends.seam import Backend, Logits, Work
from furca.core.costs import Budget, MemoryUse
from furca.core.errors import BudgetError, FurcaError, MemoryLimitError
from furca.core.events import EndedBy, Prefill, Token
from furca.core.units import format_bytes
from furca.engine.branching import Branching
from furca.engine.budget import Ledger
from furca.engine.disk_tier import DiskTier
from furca.engine.memory import Memory
from furca.engine.meter import Meter
from furca.engine.prefix_tree import PrefixTree
from furca.engine.sampler import Sampler
from furca.engine.scheduler import Scheduler
from furca.engine.slot import Slot
from furca.engine.speculation.lookahead import Lookahead
from furca.engine.speculation.speculator import Speculation, Speculator
from furca.engine.storage import Storage, StoredState
from furca.engine.transforms import LogitReader
from furca.store.blocks import BlockStore


class Engine:
    def __init__(
        self,
        backend: Backend[Any],
        *,
        budget: Budget,
        store: BlockStore | None,
        state_key: str,
        wake: Callable[[], None],
        speculation: Speculation | None = None,
    ) -> None:
        """`wake` is called from another thread when `housekeep` may have something to do."""
        tree = PrefixTree(backend)
        self._backend = backend
        self._disk = DiskTier(store, state_key, backend, tree, wake) if store else None
        self._ledger = Ledger(budget)
        self._sampler = Sampler()
        self._lens = LogitReader(backend)
        self.memory = Memory(backend, tree, self._disk)
        self.storage = Storage(backend, self.memory, tree, self._disk)
        self.branching = Branching(backend, self.memory, self._ledger)
        self.meter = Meter()
        self._scheduler = Scheduler(backend, self.memory, self.storage)
        self._speculator = speculation and Speculator(backend, self.memory, speculation)

    def step(self, runnable: list[Slot]) -> None:
        started = time.perf_counter()
        if not all(map(self._reserve_captures, runnable)):
            return
        # Those that are ahead use that up first, so that all meet again in the next batch.
        if ahead := [(slot, slot.lookahead) for slot in runnable if slot.lookahead]:
            # The step that ran a draft has counted the token of its first row.
            with self.meter.step(1 for _, lookahead in ahead if lookahead.used_rows):
                for slot, lookahead in ahead:
                    self._verify(slot, lookahead)
            return
        plan = self._scheduler.plan(runnable)
        if plan.too_large:
            self._fail(plan.too_large, self._too_large(plan.too_large))
            return
        with self.meter.step(len(work.tokens) for work in plan.work.values()):
            results = self._run(plan.work)
        seconds = time.perf_counter() - started
        for slot, work in plan.work.items():
            self._account(slot, seconds)
            if (result := results.get(slot)) is None:
                continue
            if isinstance(result, Exception):
                self._fail(slot, result)
                continue
            try:
                self._record(slot, work)
                self._commit(slot, result)
            except FurcaError as error:
                self._fail(slot, error)

    def end(self, slot: Slot, ended_by: EndedBy) -> None:
        if not (slot.sequence.ended_by or slot.error):
            slot.emit(slot.sequence.end(ended_by))
            slot.emit_finished()
            self.release(slot)

    def release(self, slot: Slot) -> None:
        self.memory.release(slot)
        self._ledger.release(slot.reservation)
        if self._speculator:
            self._speculator.release(slot)

    def load(self, slot: Slot, stored: StoredState) -> None:
        """Give a resumed slot its stored state, as far as there is room."""
        self.storage.load(slot, stored)
        slot.note_prompt_read(reused=True)
        self.branching.release_if_ended(slot)

    def clear_cache(self) -> None:
        self.flush()
        self.memory.clear_cache()
        if self._speculator:
            self._speculator.replies.clear()

    def memory_use(self) -> MemoryUse:
        return MemoryUse(
            capacity_bytes=self._backend.capacity_bytes,
            used_bytes=self._backend.used_bytes,
            budget_used=self._ledger.used,
        )

    def housekeep(self) -> None:
        if self._disk:
            self._disk.write_some()

    def flush(self) -> None:
        """Wait until the disk tier has all that it is owed."""
        if self._disk:
            self._disk.flush()

    def _run(self, plan: dict[Slot, Work[Any]]) -> dict[Slot, Logits | Exception]:
        """A slot that was given a draft has no result. Its rows are in its lookahead."""
        if self._speculator and self._speculator.suits(plan):
            return self._speculator.run(plan)
        return dict(zip(plan, self._backend.run(list(plan.values())), strict=True))

    def _verify(self, slot: Slot, lookahead: Lookahead) -> None:
        """Commit a token from the next row. The rest stand only if the draft has that token."""
        started, sequence, tally = time.perf_counter(), slot.sequence, slot.tally
        logits = lookahead.next_row()
        tally.furthest_tokens = max(tally.furthest_tokens, lookahead.positions.stop)
        try:
            self.memory.follow_lookahead(slot)
            self.memory.advanced(slot)
            if sequence.probes and (grant := tally.capture_grant):
                sequence.probes.recorder.record(
                    sequence.timeline, lookahead.positions, lookahead.taps, grant, self._lens
                )
                tally.capture_grant = None
            token = sequence.choose(logits, self._sampler)
            if lookahead.foresaw(token.id):
                tally.accepted_tokens += 1
            else:
                self.memory.drop_lookahead(slot)
            tally.decode_seconds += time.perf_counter() - started
            self._append(slot, token)
        except FurcaError as error:
            self._fail(slot, error)

    def _reserve_captures(self, slot: Slot) -> bool:
        try:
            slot.reserve_captures()
        except BudgetError as error:
            self._fail(slot, error)
        return not slot.error

    def _record(self, slot: Slot, work: Work[Any]) -> None:
        sequence, grant, stop = slot.sequence, slot.tally.capture_grant, slot.computed_tokens
        if sequence.probes and grant:
            chunk = range(stop - len(work.tokens), stop)
            sequence.probes.recorder.record(sequence.timeline, chunk, work.taps, grant, self._lens)
            if not slot.tokens_owed:
                slot.tally.capture_grant = None

    def _account(self, slot: Slot, seconds: float) -> None:
        self.memory.advanced(slot)
        slot.note_prompt_read(reused=False)
        tally = slot.tally
        if slot.computed_tokens <= slot.sequence.prompt_tokens:
            tally.prefill_seconds += seconds
        else:
            tally.decode_seconds += seconds
        tally.peak_memory_pressure = max(tally.peak_memory_pressure, self.memory.pressure)

    def _commit(self, slot: Slot, logits: Logits) -> None:
        sequence, furthest = slot.sequence, slot.tally.furthest_tokens
        slot.tally.furthest_tokens = max(furthest, slot.computed_tokens)
        if slot.on_logits:
            slot.on_logits(slot.logits_given, logits)
            slot.logits_given += len(logits)
            if not slot.tokens_owed:
                self.end(slot, "length")
        elif slot.tokens_owed:
            # An event lets an iterated slot go idle, when it can be evicted. If recomputing gave
            # events too, two slots could evict each other for ever.
            if slot.computed_tokens > furthest:
                slot.emit([Prefill(slot.computed_tokens, len(sequence.tokens))])
        else:
            self._append(slot, sequence.choose(logits[-1], self._sampler))

    def _append(self, slot: Slot, token: Token) -> None:
        sequence = slot.sequence
        slot.emit([token, *sequence.commit(token)])
        if sequence.ended_by:
            slot.emit_finished()
            self.release(slot)
        elif sequence.next_prompt:
            self._retry(slot, sequence.next_prompt)
        elif len(sequence.output) == 1:
            self.memory.persist(slot)

    def _retry(self, slot: Slot, prompt: list[int]) -> None:
        """What the new prompt shares with the old comes back from the cache."""
        self.memory.release(slot)
        slot.sequence.reopen(self._backend.cue(prompt))
        slot.tally.begin_prompt()

    def _fail(self, slot: Slot, error: Exception) -> None:
        slot.error = error.with_traceback(None)  # whose frames would hold the whole batch
        self.release(slot)

    def _too_large(self, slot: Slot) -> MemoryLimitError:
        return MemoryLimitError(
            f"The state of {len(slot.sequence.tokens):,} tokens does not fit in "
            f"{format_bytes(self._backend.capacity_bytes)}. Raise --memory."
        )
