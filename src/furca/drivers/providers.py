"""The three protocols that hosted models speak."""

from collections.abc import Mapping
from typing import ClassVar

from furca.core.chat import ChatRequest
from furca.drivers.endpoint import Provider
from furca.drivers.hosted import HostedDriver
from furca.wire.client import anthropic_request, anthropic_stream, chat, responses
from furca.wire.protocol import Json

_OPENAI = Provider(
    "OPENAI_BASE_URL", "https://api.openai.com/v1", "OPENAI_API_KEY", "authorization", "Bearer "
)
_ANTHROPIC = Provider(
    "ANTHROPIC_BASE_URL", "https://api.anthropic.com", "ANTHROPIC_API_KEY", "x-api-key"
)


class OpenAIDriver(HostedDriver):
    id = "openai"
    provider = _OPENAI
    path = "/chat/completions"
    decoder = chat.ChatDecoder

    def _bodies(self, request: ChatRequest) -> list[Json]:
        return chat.bodies(request)


class ResponsesDriver(HostedDriver):
    id = "openai-responses"
    provider = _OPENAI
    path = "/responses"
    decoder = responses.ResponsesDecoder

    def _bodies(self, request: ChatRequest) -> list[Json]:
        return responses.bodies(request)


class AnthropicDriver(HostedDriver):
    id = "anthropic"
    provider = _ANTHROPIC
    path = "/v1/messages"
    headers: ClassVar[Mapping[str, str]] = {"anthropic-version": "2023-06-01"}
    decoder = anthropic_stream.MessagesDecoder

    def _bodies(self, request: ChatRequest) -> list[Json]:
        return anthropic_request.bodies(request)
