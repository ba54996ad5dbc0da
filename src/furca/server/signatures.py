"""Carries a hosted model's signed thinking from one request to the next.

A provider wants it back unchanged, but a client of another protocol has no field for it. So the
server keeps each such reply, and puts it in the place of the client's copy.
"""

import dataclasses
import hashlib
import itertools
import json

from furca.core.chat import ChatRequest, ChatResponse
from furca.core.conversation import message_to_dict
from furca.core.messages import Message
from furca.server.history import History
from furca.wire.protocol import Stored


class Signatures:
    def __init__(self, history: History, model: str) -> None:
        self._history = history
        self._model = model

    def keep(self, request: ChatRequest, response: ChatResponse) -> None:
        for reply in (choice.message for choice in response.choices):
            if reply.thinking:
                size_bytes = len(json.dumps(message_to_dict(reply)))
                key = self._key(request.messages[-1], reply)
                self._history.keep(Stored(key, (reply,), size_bytes))

    def restore(self, request: ChatRequest) -> ChatRequest:
        later = itertools.starmap(self._original, itertools.pairwise(request.messages))
        return dataclasses.replace(request, messages=(*request.messages[:1], *later))

    def _original(self, before: Message, message: Message) -> Message:
        stored = message.role == "assistant" and self._history.recall(self._key(before, message))
        return stored.messages[0] if stored else message

    def _key(self, before: Message, reply: Message) -> str:
        """Call ids tell replies apart, or else what was asked. Clients change white space."""
        calls = [(call.id, call.name, call.arguments) for call in reply.tool_calls]
        facts = [self._model, "".join(reply.content.split()), calls or before.content]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
