"""`ChatDriver`, and the abilities that only some drivers have."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol, Self, runtime_checkable

from furca.core.chat import ChatRequest, ChatResponse, CompletionRequest, Delta, Sink, Stop, Verdict
from furca.drivers.spec import LOCAL

if TYPE_CHECKING:
    from furca.core.embedding import Embedded, EmbedRequest


class Call(Protocol):
    """A request that has been checked and has cost nothing yet. It runs once, or is dropped."""

    def run(self, sink: Sink) -> ChatResponse:
        """Returns or raises only when the work has stopped."""

    def cancel(self) -> None:
        """As if the sink had answered `Stop`. Any thread may call it, and it does not wait."""


class ChatDriver(ABC):
    """Any number of threads may use a driver at once. It needs only `id` and `complete`."""

    id: str

    @property
    def local(self) -> bool:
        """Whether requests stay in this process. A driver that does not say is taken as remote."""
        return self.id == LOCAL

    @abstractmethod
    def complete(self, request: ChatRequest) -> ChatResponse: ...

    def complete_streaming(self, request: ChatRequest, sink: Sink) -> ChatResponse:
        """Tell `sink` the reply as it is made, and return what `complete` would.

        By default the reply arrives whole, so `Stop` only ends the telling.
        """
        response = self.complete(request)
        for delta in response.deltas():
            if sink(delta) is Stop:
                break
        return response

    def prepare(self, request: ChatRequest) -> Call:
        """Raise whatever can be known to be wrong with a request, before any work is done."""
        return _Unchecked(self, request)

    def close(self) -> None:  # noqa: B027 (most drivers open nothing)
        """Release what this driver opened, and nothing that it was given."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class PreparingDriver(ChatDriver):
    """A driver whose every request is a `Call`."""

    def complete(self, request: ChatRequest) -> ChatResponse:
        return self.complete_streaming(request, lambda _: None)

    def complete_streaming(self, request: ChatRequest, sink: Sink) -> ChatResponse:
        return self.prepare(request).run(sink)

    @abstractmethod
    def prepare(self, request: ChatRequest) -> Call: ...


@runtime_checkable
class Counting(Protocol):
    def count_tokens(self, request: ChatRequest) -> int:
        """The input tokens of a request, even if they do not fit. Waits for no generation."""


@runtime_checkable
class Completing(Protocol):
    def prepare_completion(self, request: CompletionRequest) -> Call:
        """Like `ChatDriver.prepare`, for text that is continued with no template."""


@runtime_checkable
class Embedding(Protocol):
    def embed(self, request: "EmbedRequest", check: Callable[[], object]) -> "Embedded":
        """`check` is called between pieces of the work, and stops it by raising."""


class _Unchecked:
    def __init__(self, driver: ChatDriver, request: ChatRequest) -> None:
        self._driver = driver
        self._request = request
        self._cancelled = False

    def run(self, sink: Sink) -> ChatResponse:
        def until_cancelled(delta: Delta) -> Verdict | None:
            verdict = sink(delta)
            return Stop if self._cancelled else verdict

        return self._driver.complete_streaming(self._request, until_cancelled)

    def cancel(self) -> None:
        self._cancelled = True
