"""One request to a hosted model: its attempts, and the deltas of the one that is answered."""

import logging
import math
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace

from furca.core.chat import (
    ChatRequest,
    ChatResponse,
    ChoiceDelta,
    Delta,
    Ending,
    Sink,
    Started,
    Stop,
)
from furca.core.errors import FurcaWarning, ProviderError
from furca.drivers.endpoint import Endpoint
from furca.drivers.retries import Retries, explained
from furca.drivers.transport import Stream, Transport
from furca.wire.client.decoder import Decoder
from furca.wire.client.failures import output_limit, refuses_reasoning
from furca.wire.protocol import Json, dump

log = logging.getLogger("furca.drivers")


@dataclass(frozen=True)
class Link:
    """What the calls of one driver share."""

    endpoint: Endpoint
    transport: Transport
    retries: Retries
    decoder: Callable[[ChatRequest], Decoder]


class HostedCall:
    """The sink hears nothing until the reply's first delta, so until then a retry is invisible."""

    def __init__(
        self, link: Link, request: ChatRequest, write: Callable[[ChatRequest], list[Json]]
    ) -> None:
        self._link = link
        self._request = request
        self._write = write
        self._bodies = write(request)
        self._decoder = link.decoder(request)
        self._stream: Stream | None = None
        self._cancelled = threading.Event()
        self._deltas: list[Delta] = []
        self._sent = self._answered = 0.0

    def run(self, sink: Sink) -> ChatResponse:
        with closing(self._reply()) as reply:
            for delta in reply:
                self._tell(sink, delta)
                if self._cancelled.is_set():
                    break
        ended = {
            delta.choice
            for delta in self._deltas
            if isinstance(delta, ChoiceDelta) and isinstance(delta.event, Ending)
        }
        for choice in sorted(set(range(self._request.n)) - ended):
            self._tell(sink, self._decoder.ending(choice, "cancelled"))
        return ChatResponse.fold(self._deltas)

    def cancel(self) -> None:
        self._cancelled.set()
        if self._stream:
            self._stream.hang_up()

    def _reply(self) -> Generator[ChoiceDelta, None, None]:
        attempt = 1
        while not self._cancelled.is_set():
            try:
                yield from self._attempt()
                return
            except ProviderError as raw:
                # It is raised below, where the provider's own words are not its context.
                error = explained(raw, self._link.endpoint, attempt)
            if self._cancelled.is_set():
                return
            if not self._deltas and self._adapt_to(error):
                continue
            delay = None if self._deltas else self._link.retries.delay_seconds(error, attempt)
            if delay is None:
                raise error
            log.info("Trying again in %.2f s: %s", delay, error)
            self._cancelled.wait(delay)
            attempt += 1

    def _attempt(self) -> Iterator[ChoiceDelta]:
        self._sent = time.monotonic()
        decoder = self._decoder = self._link.decoder(self._request)
        stream = self._stream = self._link.transport.post(dump(self._bodies[0]))
        try:
            if self._cancelled.is_set():  # It may have come before there was a stream to hang up.
                return
            for data in stream:
                yield from decoder.feed(data)
                if decoder.done:
                    break
            yield from decoder.finish()
        finally:
            stream.close(finished=decoder.done)

    def _adapt_to(self, error: ProviderError) -> bool:
        """No protocol tells what a model can do, so the first sign that it cannot is a refusal."""
        return self._ask_for_less(error) or self._ask_more_plainly(error)

    def _ask_for_less(self, error: ProviderError) -> bool:
        """`max_tokens` is a ceiling, so one that is above the model's own is no mistake."""
        limit = output_limit(error)
        if not limit or limit >= (self._request.max_tokens or math.inf):
            return False
        self._request = replace(self._request, max_tokens=limit)
        self._bodies = self._write(self._request)[-len(self._bodies) :]
        return True

    def _ask_more_plainly(self, error: ProviderError) -> bool:
        if not refuses_reasoning(error) or len(self._bodies) == 1:
            return False
        self._bodies = self._bodies[1:]
        if len(self._bodies) == 1 and (self._request.effort or self._request.reasoning_budget):
            warnings.warn(
                f"{self._request.model} refuses the reasoning setting, so it is asked without.",
                FurcaWarning,
                stacklevel=1,
            )
        return True

    def _tell(self, sink: Sink, delta: ChoiceDelta) -> None:
        if not self._deltas:
            self._answered = time.monotonic()
            self._send(sink, Started(self._decoder.counts.input, self._decoder.counts.cached))
        if isinstance(delta.event, Ending):
            self._send(sink, ChoiceDelta(delta.choice, self._completed(delta.event)))
        elif not self._cancelled.is_set():
            self._send(sink, delta)

    def _completed(self, ending: Ending) -> Ending:
        usage = replace(
            ending.usage,
            prefill_seconds=self._answered - (self._sent or self._answered),
            decode_seconds=time.monotonic() - self._answered,
        )
        if self._cancelled.is_set():
            return replace(ending, usage=usage, reason="cancelled", stop_string=None)
        return replace(ending, usage=usage)

    def _send(self, sink: Sink, delta: Delta) -> None:
        self._deltas.append(delta)
        if sink(delta) is Stop:
            self.cancel()
