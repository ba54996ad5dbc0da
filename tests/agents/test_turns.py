import asyncio
import signal
import sys
import threading

import pytest

import furca
from furca import Message, ToolCall
from furca.agents import Agent, DeniedError, Deny, Step, ToolError, ToolResult
from furca.drivers import ProviderError, ScriptedDriver
from tests.agents.support import (
    ADD,
    PATIENCE,
    add,
    assert_every_call_has_its_result,
    calling,
    roles,
    texts,
)


@pytest.fixture
def make():
    agents = []

    def make(turns, tools=(add,), **options):
        make.driver = ScriptedDriver(turns)
        agents.append(Agent(make.driver, tools, **options))
        return agents[-1]

    yield make
    for agent in agents:
        if not agent.unfinished:
            assert_every_call_has_its_result(agent.messages)
        agent.close()


async def hang():
    await asyncio.Event().wait()


def test_model_and_tools_alternate_until_there_is_no_call(make):
    agent = make([calling(ADD), calling(ADD), "It is 3.", "Bye."], system="Be brief.", seed=7)
    events = []
    turn = agent.run("Add.", on_event=events.append)
    assert (turn.text, turn.reason, texts(turn)) == ("It is 3.", "stop", ["3", "3"])
    assert "".join(event.text for event in events if isinstance(event, furca.Text)) == turn.text
    assert tuple(event for event in events if isinstance(event, Step)) == turn.steps
    assert tuple(event for event in events if isinstance(event, ToolResult)) == turn.tool_results
    agent.run("Thanks.")
    last = make.driver.requests[-1]
    assert roles(last.messages) == "system user assistant tool assistant tool assistant user"
    assert ([*last.messages], last.tools) == (agent.messages[:-1], agent.tools)
    assert last.sampling == {"seed": 7}


def test_calls_run_together_and_are_recorded_in_request_order(make):
    second_done, third_done = threading.Event(), threading.Event()

    def first():
        return second_done.wait(PATIENCE)

    async def second():
        saw_third = await asyncio.to_thread(third_done.wait, PATIENCE)
        second_done.set()
        return [saw_third]

    def third():
        third_done.set()
        return "third"

    reply = calling(("first", {}), ("second", {}), ("third", {}))
    turn = make([reply, "Done."], [first, second, third]).run("Go.")
    assert texts(turn) == ["true", "[true]", "third"]


def test_whatever_goes_wrong_with_a_call_is_a_result_that_the_model_sees(make):
    def fail(how: str):
        errors = {"key": KeyError("k"), "plain": ToolError("No."), "stop": StopIteration()}
        raise errors[how] if how in errors else sys.exit(3)

    made = calling(
        ("subtract", {}),
        ("add", {"a": 1, "b": "two"}),
        *[("fail", {"how": how}) for how in ("key", "plain", "stop", "exit")],
    ).tool_calls
    made += (ToolCall.broken("x", "add", '{"a": '), ToolCall("y", *ADD, error="It is marked."))
    turn = make([Message("assistant", tool_calls=made), "Sorry."], [add, fail]).run("Go.")
    expected = ["no tool named subtract", "field b", "KeyError: 'k'", "Error: No.", "StopIteration"]
    expected += ["SystemExit: 3", "not a JSON object", "It is marked."]
    for words, seen in zip(expected, make.driver.requests[1].messages[2:], strict=True):
        assert seen.content.startswith("Error: ") and words in seen.content
    assert all(result.is_error for result in turn.tool_results)
    assert turn.text == "Sorry."


@pytest.mark.parametrize(
    ("limit", "value", "replies", "steps"),
    [
        ("max_steps", 2, [calling(ADD)] * 4, 2),
        ("max_tokens", 3, [calling(ADD)] * 6, 3),
        ("max_tokens", 3, [calling(ADD), "One two three."] * 2, 2),
    ],
)
def test_a_limit_ends_the_turn_and_the_next_has_its_own(make, limit, value, replies, steps):
    agent = make(replies, **{limit: value})
    for turn in (agent.run("Go."), agent.run("Go on.")):
        assert (turn.reason, len(turn.steps)) == (limit, steps)
        assert set(texts(turn)) == {"3"}


def test_the_time_limit_ends_a_turn_whose_tools_never_return(make):
    never = threading.Event()

    def block():
        never.wait()

    agent = make([calling(("hang", {}), ("block", {}))], [hang, block], max_seconds=0.2)
    assert agent.run("Go.").reason == "max_seconds"
    never.set()


def test_a_cancel_keeps_finished_results_and_gives_the_rest_an_error(make):
    finished, cleaned_up = asyncio.Event(), threading.Event()

    async def quick():
        finished.set()
        return "done"

    async def slow():
        try:
            await finished.wait()
            for _ in range(10):  # The loop hands over the other's result.
                await asyncio.sleep(0)
            agent.cancel()
            await hang()
        finally:
            cleaned_up.set()

    agent = make([calling(("slow", {}), ("quick", {}))], [quick, slow])
    turn = agent.run("Go.")
    assert turn.reason == "cancelled"
    assert "may have taken effect" in texts(turn)[0]
    assert texts(turn)[1] == "done"
    assert cleaned_up.wait(PATIENCE)


def test_a_cancel_during_a_reply_keeps_its_text_and_runs_no_call(make):
    agent = make(["One two three.", calling(ADD, ADD)])
    turn = agent.run("Count.", on_event=lambda _: agent.cancel())
    assert (turn.reason, turn.text) == ("cancelled", "One")
    turn = agent.run("Add.", on_event=lambda e: isinstance(e, furca.CallEnd) and agent.cancel())
    assert turn.reason == "cancelled"
    assert texts(turn) == ["Error: The turn ended before this call was run."]


@pytest.mark.parametrize("at", [furca.Text, Step, ToolResult, "hook"])
def test_ctrl_c_cancels_the_turn_wherever_it_lands(make, at):
    landed = []

    def interrupt(event):
        if not landed and (type(event) is at or (at == "hook" and isinstance(event, ToolCall))):
            landed.append(event)
            signal.raise_signal(signal.SIGINT)

    reply = calling(ADD, ("hang", {}), text="Wait here.")
    agent = make([reply, "Fine."], [add, hang], before_tool=interrupt)
    with pytest.raises(KeyboardInterrupt):
        agent.run("Go.", on_event=interrupt)
    assert [turn.reason for turn in agent.turns] == ["cancelled"]
    assert agent.turns[0].text.startswith("Wait")
    assert agent.run("Again.").text == "Fine."


def test_a_message_sent_during_a_turn_enters_before_the_next_model_call(make):
    def sending(text, reply):
        return lambda _: agent.send(text) or reply

    replies = [sending("Also this.", calling(ADD)), sending("And this.", "Done."), "Really done."]
    agent = make(replies, before_prompt=str.upper)
    agent.send("Early.")
    assert agent.run("Go.").text == "Really done."
    assert [[m.content for m in request.messages] for request in make.driver.requests] == [
        ["EARLY.", "GO."],
        ["EARLY.", "GO.", "", "3", "ALSO THIS."],
        ["EARLY.", "GO.", "", "3", "ALSO THIS.", "Done.", "AND THIS."],
    ]


def test_hooks_allow_rewrite_and_deny(make):
    ran = []

    def echo(text: str):
        ran.append(text)
        return text

    async def before(call):
        verdicts = {"yes": True, "no": False, "why": Deny("Too rude."), "bad": {"text": 5}}
        return (verdicts | {"swap": {"text": "swapped"}}).get(call.arguments["text"])

    def after(result):
        return {"secret": Deny("Private."), "swapped": "SWAPPED"}.get(result.text)

    words = ["plain", "yes", "no", "why", "bad", "swap", "secret"]
    reply = calling(*[("echo", {"text": word}) for word in words])
    agent = make([reply, "Done."], [echo], before_tool=[before], after_tool=after)
    results = texts(agent.run("Go."))
    assert "in the field text" in results.pop(4)
    assert results == [
        "plain",
        "yes",
        "Error: The call was denied.",
        "Error: The call was denied: Too rude.",
        "SWAPPED",
        "Error: The call ran, but its result was denied: Private.",
    ]
    assert sorted(ran) == ["plain", "secret", "swapped", "yes"]
    assert agent.messages[1] == reply


@pytest.mark.parametrize("where", ["before_tool", "after_tool"])
@pytest.mark.parametrize("hook", [lambda _: 1 / 0, lambda _: 0])
def test_a_hook_that_fails_denies_and_warns(make, where, hook):
    with pytest.warns(furca.FurcaWarning, match="A hook failed"):
        turn = make([calling(ADD), "Done."], **{where: hook}).run("Go.")
    assert texts(turn)[0].endswith("because a hook failed.")


def test_a_denied_prompt_is_not_recorded(make):
    async def refuse(text):
        return Deny("Off topic.")

    agent = make([], before_prompt=refuse)
    for say in (agent.run, agent.send):
        with pytest.raises(DeniedError, match="Off topic"):
            say("Hello.")
    assert (agent.messages, agent.unfinished) == ([], False)


def test_a_failure_of_the_model_leaves_a_turn_that_resumes(make):
    agent = make([calling(ADD), ProviderError("overloaded", "Busy."), "It is 3."])
    with pytest.raises(ProviderError):
        agent.run("Go.")
    assert agent.unfinished
    assert agent.resume().text == "It is 3."
    assert make.driver.requests[1] == make.driver.requests[2]
    assert agent.resume() == agent.turns[0]


def test_it_runs_where_an_event_loop_already_does(make):
    async def on_callers_loop():
        return asyncio.get_running_loop() is on_callers_loop.loop

    async def notebook_cell():
        on_callers_loop.loop = asyncio.get_running_loop()
        agent = make([calling(("on_callers_loop", {})), "Done."] * 2, [on_callers_loop])
        return texts(agent.run("Go.")), texts(await agent.run_async("Go."))

    assert asyncio.run(notebook_cell()) == (["false"], ["true"])


def test_cancelling_the_task_cancels_the_turn(make):
    async def cell():
        async def cancel_task():
            task.cancel()
            await hang()

        agent = make([calling(("cancel_task", {}))], [cancel_task])
        task = asyncio.create_task(agent.run_async("Go."))
        with pytest.raises(asyncio.CancelledError):
            await task
        return agent.turns

    assert [turn.reason for turn in asyncio.run(cell())] == ["cancelled"]


def test_one_turn_runs_at_a_time_and_none_after_closing(make):
    def nested():
        agent.run("Again.")

    agent = make([calling(("nested", {})), "Done."], [nested])
    assert "already running" in texts(agent.run("Go."))[0]
    fork = agent.fork()
    agent.close()
    for closed in (agent, fork):
        with pytest.raises(furca.InvalidInputError, match="closed"):
            closed.run("Go.")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_steps": 0}, "max_steps"),
        ({"max_tokens": 1.5}, "max_tokens"),
        ({"max_seconds": "soon"}, "max_seconds"),
        ({"temprature": 0}, "temperature"),
        ({"reasoning": "hard"}, "effort"),
        ({"tools": add}, "a list"),
        ({"tools": [{"name": "add"}]}, r"tools\[0\]"),
        ({"tools": [add, add]}, "repeats the name"),
        ({"before_tool": "ask"}, "before_tool"),
        ({"options": "q4"}, "options must be"),
        ({"log": 5}, "log must be"),
        ({"log": "no/such/folder/log.jsonl"}, "no folder"),
    ],
)
def test_bad_settings_are_refused_before_the_model_is_opened(options, words):
    with pytest.raises(furca.FurcaError, match=words):
        Agent("no-such-driver:model", **options)


@pytest.mark.parametrize("prompt", [" ", None, {"role": "assistant", "content": "Hi."}])
def test_a_bad_prompt_is_refused(make, prompt):
    with pytest.raises(furca.InvalidInputError):
        make([]).run(prompt)


def test_a_local_models_second_step_reuses_the_first_and_the_model_stays_open():
    reply = '<tool_call>[{"name": "add", "arguments": {"a": 1, "b": 2}}]</tool_call>'
    with furca.testing.scripted([reply, "It is 3.", "Still here."]) as model:
        with Agent(model, [add]) as agent:
            turn = agent.run("Add 1 and 2.")
        first, second = turn.steps
        assert (turn.text, texts(turn)) == ("It is 3.", ["3"])
        assert second.cached_tokens >= first.input_tokens + len(reply)
        assert model.start("Hello?").run().text == "Still here."


def test_a_prompt_that_does_not_fit_leaves_the_conversation_usable():
    with furca.testing.scripted(["Hi."], context=200) as model, Agent(model) as agent:
        with pytest.raises(furca.ContextOverflowError):
            agent.run("word " * 200)
        assert agent.run("Hello.").text == "Hi."
        assert roles(agent.messages) == "user assistant"
