"""What every driver does. The HTTP ones meet both a mock provider and Furca's own server."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import furca
from furca import CallArguments, CallEnd, CallStart, Message, Stop, Text, Tool, ToolCall
from furca.drivers import (
    ChatRequest,
    ChatResponse,
    Constraint,
    Ending,
    Image,
    ScriptedDriver,
    Started,
    ToolChoice,
    open_driver,
)
from tests.drivers import streams
from tests.drivers.provider import HOSTED, Streamed, hosted
from tests.server.servers import Controlled

TEXT = "Naïve 東京 🦀 line\u2028break\nand data: more."
WEATHER = Tool("weather", "Now.", {"type": "object", "properties": {"city": {"type": "string"}}})
ASK = ChatRequest(messages=(Message("system", "Be brief."), Message("user", "Hi")))
WITH_TOOLS = replace(ASK, tools=(WEATHER, Tool("clock")))
CALLS = (ToolCall("a", "weather", {"city": "São Paulo 🌧"}), ToolCall("b", "clock", {}))


def spelled(message):
    """As a local model writes it. A token is a byte, so characters are split."""
    calls = ({"name": call.name, "arguments": call.arguments} for call in message.tool_calls)
    return "".join(
        [f"<think>{message.reasoning}</think>"] * bool(message.reasoning)
        + [message.content]
        + [f"<tool_call>\n{json.dumps(call, ensure_ascii=False)}\n</tool_call>" for call in calls]
    )


class Subject:
    """A driver, a way to set its reply, and the last thing that its model was shown."""

    def __init__(self, driver, say, shown):
        self.driver, self._say, self.shown = driver, say, shown

    def say(self, content="", reasoning="", calls=()):
        self._say(Message("assistant", content, reasoning, calls))

    def told(self, request):
        deltas = []
        response = self.driver.complete_streaming(request, deltas.append)
        assert ChatResponse.fold(deltas) == response
        assert [at for at, delta in enumerate(deltas) if isinstance(delta, Started)] == [0]
        assert isinstance(deltas[-1].event, Ending)
        return response


@pytest.fixture(scope="module")
def furca_server():
    with Controlled() as server:
        yield server


@pytest.fixture(
    params=["local", "scripted", *(f"{d} {peer}" for peer in ("mock", "furca") for d in HOSTED)]
)
def subject(request, provider, drivers):
    driver_id, _, peer = request.param.partition(" ")
    replies, prompts = [], []

    def reply(prompt):
        prompts.append(prompt)
        return replies[-1]

    def streamed(body):
        message = reply(body)
        limit = body.get("max_completion_tokens") or body.get("max_output_tokens")
        if cut := (limit or body.get("max_tokens")) == 3:
            message = replace(message, content=message.content[:3])
        events = streams.events(driver_id, message, cut=cut, cached=40 * (len(prompts) > 1))
        return Streamed(events, bytewise=message.content == TEXT)

    if driver_id == "local":
        with furca.testing.scripted(lambda prompt: spelled(reply(prompt))) as model:
            yield Subject(open_driver(model), replies.append, lambda: prompts[-1])
    elif driver_id == "scripted":
        driver = ScriptedDriver(itertools.repeat(reply))
        yield Subject(driver, replies.append, lambda: str(driver.requests[-1]))
    elif peer == "mock":
        provider.answer(streamed)
        yield Subject(drivers[driver_id], replies.append, lambda: str(prompts[-1]))
    else:
        server = request.getfixturevalue("furca_server")
        with hosted(driver_id, server.url) as driver:
            yield Subject(driver, lambda m: server.say(spelled(m)), lambda: server.seen()["prompt"])


def gist(response):
    [choice] = response.choices
    calls = [(call.name, call.arguments, call.error) for call in choice.tool_calls]
    counts = response.input_tokens, response.output_tokens
    return choice.text, choice.reasoning, calls, choice.ending.reason, counts


def test_streamed_equals_whole_with_bytes_split_inside_characters(subject):
    subject.say(TEXT)
    streamed = subject.told(ASK)
    assert gist(streamed) == gist(subject.driver.complete(ASK))
    assert gist(streamed)[:4] == (TEXT, "", [], "stop")
    assert sum(isinstance(event, Text) for event in streamed.choices[0].events) > 5


def test_reasoning_text_and_calls_come_in_order(subject):
    subject.say("On it.", "Hm, 雨?", CALLS)
    request = replace(WITH_TOOLS, effort="low")
    streamed = subject.told(request)
    assert gist(streamed) == gist(subject.driver.complete(request))
    expected = [(call.name, call.arguments, None) for call in CALLS]
    assert gist(streamed)[:4] == ("On it.", "Hm, 雨?", expected, "tool_calls")
    [choice] = streamed.choices
    kinds = [kind.__name__ for kind, _ in itertools.groupby(map(type, choice.events))]
    assert kinds[:4] == ["Reasoning", "Text", "CallStart", "CallArguments"]
    assert len({call.id for call in choice.tool_calls} - {""}) == 2
    for index, call in enumerate(choice.tool_calls):
        start, *pieces, end = (e for e in choice.events if getattr(e, "index", None) == index)
        assert (start, end) == (CallStart(index, call.id, call.name), CallEnd(index, call))
        assert {type(piece) for piece in pieces} == {CallArguments}
        assert json.loads("".join(piece.delta for piece in pieces)) == call.arguments


def test_a_reply_and_its_results_can_be_sent_back(subject):
    subject.say(reasoning="Hm.", calls=CALLS)
    [choice] = subject.driver.complete(WITH_TOOLS).choices
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": text}
        for call, text in zip(choice.tool_calls, ["Drizzle", "Noon"], strict=True)
    ]
    subject.say("Wet.")
    again = replace(WITH_TOOLS, messages=(*ASK.messages, choice.message, *results))
    assert gist(subject.told(again))[0] == "Wet."
    for words in ("Be brief.", "São Paulo", "Drizzle", "Noon", "Now."):
        assert words in subject.shown()


def test_an_answer_can_have_a_schema(subject):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    subject.say('{"n": 12}')
    response = subject.told(replace(ASK, constraint=Constraint("schema", schema)))
    assert json.loads(response.choices[0].text) == {"n": 12}


def test_the_limit_on_tokens_is_a_finish_reason(subject):
    subject.say("One two three four five.")
    [choice] = subject.told(replace(ASK, max_tokens=3)).choices
    assert choice.ending.reason == "length"
    assert choice.text.startswith("One") and "four" not in choice.text


def test_cached_tokens_are_part_of_the_input(subject):
    subject.say("Yes.")
    request = replace(ASK, messages=(Message("user", f"Only {subject.driver.id} asks this."),))
    first, second = subject.told(request), subject.told(request)
    assert first.input_tokens == second.input_tokens > second.cached_tokens
    assert (second.cached_tokens > first.cached_tokens) == (subject.driver.id != "scripted")
    usage = second.choices[0].ending.usage
    assert (usage.input_tokens, usage.cached_tokens) == (second.input_tokens, second.cached_tokens)
    assert usage.output_tokens > 0


@pytest.mark.parametrize("stop_at", [1, 3])
def test_after_stop_only_the_ending_is_told(subject, stop_at):
    subject.say("word " * 50)
    deltas = []

    def sink(delta):
        deltas.append(delta)
        return Stop if len(deltas) == stop_at else None

    response = subject.driver.complete_streaming(ASK, sink)
    assert [delta.event.reason for delta in deltas[stop_at:]] == ["cancelled"]
    assert response == ChatResponse.fold(deltas)


def test_a_call_that_is_cancelled_first_says_nothing(subject):
    subject.say("Too late.")
    call = subject.driver.prepare(ASK)
    call.cancel()
    [choice] = call.run(lambda _: None).choices
    assert (choice.events, choice.ending.reason) == ((), "cancelled")


def test_an_error_in_the_sink_is_the_callers_and_the_driver_goes_on(subject):
    subject.say("Fine.")
    with pytest.raises(ZeroDivisionError):
        subject.driver.complete_streaming(ASK, lambda _: 1 / 0)
    with ThreadPoolExecutor(4) as threads:
        responses = threads.map(subject.driver.complete, [ASK] * 4)
    assert [response.choices[0].text for response in responses] == ["Fine."] * 4


def test_an_image_reaches_the_model_or_is_refused(subject, request):
    subject.say("A dot.")
    pictured = replace(ASK, messages=(Message("user", "See?", images=(Image.of(b"GIF89a"),)),))
    if request.node.callspec.id.endswith(("local", "furca")):
        with pytest.raises(furca.FurcaError, match="reads only text"):
            subject.driver.complete(pictured)
    else:
        subject.driver.complete(pictured)
        assert "R0lGODlh" in subject.shown()


def test_a_bad_request_is_refused_before_any_work(subject, provider):
    for words, changes in {
        "is empty": {"messages": ()},
        "role": {"messages": ({"role": "king", "content": "Hi"},)},
        "surrogate": {"messages": (Message("user", "\ud800"),)},
        "max_tokens": {"max_tokens": 0},
        "temperature": {"sampling": {"temperature": -1}},
        "stop": {"stop": ("",)},
        "repeats the name": {"tools": (WEATHER, WEATHER)},
        "tool": {"tool_choice": ToolChoice("required")},
        "effort": {"effort": "utmost"},
    }.items():
        with pytest.raises(furca.InvalidInputError, match=words):
            subject.driver.prepare(replace(ASK, **changes))
    assert provider.bodies == []
