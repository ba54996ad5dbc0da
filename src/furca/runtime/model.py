"""A loaded model."""

import os
import secrets
from collections.abc import Iterable, Mapping
from typing import Any, Self, Unpack

import numpy as np

from furca.backends.seam import Abilities, Logits
from furca.core.checks import flag, whole_number
from furca.core.costs import MemoryUse
from furca.core.errors import ContextOverflowError, InvalidInputError
from furca.core.guide import Unguided
from furca.core.sampling import Sampling, SamplingChanges
from furca.engine.sequence import Origin, Sequence
from furca.engine.slot import Slot
from furca.runtime.generation import Generation, TokenCallback, run_together
from furca.runtime.host import Host
from furca.runtime.language import PromptLike, read_prompt
from furca.runtime.request import Request
from furca.runtime.snapshot_file import SnapshotFile


class Model:
    """Made by `furca.load`. Any number of threads may use it; their generations are batched."""

    def __init__(self, host: Host) -> None:
        self._host = host

    @property
    def name(self) -> str:
        return self._host.facts.identity.name

    @property
    def quant(self) -> str:
        return self._host.facts.identity.quant

    @property
    def context(self) -> int:
        """The most tokens that a prompt and its reply can have together."""
        return self._host.facts.context

    @property
    def vocabulary_size(self) -> int:
        return self._host.backend.vocabulary_size

    @property
    def sampling(self) -> Sampling:
        """The model's default settings."""
        return self._host.facts.sampling

    @property
    def abilities(self) -> Abilities:
        return self._host.backend.abilities

    @property
    def details(self) -> Mapping[str, Any]:
        """Facts for people, such as the kernels and threads in use."""
        return self._host.facts.details

    def start(
        self,
        prompt: PromptLike,
        *,
        max_tokens: int | None = None,
        stop: str | list[str] | tuple[str, ...] | None = None,
        ignore_eos: bool = False,
        on_token: TokenCallback | None = None,
        cache: bool = True,
        cache_scope: str = "",
        **settings: Unpack[SamplingChanges],
    ) -> Generation:
        """Open a generation. Nothing runs until it is stepped, iterated or run."""
        host = self._host
        host.loop.check()
        fresh_seed = {"seed": secrets.randbits(31)} if settings.get("seed") is None else {}
        sampling = self.sampling.changed({**settings, **fresh_seed}, self.vocabulary_size)
        limit = host.facts.max_tokens
        if max_tokens is not None:
            limit = whole_number("max_tokens", max_tokens, 1)
        if on_token is not None and not callable(on_token):
            raise InvalidInputError("on_token must be a function that takes a token.")
        if not isinstance(cache_scope, str):
            raise InvalidInputError("cache_scope must be a string.")
        given = read_prompt(prompt)
        request = Request(
            messages=given if isinstance(given, tuple) else (),
            stop=_stop_strings(stop),
            ignore_eos=flag("ignore_eos", ignore_eos),
        )
        tokens = host.language.tokens(given)
        if len(tokens) == self.context:
            raise ContextOverflowError(len(tokens), self.context)
        origin = host.origin(tokens, request, cache_scope if flag("cache", cache) else None, None)
        slot = Slot(self.name, Sequence.opening(origin, sampling, limit))
        return Generation(host, slot, request, on_token)

    def run(self, generations: Iterable[Generation]) -> list[Generation]:
        """Advance many generations as one batch, until each has ended or is paused.

        If one fails, the others still finish before its error is raised.
        """
        batch = list(generations) if isinstance(generations, Iterable) else [generations]
        if not all(isinstance(each, Generation) and each._host is self._host for each in batch):
            raise InvalidInputError("model.run takes a list of this model's generations.")
        run_together(batch)
        return batch

    def logits(self, prompt: PromptLike) -> Logits:
        """The model's prediction at each position of the prompt, one row per token."""
        host = self._host
        tokens = host.language.tokens(read_prompt(prompt))
        rows = np.empty((len(tokens), self.vocabulary_size), np.float32)

        def keep(position: int, logits: Logits) -> None:
            rows[position : position + len(logits)] = logits

        origin = Origin(
            prompt=tuple(tokens),
            context=self.context,
            stop_ids=frozenset(),
            guide=Unguided(),
            cache_scope=None,
        )
        slot = Slot(self.name, Sequence.opening(origin, self.sampling, None), keep)
        try:
            host.loop.advance([slot])
        finally:
            host.loop.post(lambda: host.engine.release(slot))
        if slot.error:
            raise slot.error
        return rows

    def tokenize(self, text: str) -> list[int]:
        """The tokens of a text as it stands: no template, and control tokens count."""
        return self._host.language.tokenizer.encode(text)

    def decode(self, tokens: Iterable[int]) -> str:
        """The text of some tokens, with control tokens spelled out."""
        return self._host.language.decode(tokens)

    def load_generation(self, path: str | os.PathLike[str]) -> Generation:
        """Resume a saved generation or snapshot."""
        return self._resume(SnapshotFile(path))

    def memory(self) -> MemoryUse:
        return self._host.loop.call(self._host.engine.memory_use)

    def clear_cache(self) -> None:
        """Empty the prefix cache in memory, once the disk tier has what it is owed."""
        self._host.loop.call(self._host.engine.clear_cache)

    def close(self) -> None:
        """Finish writing the disk cache and free the model. Unfinished generations fail."""
        self._host.loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Model {self.name} at {self.quant}, context {self.context:,}>"

    def _resume(self, file: SnapshotFile) -> Generation:
        host = self._host
        contents = file.open_on(host)
        slot = Slot(self.name, contents.sequence)
        generation = Generation(host, slot, contents.request)
        host.loop.call(lambda: host.engine.load(slot, contents.blocks))
        return generation


def _stop_strings(stop: object) -> tuple[str, ...]:
    strings = () if stop is None else (stop,) if isinstance(stop, str) else stop
    if not isinstance(strings, list | tuple) or not all(isinstance(s, str) for s in strings):
        raise InvalidInputError("stop must be a string or a list of strings.")
    return tuple(strings)
