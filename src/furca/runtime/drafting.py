"""What `speculate=` means, and a small model that drafts for a larger one."""

import dataclasses
import math
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, TypeAlias

from furca.backends.seam import Loaded, Logits, Work
from furca.core.costs import Budget
from furca.core.errors import FurcaError, InvalidInputError, MemoryLimitError
from furca.core.guide import Unguided
from furca.engine.sampler import Sampler
from furca.engine.sequence import Origin, Sequence
from furca.engine.slot import Slot
from furca.engine.speculation.odds import Guess, modelled
from furca.engine.speculation.speculator import MOST_DRAFTED, Speculation
from furca.runtime.host import Host
from furca.runtime.model import Model
from furca.store.blocks import BlockStore

Speculate: TypeAlias = bool | str | os.PathLike[str] | Model | None

# A short reply cannot repay the reading of a long prompt, so each of its tokens earns this many.
_READ_PER_TOKEN = 32


def check_speculate(speculate: object) -> None:
    if not isinstance(speculate, bool | str | os.PathLike | Model | None) or speculate == "":
        raise InvalidInputError(
            f"speculate must be True, False or a draft model (a name, a folder or a loaded model), "
            f"not {speculate!r:.60}."
        )


def speculating_host(
    loaded: Loaded,
    budget: Budget,
    store: BlockStore | None,
    dialect: str | None,
    speculate: Speculate,
    load_draft: Callable[[str | os.PathLike[str]], Model],
) -> Host:
    """A draft model that is loaded here is closed with the host. One that was given is not."""
    with ExitStack() as on_failure:  # Nothing else would free llama.cpp's weights.
        on_failure.callback(loaded.backend.close)
        if speculate is None or isinstance(speculate, bool):
            on = loaded.backend.abilities.exact if speculate is None else speculate
            draft, speculation = None, Speculation() if on else None
        elif isinstance(speculate, Model):
            draft, speculation = speculate, _drafted_by(speculate, None)
        else:
            draft = on_failure.enter_context(load_draft(speculate))
            speculation = _drafted_by(draft, draft.close)
        host = Host(loaded, budget, store, dialect, speculation)
        on_failure.pop_all()
    if draft and (difference := _difference(host, draft._host)):
        host.loop.close()
        raise InvalidInputError(
            f"{draft.name} cannot draft for {host.facts.identity.name}, because their vocabularies "
            f"differ: {difference}. Use a smaller model of the same family."
        )
    return host


def _drafted_by(draft: Model, close: Callable[[], None] | None) -> Speculation:
    if draft.embeds:
        raise InvalidInputError(f"{draft.name} is an embedding model, so it cannot draft.")
    draft.check()
    return Speculation(lambda sequence: _Drafter(draft._host, sequence), close)


def _difference(host: Host, draft: Host) -> str | None:
    """Models of one family may pad their vocabularies differently, or add a few tokens."""
    ours, theirs = host.language.tokenizer, draft.language.tokenizer
    if ours.definition != theirs.definition:
        for token in range(min(ours.size, theirs.size)):
            if (mine := ours.token_bytes(token)) != (other := theirs.token_bytes(token)):
                return f"token {token} is {other!r:.40} against {mine!r:.40}"
    return None


class _Drafter:
    """A slot in the draft model's own engine, so it has that one's cache and memory budget.

    The slot reads only committed tokens, and guesses go on a fork of its state. Whatever goes
    wrong in the draft model ends the drafting, and never the generation.
    """

    def __init__(self, host: Host, target: Sequence) -> None:
        self._host = host
        self._target = target
        self._slot: Slot | None = None
        self._failed = False

    def catch_up(self) -> bool:
        return self._attempt(self._catch_up) or False

    def draft(self, go_on: Callable[[list[Guess]], bool]) -> list[Guess]:
        return self._attempt(lambda: self._draft(go_on)) or []

    def close(self) -> None:
        engine, slot = self._host.engine, self._slot
        if slot:
            self._host.loop.post(lambda: engine.release(slot))

    def _attempt(self, action: Callable[[], Any]) -> Any:
        """The target's engine waits meanwhile, so its sequence cannot change."""
        if not self._failed:
            with suppress(FurcaError):
                return self._host.loop.call(action)
            self._failed = True
        return None

    def _catch_up(self) -> bool:
        backend, target = self._host.backend, self._target
        slot = self._slot = self._slot or self._open()
        slot.sequence.tokens += self._readable(target.tokens[len(slot.sequence.tokens) :])
        if len(target.tokens) + MOST_DRAFTED > self._host.facts.context:
            raise InvalidInputError("The draft model's context is full.")
        if slot.tokens_owed > MOST_DRAFTED + 1:
            self._host.engine.memory.reuse(slot)
        earned = backend.step_tokens + _READ_PER_TOKEN * len(target.output)
        if MOST_DRAFTED + 1 < slot.tokens_owed <= earned:
            self._read(slot, min(slot.tokens_owed - 1, backend.step_tokens), 0)
        return 0 < slot.tokens_owed <= MOST_DRAFTED + 1

    def _draft(self, go_on: Callable[[list[Guess]], bool]) -> list[Guess]:
        """Drawn as the target will draw, so that similar odds give the same token."""
        slot, target, backend = self._slot, self._target, self._host.backend
        assert slot
        if slot.tokens_owed > backend.step_tokens:  # Its state was evicted a moment ago.
            return []
        logits = self._read(slot, slot.tokens_owed, 1)[0]
        sampling = dataclasses.replace(target.sampling, logit_bias={}, mirostat=0)
        context, guesses = slot.sequence.tokens.copy(), list[Guess]()
        sampler, state = Sampler(), backend.fork(slot.state)
        try:
            while True:
                generated = len(context) - target.prompt_tokens
                token = sampler.draw(logits, sampling, context=context, generated=generated).token
                confidence = math.exp(sampler.score(logits, token, 0).logprob)
                guesses.append(Guess(token, modelled(confidence)))
                context.append(token)
                if token in target.origin.stop_ids or not go_on(guesses):
                    return guesses
                logits = self._run(slot, Work(state, context[-1:], 1, slot.sequence.cue))[0]
        finally:
            backend.free(state)

    def _open(self) -> Slot:
        target = self._target
        origin = Origin(
            prompt=tuple(self._readable(target.tokens[: target.prompt_tokens])),
            context=self._host.facts.context,
            stop_ids=frozenset(),
            guide=Unguided(),
            cache_scope=target.origin.cache_scope,
        )
        cue = self._host.backend.cue(origin.prompt)
        sequence = Sequence.opening(origin, target.sampling, None, cue)
        return Slot(self._host.facts.identity.name, sequence)

    def _readable(self, tokens: list[int]) -> list[int]:
        size = self._host.backend.vocabulary_size
        return [token if token < size else 0 for token in tokens]

    def _read(self, slot: Slot, count: int, logit_rows: int) -> Logits:
        memory, start = self._host.engine.memory, slot.computed_tokens
        tokens = slot.sequence.tokens[start : start + count]
        logits = self._run(slot, Work(memory.state_of(slot), tokens, logit_rows, slot.sequence.cue))
        memory.advanced(slot)
        return logits

    def _run(self, slot: Slot, work: Work[Any]) -> Logits:
        needed = self._host.backend.growth_bytes(work.state, len(work.tokens)) or 0
        if not self._host.engine.memory.spare(slot, needed):
            raise MemoryLimitError("The draft model's memory is full.")
        (result,) = self._host.backend.run([work])
        if isinstance(result, Exception):
            raise InvalidInputError("The draft model failed.") from result
        return result
