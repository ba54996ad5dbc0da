"""The driver of a local model that it loads itself, and so also closes."""

import dataclasses
import inspect
from typing import Any

from furca.core.chat import ChatRequest
from furca.core.checks import known_names
from furca.core.errors import InvalidInputError
from furca.drivers.driver import Call
from furca.drivers.local import LocalDriver
from furca.drivers.spec import ModelSpec
from furca.runtime.loading import load


class LoadingDriver(LocalDriver):
    def __init__(self, spec: ModelSpec, **options: Any) -> None:
        if spec.base_url is not None:
            raise InvalidInputError(
                f"A local model has no base_url. For a server, name it openai:{spec.model}."
            )
        known_names(
            "option of a local model", options, list(inspect.signature(load).parameters)[1:]
        )
        super().__init__(load(spec.model, **options))
        self._effort = spec.reasoning

    def prepare(self, request: ChatRequest) -> Call:
        return super().prepare(self._with_effort(request))

    def count_tokens(self, request: ChatRequest) -> int:
        return super().count_tokens(self._with_effort(request))

    def close(self) -> None:
        self._model.close()

    def _with_effort(self, request: ChatRequest) -> ChatRequest:
        return dataclasses.replace(request, effort=request.effort or self._effort)
