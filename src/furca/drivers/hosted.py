"""What the drivers of hosted models share. Every request is streamed, so whole equals streamed."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, cast, get_args

from furca.core.chat import ChatRequest, ChatResponse, Sink
from furca.core.checks import known_names, real_number, whole_number
from furca.core.constraints import Effort
from furca.core.conversation import parse_messages, parse_tools
from furca.core.errors import InvalidInputError, UnsupportedError
from furca.core.sampling import Sampling, SamplingChanges
from furca.drivers.driver import Call, ChatDriver
from furca.drivers.endpoint import Endpoint, Provider
from furca.drivers.hosted_call import HostedCall, Link
from furca.drivers.retries import Retries
from furca.drivers.spec import ModelSpec
from furca.drivers.transport import Transport
from furca.wire.client.decoder import Decoder
from furca.wire.fields import Fields
from furca.wire.protocol import MAX_CHOICES, Json, dump
from furca.wire.settings import ANY_OBJECT, MAX_TOKEN_ID


class HostedDriver(ChatDriver):
    provider: ClassVar[Provider]
    path: ClassVar[str]
    headers: ClassVar[Mapping[str, str]] = {}
    decoder: ClassVar[type[Decoder]]

    def __init__(
        self,
        spec: ModelSpec,
        *,
        api_key: str | None = None,
        timeout_seconds: float = 600,
        attempts: int = Retries.attempts,
        backoff_seconds: float = Retries.backoff_seconds,
        progress: object = None,
        **others: Any,
    ) -> None:
        """`progress` is taken, as for a local model, but there is no download to report."""
        if given := [name for name, value in others.items() if value is not None]:
            raise UnsupportedError(
                f"{spec} is a hosted model, so it has no {' or '.join(given)}. "
                "Its options are api_key, timeout_seconds, attempts and backoff_seconds."
            )
        self._spec = spec
        retries = Retries(attempts, backoff_seconds)
        timeout_seconds = real_number("timeout_seconds", timeout_seconds, 0.001, 86400)
        endpoint = Endpoint(self.provider, self.path, spec.base_url, api_key)
        transport = Transport(endpoint, self.headers, timeout_seconds)
        self._link = Link(endpoint, transport, retries, self.decoder)

    def complete(self, request: ChatRequest) -> ChatResponse:
        return self.complete_streaming(request, lambda _: None)

    def complete_streaming(self, request: ChatRequest, sink: Sink) -> ChatResponse:
        return self.prepare(request).run(sink)

    def prepare(self, request: ChatRequest) -> Call:
        effort = request.effort or self._spec.reasoning
        request = _checked(replace(request, model=self._spec.model, effort=effort))
        return HostedCall(self._link, request, list(map(dump, self._bodies(request))))

    def close(self) -> None:
        self._link.transport.close()

    def __repr__(self) -> str:
        endpoint = self._link.endpoint
        return f"<{type(self).__name__} {self._spec.model} at {endpoint.hide(endpoint.url)}>"

    @abstractmethod
    def _bodies(self, request: ChatRequest) -> list[Json]: ...


def _checked(request: ChatRequest) -> ChatRequest:
    """Held to the rules of a local model, in plain types that can be written as JSON."""
    whole_number("n", request.n, 1, MAX_CHOICES)
    for name, least in (("max_tokens", 1), ("reasoning_budget", 0)):
        if getattr(request, name) is not None:
            whole_number(name, getattr(request, name), least)
    if request.effort is not None:
        known_names("reasoning effort", [str(request.effort)], get_args(Effort))
    tools, choice, constraint = parse_tools(request.tools), request.tool_choice, request.constraint
    if choice.mode == "required" and not tools:
        raise InvalidInputError("tool_choice asks for a call, but there are no tools. Offer one.")
    if choice.name is not None:
        known_names("tool for tool_choice named", [choice.name], [tool.name for tool in tools])
    if constraint and constraint.kind == "schema":
        constraint = replace(constraint, value=_schema(constraint.value))
    settings = Sampling().changed(request.sampling, MAX_TOKEN_ID + 1)
    given = {name: getattr(settings, name) for name, v in request.sampling.items() if v is not None}
    return replace(
        request,
        messages=parse_messages(request.messages, images=True),
        tools=tools,
        constraint=constraint,
        sampling=cast(SamplingChanges, given),
    )


def _schema(value: Any) -> Json:
    """A JSON Schema, "json" for any object, or a pydantic model."""
    if hasattr(value, "model_json_schema"):
        value = value.model_json_schema()
    fields = Fields({"schema": ANY_OBJECT.value if value == "json" else value})
    fields.require("schema")
    return fields.json("schema")
