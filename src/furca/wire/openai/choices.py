"""What Chat Completions and Completions share: their settings, and replies as lists of choices."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from furca.core.chat import ChatResponse, Choice
from furca.core.constraints import Constraint
from furca.core.events import FinishReason
from furca.wire.errors import openai_error, openai_reply
from furca.wire.fields import Fields
from furca.wire.frames import FrameEncoder
from furca.wire.protocol import MAX_CHOICES, Fault, FieldError, Json, Reply, Stamp
from furca.wire.settings import any_object, read_format, read_stop

FINISH_REASONS: dict[FinishReason, str] = {
    "stop": "stop",
    "tool_calls": "tool_calls",
    "length": "length",
    "cancelled": "length",
}
_DONE = b"data: [DONE]\n\n"
# Known from other local servers.
_EXTENSIONS = (
    "best_of",
    "grammar",
    "json_schema",
    "guided_json",
    "guided_regex",
    "guided_choice",
    "guided_grammar",
    "min_tokens",
    "typical_p",
    "stop_token_ids",
    "truncate_prompt_tokens",
)


def read_shared(body: Fields) -> dict[str, Any]:
    """The arguments that both kinds of request take from the same fields."""
    body.ignore(*_EXTENSIONS)
    return {
        "model": body.name("model"),
        "n": body.whole("n", 1, MAX_CHOICES) or 1,
        "stop": read_stop(body),
        "ignore_eos": body.flag("ignore_eos"),
        "constraint": _constraint(body),
    }


def wants_usage(body: Fields) -> bool:
    return body.child("stream_options").flag("include_usage")


def _constraint(body: Fields) -> Constraint | None:
    given = list(_structured_outputs(body.child("structured_outputs")))
    if form := read_format(body.child("response_format")):
        given.append(form)
    if len(given) > 1:
        place = given[0].place
        raise FieldError(place, f"{place} and {given[1].place} both shape the answer. Give one.")
    return given[0] if given else None


def _structured_outputs(fields: Fields) -> Iterator[Constraint]:
    fields.ignore("structural_tag", "whitespace_pattern")
    if fields.flag("json_object"):
        yield any_object(fields.at("json_object"))
    if fields.has("json"):
        yield Constraint("schema", fields.json("json"), fields.at("json"))
    if fields.has("choice"):
        yield Constraint("choices", fields.texts("choice"), fields.at("choice"))
    if fields.has("regex"):
        yield Constraint("regex", fields.text("regex"), fields.at("regex"))
    if fields.has("grammar"):
        yield Constraint("grammar", fields.text("grammar"), fields.at("grammar"))


class ChoicesEncoder(FrameEncoder):
    id_prefix: ClassVar[str]
    chunk_object: ClassVar[str]
    whole_object: ClassVar[str]
    nothing: ClassVar[Json]
    """The content of a chunk that adds nothing."""

    def __init__(self, stamp: Stamp, *, choices: int, logprobs: bool, usage: bool) -> None:
        super().__init__(stamp)
        self._unfinished = set(range(choices))
        self._wants_logprobs = logprobs
        self._wants_usage = usage

    def heartbeat(self) -> bytes:
        # Many clients read choices[0] of every chunk, so the list is not left empty.
        return self._frame(self._chunk(min(self._unfinished, default=0), self.nothing))

    def close(self, response: ChatResponse) -> bytes:
        if not self._wants_usage:
            return _DONE
        last = self._envelope(self.chunk_object, []) | {"usage": _usage(response)}
        return self._frame(last) + _DONE

    def fail(self, fault: Fault) -> bytes:
        return self._frame(openai_error(fault)) + _DONE

    def refuse(self, fault: Fault) -> Reply:
        return openai_reply(fault)

    @abstractmethod
    def _content(self, index: int, choice: Choice) -> Json:
        """What a whole reply says about one choice, apart from its index and finish reason."""

    def _chunk(self, index: int, content: Json, reason: FinishReason | None = None) -> Json:
        if reason:
            self._unfinished.discard(index)
        chunk = self._envelope(self.chunk_object, [_choice(index, content, reason)])
        return chunk | {"usage": None} if self._wants_usage else chunk

    def _body(self, response: ChatResponse) -> Json:
        choices = [
            _choice(index, self._content(index, choice), choice.ending.reason)
            for index, choice in enumerate(response.choices)
        ]
        return self._envelope(self.whole_object, choices) | {"usage": _usage(response)}

    def _envelope(self, kind: str, choices: list[Json]) -> Json:
        return {
            "id": self.id_prefix + self._stamp.unique,
            "object": kind,
            "created": int(self._stamp.created),
            "model": self._stamp.model,
            "choices": choices,
        }


def _choice(index: int, content: Json, reason: FinishReason | None) -> Json:
    finish_reason = FINISH_REASONS[reason] if reason else None
    return {"index": index, "logprobs": None, **content, "finish_reason": finish_reason}


def _usage(response: ChatResponse) -> Json:
    details = {"reasoning_tokens": response.reasoning_tokens}
    if response.drafted_tokens:
        details["accepted_prediction_tokens"] = response.accepted_tokens
        details["rejected_prediction_tokens"] = response.drafted_tokens - response.accepted_tokens
    return {
        "prompt_tokens": response.input_tokens,
        "completion_tokens": response.output_tokens,
        "total_tokens": response.input_tokens + response.output_tokens,
        "prompt_tokens_details": {"cached_tokens": response.cached_tokens},
        "completion_tokens_details": details,
    }
