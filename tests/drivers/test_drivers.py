import dataclasses
import math

import numpy as np
import pytest

import furca
from furca.core.chat import (
    ChatRequest,
    ChatResponse,
    CompletionRequest,
    Ending,
    Started,
    Stop,
)
from furca.core.messages import Message, Raw, Tool
from furca.drivers import ChatDriver, Completing, Counting, LocalDriver
from furca.drivers.local_call import choice_seed
from tests import tiny

HI = (Message("user", "Hi"),)
SEEDED = ChatRequest(
    messages=HI, max_tokens=12, logprobs=True, sampling={"seed": 7, "temperature": 3}
)


def told(run):
    deltas = []
    response = run(deltas.append)
    assert ChatResponse.fold(deltas) == response
    assert [isinstance(delta, Started) for delta in deltas] == [True] + [False] * (len(deltas) - 1)
    return response


def said(response):
    return [(choice.events, choice.ending.reason) for choice in response.choices]


def assert_nothing_held(model):
    model.clear_cache()
    assert model.memory().used_bytes == 0


def test_streamed_equals_whole_equals_the_plain_run(tiny_model):
    driver = LocalDriver(tiny_model)
    whole = driver.complete(SEEDED)
    streamed = told(lambda sink: driver.complete_streaming(SEEDED, sink))
    plain = tiny_model.start(HI, max_tokens=12, seed=7, temperature=3).run()
    assert said(streamed) == said(whole)
    assert whole.choices[0].text == plain.text
    assert [token.logprob for token in whole.choices[0].logprobs] == plain.logprobs
    assert (whole.cached_tokens, streamed.cached_tokens) == (0, driver.count_tokens(SEEDED) - 1)


def test_the_cached_count_includes_what_a_neighbour_read_after_the_start(tiny_model):
    prompt = tiny.tokens(400)
    request = CompletionRequest(prompts=(prompt,), max_tokens=1)
    call = LocalDriver(tiny_model).prepare_completion(request)

    def read_the_rest(delta):
        if isinstance(delta, Started):
            assert delta.cached_tokens == 0
            tiny_model.start(prompt, max_tokens=1).run()

    assert 0 < call.run(read_the_rest).cached_tokens < 400


def test_choices_are_forks_with_derived_seeds(tiny_model):
    request = dataclasses.replace(SEEDED, n=5)
    response = told(LocalDriver(tiny_model).prepare(request).run)
    seeds = [choice_seed(7, index) for index in range(5)]
    plain = [
        tiny_model.start(HI, max_tokens=12, seed=seed, temperature=3).run().text for seed in seeds
    ]
    assert [choice.text for choice in response.choices] == plain
    assert (seeds[0], len(set(plain))) == (7, 5)
    assert not set(seeds) & {choice_seed(8, index) for index in range(5)}
    reused = [choice.ending.usage.cached_tokens for choice in response.choices]
    assert reused == [0] + [response.input_tokens - 1] * 4
    assert_nothing_held(tiny_model)


@pytest.mark.parametrize("n", [1, 3])
@pytest.mark.parametrize("stop_at", [1, 4])
def test_stop_ends_every_choice_and_nothing_else_is_told(tiny_model, n, stop_at):
    deltas = []

    def sink(delta):
        deltas.append(delta)
        return Stop if len(deltas) == stop_at else None

    request = dataclasses.replace(SEEDED, n=n, max_tokens=None, ignore_eos=True)
    response = LocalDriver(tiny_model).complete_streaming(request, sink)
    assert [type(delta.event) for delta in deltas[stop_at:]] == [Ending] * n
    assert {choice.ending.reason for choice in response.choices} == {"cancelled"}
    assert_nothing_held(tiny_model)


def test_a_call_that_is_cancelled_first_reads_nothing(tiny_model):
    call = LocalDriver(tiny_model).prepare(SEEDED)
    call.cancel()
    (choice,) = told(call.run).choices
    assert (choice.ending.reason, choice.ending.usage.state_tokens) == ("cancelled", 0)


@pytest.mark.parametrize("n", [1, 3])
def test_an_error_in_the_sink_stops_the_work(tiny_model, n):
    def sink(delta):
        if not isinstance(delta, Started):
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        LocalDriver(tiny_model).complete_streaming(dataclasses.replace(SEEDED, n=n), sink)
    assert_nothing_held(tiny_model)


def test_reasoning_calls_and_stop_strings_are_reported():
    call = '<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>'
    with furca.testing.scripted([f"<think>Hm.</think>{call}", "One. Two.", "One."]) as model:
        driver = LocalDriver(model)
        (choice,) = driver.complete(ChatRequest(messages=HI, tools=(Tool("f"),))).choices
        assert (choice.reasoning, choice.tool_calls[0].name) == ("Hm.", "f")
        assert choice.ending.reason == "tool_calls"
        assert 3 <= choice.ending.reasoning_tokens <= len("<think>Hm.</think>")
        (choice,) = driver.complete(ChatRequest(messages=HI, stop=("x", " T"))).choices
        assert (choice.text, choice.ending.stop_string) == ("One.", " T")
        (choice,) = driver.complete(ChatRequest(messages=HI, logprobs=True)).choices
        assert b"".join(token.data for token in choice.logprobs) == b"One."


@pytest.mark.parametrize("max_tokens", [0, 3])
def test_an_echo_has_the_logprobs_of_each_prompt(tiny_model, max_tokens):
    request = CompletionRequest(
        prompts=(Raw("Hello"), (72, 105)), n=2, echo=True, logprobs=True, max_tokens=max_tokens
    )
    response = told(LocalDriver(tiny_model).prepare_completion(request).run)
    assert (response.input_tokens, response.output_tokens <= 4 * max_tokens) == (7, True)
    for choice, text in zip(response.choices, ["Hello", "Hello", "Hi", "Hi"], strict=True):
        echo, logits = choice.events[0], tiny_model.logits(Raw(text)).astype(np.float64)
        expected = [
            row[token] - math.log(np.exp(row).sum())
            for row, token in zip(logits, text.encode()[1:], strict=False)
        ]
        assert (echo.text, echo.tokens[0].logprob) == (text, None)
        assert [token.logprob for token in echo.tokens[1:]] == pytest.approx(expected, abs=1e-4)


def test_a_driver_needs_only_complete(tiny_model):
    response = LocalDriver(tiny_model).complete(SEEDED)

    class Canned(ChatDriver):
        id = "canned"

        def complete(self, request):
            return response

    assert told(Canned().prepare(SEEDED).run) == response
    assert Canned().complete_streaming(SEEDED, lambda _: Stop) == response
    for ability in (Counting, Completing):
        assert isinstance(LocalDriver(tiny_model), ability)
        assert not isinstance(Canned(), ability)
