"""OpenAI Chat Completions."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from furca.core.chat import ChatRequest, ChoiceDelta, ChoiceEvent
from furca.core.events import FinishReason
from furca.core.message_data import message_to_dict
from furca.core.messages import Message
from furca.wire.client import outgoing
from furca.wire.client.decoder import Counts, Decoder, count, of_choice, read_logprobs, read_reason
from furca.wire.client.draft import Draft
from furca.wire.client.schemas import openai_format
from furca.wire.fields import Fields
from furca.wire.protocol import Json
from furca.wire.settings import SAMPLING_KEYS

# Local servers honour the extensions among these, and OpenAI refuses them by name.
_SUPPORTED = (*SAMPLING_KEYS, "stop", "n", "logprobs", "ignore_eos", "continue_last", "schema")
_REASONS: dict[str, FinishReason] = {
    "stop": "stop",
    "eos": "stop",
    "length": "length",
    "tool_calls": "tool_calls",
}


def bodies(request: ChatRequest) -> list[Json]:
    """The request, and then the same for a model that cannot reason."""
    outgoing.refuse_all_but(request, "Chat Completions", _SUPPORTED)
    optional = {
        "max_completion_tokens": request.max_tokens,
        "stop": list(request.stop),
        "n": request.n > 1 and request.n,
        "logprobs": request.logprobs,
        "ignore_eos": request.ignore_eos,
        "response_format": request.constraint and _format(request.constraint.value),
    }
    body = {
        "model": request.model,
        "messages": list(_messages(request)),
        "stream": True,
        "stream_options": {"include_usage": True},
        **{key: value for key, value in optional.items() if value},
        **_sampling(request),
        **_tools(request),
    }
    if request.continue_last:
        body |= {"continue_final_message": True, "add_generation_prompt": False}
    effort = outgoing.openai_effort(request)
    return [body | {"reasoning_effort": effort}, body] if effort else [body]


def _messages(request: ChatRequest) -> Iterator[Json]:
    for role, group in groupby(outgoing.with_ids(request.messages), lambda each: each.role):
        run = list(group)
        if role != "tool":
            yield from map(_message, run)
            continue
        # Only the user can show an image, and nothing may come between two results.
        yield from (_message(replace(result, images=(), name=None)) for result in run)
        for result in run:
            if result.images:
                label = f"From the call {result.tool_call_id}:"
                images = tuple(replace(image, text_before=len(label)) for image in result.images)
                yield _message(Message("user", label, images=images))


def _message(message: Message) -> Json:
    calls = tuple(replace(call, error=None) for call in message.tool_calls)
    fields = message_to_dict(replace(message, reasoning="", thinking=(), tool_calls=calls))
    if calls and not message.content:
        fields["content"] = None
    return fields | ({"reasoning_content": message.reasoning} if message.reasoning else {})


def _sampling(request: ChatRequest) -> Json:
    settings = outgoing.sampling(request)
    if "logit_bias" in settings:
        biases = settings["logit_bias"].items()
        settings["logit_bias"] = {str(token): max(bias, -100) for token, bias in biases}
    if "repetition_penalty" in settings:
        settings["repeat_penalty"] = settings["repetition_penalty"]  # llama.cpp's name for it
    if not request.logprobs:
        settings.pop("top_logprobs", None)
    return settings


def _format(schema: Json) -> Json:
    named = openai_format(schema)
    return {"type": "json_schema", "json_schema": named} if named else {"type": "json_object"}


def _tools(request: ChatRequest) -> Json:
    if not request.tools:
        return {}
    functions = outgoing.openai_tools(request)
    return {
        "tools": [{"type": "function", "function": function} for function in functions],
        "tool_choice": request.tool_choice.mode,
        **({} if request.parallel_tool_calls else {"parallel_tool_calls": False}),
    }


class ChatDecoder(Decoder):
    def feed(self, data: str) -> list[ChoiceDelta]:
        if data.strip() != "[DONE]":
            return super().feed(data)
        self.done = True
        return []

    def finish(self) -> list[ChoiceDelta]:
        # Some servers send no [DONE]. The usage comes last, so with it nothing is missing.
        self.done |= bool(self.counts.input) and all(draft.reason for draft in self._drafts)
        return super().finish()

    def _event(self, event: Fields) -> Iterator[ChoiceDelta]:
        if event.has("usage"):
            self.counts = _counts(event.child("usage"))
        for choice in event.children("choices"):
            index = choice.whole("index", 0, len(self._drafts) - 1) or 0
            yield from of_choice(index, _choice(choice, self._drafts[index]))


def _choice(choice: Fields, draft: Draft) -> Iterator[ChoiceEvent]:
    delta = choice.child("delta")
    yield from read_logprobs(choice.child("logprobs").children("content"))
    yield from draft.reasoning(delta.text("reasoning_content") or delta.text("reasoning"))
    yield from draft.text(delta.text("content") + delta.text("refusal"))
    for call in delta.children("tool_calls"):
        key, call_id, function = count(call, "index"), call.text("id"), call.child("function")
        # Some servers give every call the index 0, and tell them apart only by id.
        known = draft.call_id(key)
        if known is None or (call_id not in ("", known) and function.text("name")):
            yield from draft.open_call(key, call_id, function.name("name"))
        yield from draft.arguments(key, function.text("arguments"))
    if reason := choice.text("finish_reason"):
        draft.reason = read_reason(reason, _REASONS)


def _counts(usage: Fields) -> Counts:
    return Counts(
        count(usage, "prompt_tokens"),
        count(usage.child("prompt_tokens_details"), "cached_tokens"),
        count(usage, "completion_tokens"),
        count(usage.child("completion_tokens_details"), "reasoning_tokens"),
    )
