"""The models that a server offers, and the names that they answer to."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from furca.core.errors import (
    EngineError,
    FurcaError,
    InvalidInputError,
    MemoryLimitError,
    ModelNotFoundError,
)
from furca.drivers import ChatDriver, LocalDriver
from furca.runtime.model import Model
from furca.runtime.pool import ModelPool, Status
from furca.server.admission import Admission
from furca.server.settings import Settings
from furca.wire.protocol import ModelCard


@dataclass(frozen=True)
class Offer:
    card: ModelCard
    """What is known of the model before it is loaded."""
    load: Callable[[], Model]
    aliases: tuple[str, ...] = ()


class Served:
    def __init__(self, offer: Offer, pool: ModelPool, settings: Settings) -> None:
        self.name = offer.card.name
        self.names = (self.name, *offer.aliases)
        self.admission = Admission(settings.parallel, settings.queue)
        self._card = offer.card
        self._pool = pool
        pool.add(self.name, offer.load)

    @contextmanager
    def driver(self, keep_alive_seconds: float | None = None) -> Iterator[ChatDriver]:
        """Loads the model if need be, and keeps it loaded inside the block."""
        with ExitStack() as stack:
            try:
                model = stack.enter_context(self._pool.use(self.name, keep_alive_seconds))
            except (MemoryLimitError, EngineError):
                raise
            except FurcaError as error:  # Whatever its kind, it is no fault of the request's.
                raise EngineError(f"{self.name} cannot be loaded. {error}") from error
            yield LocalDriver(model)

    def load(self) -> None:
        with self._pool.use(self.name):
            pass

    def unload(self) -> None:
        self._pool.unload(self.name)

    def status(self) -> Status | None:
        return self._pool.status(self.name)

    def card(self) -> ModelCard:
        if (status := self.status()) is None:
            return self._card
        facts, left = status.facts, status.seconds_left
        self._card = dataclasses.replace(
            self._card,
            context=facts.context,
            quant=facts.identity.quant,
            digest=facts.identity.weights,
            template=facts.template if isinstance(facts.template, str) else "",
            reasons=status.reasons,
        )
        expires = None if math.isinf(left) else time.time() + left
        return dataclasses.replace(self._card, loaded=True, expires=expires)

    def called(self, asked: str) -> str:
        """The name for a reply. A lone model does not claim to be whatever it was asked for."""
        return asked if _plain(asked) in map(_plain, self.names) else self.name


class Models:
    def __init__(self, offers: Sequence[Offer], settings: Settings) -> None:
        names = [_plain(name) for offer in offers for name in (offer.card.name, *offer.aliases)]
        if not names:
            raise InvalidInputError("There is no model to serve. Name one.")
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise InvalidInputError(f"The name {repeated} is given twice. Give each name once.")
        self._pool = ModelPool(settings.idle_seconds)
        self._served = [Served(offer, self._pool, settings) for offer in offers]

    def __iter__(self) -> Iterator[Served]:
        return iter(self._served)

    def find(self, name: str) -> Served:
        """By name, by alias, or by the last part of a name. No name means the first model."""
        if len(self._served) == 1 or not name:
            return self._served[0]
        plain = _plain(name)
        found = [each for each in self if plain in map(_plain, each.names)] or [
            each for each in self if _plain(each.name).rpartition("/")[2] == plain
        ]
        if len(found) != 1:
            names = ", ".join(known for each in self for known in each.names)
            raise ModelNotFoundError(
                f"The model {name[:100]!r} is not served here. Choose from {names}."
            )
        return found[0]

    def cards(self) -> list[ModelCard]:
        """One for each name and each alias."""
        cards = [(each.card(), each.names) for each in self]
        return [dataclasses.replace(card, name=name) for card, names in cards for name in names]

    def close(self) -> None:
        self._pool.close()


def _plain(name: str) -> str:
    """Ollama's clients add a tag."""
    return name.casefold().removesuffix(":latest").rstrip("/")
