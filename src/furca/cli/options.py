"""The options that several commands share, and what they mean."""

import dataclasses
from dataclasses import dataclass, field

from furca.cli.progress import ProgressBar
from furca.core.messages import Message
from furca.core.sampling import SamplingChanges
from furca.runtime.generation import Generation
from furca.runtime.loading import DEFAULT_QUANT, load
from furca.runtime.model import Model
from furca.store.models import DEFAULT_MODEL


@dataclass(frozen=True)
class LoadOptions:
    model: str | None = None
    quant: str | None = None
    threads: int | None = None
    context: int | None = None
    memory: str | None = None
    disk_cache: bool = False

    def load(self) -> Model:
        with ProgressBar() as bar:
            return load(
                DEFAULT_MODEL if self.model is None else self.model,
                quant=DEFAULT_QUANT if self.quant is None else self.quant,
                threads=self.threads,
                context=self.context,
                memory=self.memory,
                disk_cache=self.disk_cache,
                progress=bar.show_bytes,
            )


@dataclass(frozen=True, kw_only=True)
class ReplyOptions:
    system: str | None = None
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    sampling: SamplingChanges = field(default_factory=SamplingChanges)

    @property
    def opening(self) -> list[Message]:
        return [] if self.system is None else [Message("system", self.system)]

    def start(self, model: Model, messages: list[Message]) -> Generation:
        return model.start(messages, max_tokens=self.max_tokens, stop=self.stop, **self.sampling)

    def following(self, earlier: Generation) -> "ReplyOptions":
        """These options, with an earlier reply's sampling settings wherever none is given."""
        given = {name: value for name, value in self.sampling.items() if value is not None}
        return dataclasses.replace(self, sampling=vars(earlier.sampling) | given)  # type: ignore[arg-type]
