"""Each case of `cases/requests.jsonl`, in the test that has its id as its name."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests import tiny
from tests.server.servers import CHAT, Controlled, fill, frames, read_all, read_until, until

LINES = (Path(__file__).parent.parent / "cases" / "requests.jsonl").read_text().splitlines()
CASES = {case["id"].replace("-", "_"): case for case in map(json.loads, LINES)}
# The scripted model has a context of 8,192, and reads a line of filler as 24 tokens.
FILLS = {"MOST": 240, "OVER": 512}


class Case:
    def __init__(self, case):
        text = re.sub(
            r"{{FILL:(\w+)}}",
            lambda match: json.dumps(fill(FILLS.get(match[1]) or int(match[1])))[1:-1],
            json.dumps([case["input"], *case.get("then", ())]),
        )
        self.bodies = json.loads(text)
        self.path = case["endpoint"].removeprefix("POST ")
        self.headers = case.get("headers")

    def post(self, server, number=0, **changes):
        return server.http.post(self.path, json=self.bodies[number] | changes, headers=self.headers)


@pytest.fixture
def case(request):
    return Case(CASES[request.node.originalname.removeprefix("test_")])


@pytest.fixture(scope="module")
def real(smol_135m):
    with Controlled({"m": {"model": smol_135m, "memory": "400MB"}}) as server:
        yield server


def call_to(name, arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def cached(completion):
    return completion["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_every_case_has_a_test():
    assert {f"test_{name}" for name in CASES} <= set(globals())


def test_cc_attribution_line(case, server):
    first, second = (case.post(server, number).json() for number in (0, 1))
    assert "billing" not in server.seen()["prompt"]
    assert first["content"] == second["content"]
    parts = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    totals = [sum(reply["usage"][part] for part in parts) for reply in (first, second)]
    assert totals[0] == totals[1]
    assert second["usage"]["cache_read_input_tokens"] >= 0.9 * totals[1]


def test_cc_new_fields(case, server):
    text = case.post(server).text
    assert re.findall(r"^event: (.*)", text, re.M) == [event["type"] for event in frames(text)]
    events = [event for event in frames(text) if event["type"] != "ping"]
    assert re.fullmatch(
        "message_start content_block_start (content_block_delta )+content_block_stop "
        "message_delta message_stop",
        " ".join(event["type"] for event in events),
    )
    assert events[0]["message"]["usage"]["input_tokens"] > 0
    assert (events[1]["index"], events[-2]["delta"]["stop_reason"]) == (0, "end_turn")


def test_cc_hosted_tool_no_schema(case, server):
    assert [block["type"] for block in case.post(server).json()["content"]] == ["text"]
    assert "web_search" not in server.seen()["prompt"]


def test_cc_overflow_wording(case, server):
    reply = case.post(server)
    count = server.post("/v1/messages/count_tokens", **case.bodies[0]).json()["input_tokens"]
    assert (reply.status_code, reply.json()["type"], server.seen()["tokens"]) == (400, "error", 0)
    assert reply.json()["error"] == {
        "type": "invalid_request_error",
        "message": f"prompt is too long: {count} tokens > 8192 maximum",
    }


def test_codex_mixed_tools(case, server):
    def only_item(reply):
        server.say(reply)
        events, added = frames(case.post(server).text), set()
        for event in events:
            if event["type"] == "response.output_item.added":
                added.add(event["item"]["id"])
            assert not event["type"].endswith(".delta") or event["item_id"] in added
        done = [event["item"] for event in events if event["type"] == "response.output_item.done"]
        assert (events[-1]["type"], events[-1]["response"]["output"]) == (
            "response.completed",
            done,
        )
        (item,) = done
        return item

    assert only_item("Ready.")["type"] == "message"
    prompt = server.seen()["prompt"]
    for part in ("You edit code.", "Work only in the project", '"run"', "apply_patch", "find_note"):
        assert part in prompt
    assert "web_search" not in prompt
    patch = only_item(call_to("apply_patch", {"input": "*** Begin\n"}))
    assert (patch["type"], patch["input"]) == ("custom_tool_call", "*** Begin\n")
    note = only_item(call_to(re.search(r"[\w.]*find_note", prompt)[0], {"q": "x"}))
    assert (note["type"], note["name"]) == ("function_call", "find_note")
    assert note["namespace"] == "mcp__notes"


def test_codex_heartbeat_is_an_event(case, server):
    server.allow(2)
    connection = server.send(case.path, **case.bodies[0])
    server.await_gate()
    early = read_until(connection, b'data: {"type":"response.in_progress"', count=8)
    assert "event: response.created" in early
    server.allow(None)
    numbers = [event["sequence_number"] for event in frames(early + read_all(connection))]
    assert numbers == list(range(len(numbers)))


def test_overflow_is_not_silent(case, server):
    reply = case.post(server)
    assert reply.status_code == 400
    assert re.search(r"\d{5} tokens.* 8192", reply.json()["error"])
    chat = server.post(messages=case.bodies[0]["messages"])
    assert (chat.status_code, chat.json()["error"]["code"]) == (400, "context_length_exceeded")


@pytest.mark.full
def test_seed_cold_equals_warm(case, real):
    real.bytes_beside_cache("m")
    replies = [case.post(real, number).json() for number in (0, 1)]
    with ThreadPoolExecutor(1) as beside:
        beside.submit(real.post, max_tokens=48, ignore_eos=True)
        replies.append(case.post(real, 2).json())
    assert replies[0]["choices"] == replies[1]["choices"] == replies[2]["choices"]
    assert replies[0]["choices"][0]["logprobs"]["content"]
    all_but_one = replies[0]["usage"]["prompt_tokens"] - 1
    assert list(map(cached, replies)) == [0, all_but_one, all_but_one]


@pytest.mark.parametrize("stream", [True, False])
def test_cancel_during_prefill(case, server, stream):
    server.allow(10)
    connection = server.send(CHAT, **case.bodies[0] | {"stream": stream})
    server.await_gate()
    connection.close()
    until(lambda: server.seen()["commands"])
    server.allow(None)
    assert case.post(server, 1).status_code == 200
    batches = server.seen()["batches"]
    assert len(batches) == 11 + 2
    assert cached(case.post(server, stream=False).json()) == sum(map(sum, batches[:11]))


@pytest.mark.full
def test_cache_survives_restart(case, tmp_path):
    folder = tmp_path / "model"
    options = {"model": folder, "memory": "32MB", "disk_cache": True}

    def run(number):
        with Controlled({"m": options}, {"FURCA_HOME": str(tmp_path / "home")}) as server:
            reply = case.post(server, number).json()
            assert server.stop() == 0
        return reply

    longer = {"max_position_embeddings": 2048, "rope_scaling": None}
    tiny.write_model(folder, **longer)
    run(0)
    warm = run(1)
    assert cached(warm) >= len(case.bodies[0]["messages"][0]["content"])
    tiny.write_model(folder, salt=1, **longer)
    assert cached(run(1)) == 0
    tiny.write_model(folder, **longer)
    shutil.rmtree(tmp_path / "home")
    cold = run(1)
    assert (cached(cold), cold["choices"]) == (0, warm["choices"])


def test_broken_arguments_in_history(case, server):
    assert case.post(server).status_code == 200
    assert re.search(r'{\\?"bay\\?":', server.seen()["prompt"].partition("Count bay 3.")[2])


@pytest.mark.full
def test_tool_choice_is_enforced(case, real):
    forced, forbidden = (case.post(real, n).json()["choices"][0]["message"] for n in (0, 1))
    (call,) = forced["tool_calls"]
    assert call["function"]["name"] == "count_crates"
    assert isinstance(json.loads(call["function"]["arguments"]).get("bay", 0), int)
    assert not forbidden.get("tool_calls")
    assert "tool_call" not in forbidden["content"]


@pytest.mark.full
def test_json_schema_lands_in_content(case, real, server):
    content = case.post(real).json()["choices"][0]["message"]["content"]
    assert json.loads(content) in ({"cold": True}, {"cold": False})
    server.say('<think>It is ice.</think>{"cold": true}')
    message = case.post(server, reasoning_effort="low").json()["choices"][0]["message"]
    assert message["reasoning_content"] == "It is ice."
    assert json.loads(message["content"]) == {"cold": True}
