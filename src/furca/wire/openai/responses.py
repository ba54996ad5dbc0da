"""POST /v1/responses: reading the request."""

from functools import partial
from itertools import chain

from furca.core.chat import ChatRequest
from furca.core.messages import Message
from furca.core.sampling import Sampling
from furca.wire.content import system_messages
from furca.wire.fields import Fields
from furca.wire.openai.items import added_tools, input_items, read_items
from furca.wire.openai.responses_encoder import ResponsesEncoder
from furca.wire.openai.toolbox import Toolbox
from furca.wire.protocol import MAX_TOOLS, FieldError, Json, Parsed, Recall
from furca.wire.settings import read_effort, read_format, read_sampling, read_stop
from furca.wire.tools import read_openai_choice

_REFUSED = {
    "background": "Stream the response instead.",
    "conversation": "Use previous_response_id.",
    "prompt": "Send the text as instructions and input.",
}
_IGNORED = ("truncation", "max_tool_calls", "service_tier", "context_management", "moderation")
_LOGPROBS = "message.output_text.logprobs"
_ECHOED_SAMPLING = ("temperature", "top_p", "presence_penalty", "frequency_penalty", "top_logprobs")


def parse(value: object, recall: Recall) -> Parsed:
    body = Fields(value)
    model = body.name("model")
    body.refuse(_REFUSED)
    body.ignore(*_IGNORED)
    body.child("text").ignore("verbosity")
    included = body.texts("include")
    for name in included:
        if name != _LOGPROBS:
            body.note(f"include.{name}")
    items = input_items(body)
    toolbox = Toolbox(chain(body.children("tools", MAX_TOOLS), added_tools(items)))
    tools, tool_choice = read_openai_choice(body, toolbox.tools, toolbox.name_of)
    # Instructions hold for one request only, so they are not part of what is stored.
    history = (*_recalled(body, recall), *read_items(items, toolbox))
    if not history:
        raise body.error("input", "is empty. Give a string or at least one message.")
    sampling = read_sampling(body)
    request = ChatRequest(
        model=model,
        messages=(*system_messages(body.text("instructions")), *history),
        tools=tools,
        tool_choice=tool_choice,
        parallel_tool_calls=body.flag("parallel_tool_calls", True),
        guardrails=body.flag("guardrails", True),
        constraint=read_format(body.child("text").child("format")),
        effort=read_effort(body.child("reasoning"), "effort"),
        max_tokens=body.whole("max_output_tokens", 1),
        stop=read_stop(body),
        sampling=sampling,
        logprobs=_LOGPROBS in included or bool(sampling.get("top_logprobs")),
        ignore_eos=body.flag("ignore_eos"),
    )
    stream = body.flag("stream")
    encoder = partial(
        ResponsesEncoder,
        settings=_settings(body, request, toolbox),
        toolbox=toolbox,
        history=history,
        stream=stream,
    )
    return Parsed(
        model=model,
        request=request,
        encoder=encoder,
        stream=stream,
        ignored=body.ignored,
        reasoning_fields=body.child("reasoning").given("effort"),
    )


def _recalled(body: Fields, recall: Recall) -> tuple[Message, ...]:
    if not (previous := body.text("previous_response_id")):
        return ()
    if (stored := recall(previous)) is None:
        raise FieldError(
            "previous_response_id",
            f"previous_response_id {previous[:80]!r} was not found: it was not stored, or has been "
            "dropped. Send the whole conversation as input.",
            "previous_response_not_found",
        )
    return stored.messages


def _settings(body: Fields, request: ChatRequest, toolbox: Toolbox) -> Json:
    """What a response repeats of its request, as it was understood."""
    choice: Json | str = request.tool_choice.mode
    if request.tool_choice.name:
        origin = toolbox.origin(request.tool_choice.name)
        choice = {"type": "custom" if origin.custom else "function", "name": origin.name}
    # The schema wants numbers, though the model's own defaults are not known here.
    sampling = vars(Sampling()) | dict(request.sampling)
    summary = body.child("reasoning").word("summary", ("auto", "concise", "detailed", "none"), "")
    return {
        "instructions": body.text("instructions") or None,
        "previous_response_id": body.text("previous_response_id") or None,
        "tools": [{"type": "function", **vars(tool), "strict": False} for tool in request.tools],
        "tool_choice": choice,
        "parallel_tool_calls": request.parallel_tool_calls,
        "text": {"format": _format(body.child("text").child("format"), request)},
        "reasoning": {
            "effort": "none" if request.effort == "off" else request.effort,
            "summary": None if summary in ("", "none") else summary,
        },
        **{name: sampling[name] for name in _ECHOED_SAMPLING},
        "max_output_tokens": request.max_tokens,
        "max_tool_calls": None,
        "truncation": "disabled",
        "store": body.flag("store", True),
        "background": False,
        "service_tier": "default",
        "metadata": body.json("metadata"),
        "safety_identifier": body.text("safety_identifier") or None,
        "prompt_cache_key": body.text("prompt_cache_key") or None,
    }


def _format(fields: Fields, request: ChatRequest) -> Json:
    kind = fields.text("type") or "text"
    if kind != "json_schema" or request.constraint is None:
        return {"type": kind}
    return {
        "type": kind,
        "name": fields.text("name"),
        "description": fields.text("description") or None,
        "schema": request.constraint.value,
        "strict": True,
    }
