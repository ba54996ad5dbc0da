"""POST /v1/chat/completions."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import ClassVar

from furca.core.chat import ChatRequest, Choice, ChoiceEvent, Echo, Ending, TokenLogprob
from furca.core.constraints import Effort
from furca.core.conversation import parse_messages
from furca.core.events import FinishReason
from furca.wire.blocks import Block, Blocks, Step
from furca.wire.content import is_prefill
from furca.wire.fields import Fields, blaming
from furca.wire.logprobs import Logprobs
from furca.wire.openai.choices import ChoicesEncoder, read_shared, wants_usage
from furca.wire.protocol import Json, Parsed, Recall, Stamp
from furca.wire.settings import read_effort, read_sampling
from furca.wire.tools import read_openai_choice, read_tools

_REFUSED = {
    "audio": "Only text can be generated.",
    "functions": "Use tools.",
    "function_call": "Use tool_choice.",
}
_IGNORED = ("prediction", "web_search_options", "store", "service_tier", "verbosity", "moderation")
_TEXT_KEYS = {"text": "content", "reasoning": "reasoning_content"}


def parse(value: object, recall: Recall) -> Parsed:
    body = Fields(value)
    shared = read_shared(body)
    body.refuse(_REFUSED)
    body.ignore(*_IGNORED)
    if set(body.texts("modalities")) - {"text"}:
        raise body.error("modalities", "may only be text.")
    tools, tool_choice = read_openai_choice(body, read_tools(body), _referenced_name)
    body.require("messages")
    with blaming("messages"):
        messages = parse_messages(body.get("messages"))
    continue_last = body.flag("continue_final_message")
    if continue_last and not is_prefill(messages[-1]):
        raise body.error("continue_final_message", "needs the assistant's text to come last.")
    sampling = read_sampling(body)
    request = ChatRequest(
        **shared,
        messages=messages,
        tools=tools,
        tool_choice=tool_choice,
        parallel_tool_calls=body.flag("parallel_tool_calls", True),
        guardrails=body.flag("guardrails", True),
        effort=_effort(body),
        reasoning_budget=body.child("reasoning").whole("max_tokens", 0),
        max_tokens=body.whole("max_completion_tokens", 1) or body.whole("max_tokens", 1),
        sampling=sampling,
        logprobs=body.flag("logprobs") or bool(sampling.get("top_logprobs")),
        continue_last=continue_last,
    )
    return Parsed(
        model=request.model,
        request=request,
        encoder=partial(
            ChatEncoder, choices=request.n, logprobs=request.logprobs, usage=wants_usage(body)
        ),
        stream=body.flag("stream"),
        ignored=body.ignored,
        reasoning_fields=(
            *body.given("reasoning_effort", "reasoning"),
            *body.child("chat_template_kwargs").given("enable_thinking"),
        ),
    )


def _referenced_name(reference: Fields) -> str:
    return reference.unwrapped(reference.text("type")).name("name")


def _effort(body: Fields) -> Effort | None:
    effort = read_effort(body, "reasoning_effort") or read_effort(body.child("reasoning"), "effort")
    template = body.child("chat_template_kwargs")
    template.ignore(*(key for key in template.values if key != "enable_thinking"))
    if effort or not template.has("enable_thinking"):
        return effort
    return "medium" if template.flag("enable_thinking") else "off"


class ChatEncoder(ChoicesEncoder):
    id_prefix = "chatcmpl-"
    chunk_object = "chat.completion.chunk"
    whole_object = "chat.completion"
    nothing: ClassVar[Json] = {"delta": {}}

    def __init__(self, stamp: Stamp, *, choices: int, logprobs: bool, usage: bool) -> None:
        super().__init__(stamp, choices=choices, logprobs=logprobs, usage=usage)
        self._blocks = [Blocks(holds=lambda name: False) for _ in range(choices)]
        self._logprobs: defaultdict[int, Logprobs] = defaultdict(Logprobs)

    def open(self) -> bytes:
        role = {"delta": {"role": "assistant"}}
        return self._framed(self._chunk(index, role) for index in range(len(self._blocks)))

    def _event(self, choice: int, event: ChoiceEvent) -> Iterator[Json]:
        if isinstance(event, TokenLogprob):
            self._logprobs[choice].add(event)
        elif not isinstance(event, Echo):
            blocks = self._blocks[choice]
            for step in blocks.feed(event):
                if delta := _delta(step, blocks):
                    yield self._delta_chunk(choice, delta)
            if isinstance(event, Ending):
                # A reply with neither text nor calls has empty content, not none.
                said = any(block.kind != "reasoning" for block in blocks.all)
                yield self._delta_chunk(choice, {} if said else {"content": ""}, event.reason)

    def _delta_chunk(self, choice: int, delta: Json, reason: FinishReason | None = None) -> Json:
        logprobs = self._wrapped(self._logprobs[choice].take())
        return self._chunk(choice, {"delta": delta, "logprobs": logprobs}, reason)

    def _content(self, index: int, choice: Choice) -> Json:
        calls = [_call(block, block.text) | block.mark for block in self._blocks[index].calls]
        message: Json = {
            "role": "assistant",
            "content": choice.text or (None if calls else ""),
            "refusal": None,
            "annotations": [],
        }
        if choice.reasoning:
            message["reasoning_content"] = choice.reasoning
        if calls:
            message["tool_calls"] = calls
        return {"message": message, "logprobs": self._wrapped(self._logprobs[index].all)}

    def _wrapped(self, tokens: list[Json]) -> Json | None:
        return {"content": tokens, "refusal": None} if self._wants_logprobs else None


def _delta(step: Step, blocks: Blocks) -> Json | None:
    phase, block, text = step
    if block.kind != "call":
        return {_TEXT_KEYS[block.kind]: text} if phase == "grow" else None
    if phase == "close" and not block.mark:
        return None
    call = _call(block, "") if phase == "open" else {"function": {"arguments": text}}
    call |= block.mark if phase == "close" else {}
    return {"tool_calls": [{"index": len(blocks.calls) - 1, **call}]}


def _call(block: Block, arguments: str) -> Json:
    function = {"name": block.name, "arguments": arguments}
    return {"id": block.call_id, "type": "function", "function": function}
