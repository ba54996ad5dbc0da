"""The standard workloads, timed through the public API with sampling and no prefix reuse."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass

from furca.runtime.generation import Generation
from furca.runtime.model import Model


@dataclass(frozen=True)
class Workload:
    """One run, which gives a prefill rate, a decode rate or both, under these names."""

    prompt_tokens: int
    decode_tokens: int
    streams: int = 1
    prefill_name: str | None = None
    decode_name: str | None = None

    @property
    def context(self) -> int:
        return self.prompt_tokens + self.decode_tokens + 1

    def named(self, prefill_rate: float, decode_rate: float) -> dict[str, float]:
        rates = ((self.prefill_name, prefill_rate), (self.decode_name, decode_rate))
        return {name: rate for name, rate in rates if name}

    def measure(self, model: Model) -> dict[str, float]:
        """Tokens per second, over all streams."""
        generations = [self._start(model, stream) for stream in range(self.streams)]
        prefill_seconds = _timed(lambda: [generation.step() for generation in generations])
        decode_seconds = _timed(lambda: model.run(generations))
        return self.named(
            self.streams * self.prompt_tokens / prefill_seconds,
            self.streams * self.decode_tokens / decode_seconds,
        )

    def _start(self, model: Model, stream: int) -> Generation:
        prompt = random.Random(stream).choices(range(model.vocabulary_size), k=self.prompt_tokens)
        return model.start(
            prompt, max_tokens=self.decode_tokens + 1, ignore_eos=True, seed=stream, cache=False
        )


WORKLOADS = (
    Workload(512, 0, prefill_name="prefill 512"),
    Workload(1, 128, decode_name="decode"),
    Workload(4096, 64, prefill_name="prefill 4096", decode_name="decode at 4096"),
    Workload(128, 64, streams=8, decode_name="8 streams"),
)


def _timed(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started
