import threading
from types import SimpleNamespace

import pytest

import furca
from furca.core.chat import ChatResponse
from furca.core.errors import ContextOverflowError, ProviderError
from furca.drivers.local import LocalDriver
from furca.drivers.scripted import ScriptedDriver
from tests.jobs.blocks.support import failure, run, saying

STREAM = {"command": "infer", "prompt": "Count.", "stream": True}
WORDS = "one two three four five"


def recording(driver):
    """A driver that keeps each response, as a job does to count its usage."""
    responses = []

    def prepare(request):
        call = driver.prepare(request)
        run = lambda sink: responses.append(call.run(sink)) or responses[-1]  # noqa: E731
        return SimpleNamespace(run=run, cancel=call.cancel)

    return SimpleNamespace(prepare=prepare, responses=responses)


def test_a_stop_verdict_ends_a_real_generation_at_that_token(smol_135m, tmp_path):
    source = """
seen = []
def watch(text):
    seen.append(text)
    return Stop if len(seen) == 5 else None
done([infer(input, on_token=watch, temperature=0, max_tokens=12), seen])
"""
    prompt = "Tell me a long story about the sea."
    with furca.load(smol_135m, threads=1, context=256) as model:
        plain = model.start(prompt, temperature=0, max_tokens=12).run()
        driver = recording(LocalDriver(model))
        reply, seen = run(tmp_path, source, input=prompt, driver=driver)
        assert seen == [model.decode([token]) for token in plain.tokens[:5]]
    assert len(plain.tokens) == 12
    assert reply == {
        "text": "".join(seen),
        "finish_reason": "stopped",
        "input_tokens": len(plain.prompt_tokens),
        "output_tokens": 5,
    }
    assert [response.output_tokens for response in driver.responses] == [5]


def test_a_module_sees_tokens_and_can_stop(tmp_path):
    verdicts = {"command": "continue"}, {"command": "progress"}, {"command": "stop"}
    event = run(tmp_path, saying(STREAM, *verdicts), driver=ScriptedDriver([WORDS]))
    assert (event["event"], event["text"], event["output_tokens"]) == ("reply", "one two", 2)


@pytest.mark.parametrize(
    ("source", "code"),
    [
        (saying(STREAM, then="(unreachable)"), "block_crashed"),
        (saying(STREAM, STREAM), "invalid_command"),
        ("infer('a', on_token=fail)", "block_failed"),
        ("infer('a', on_token=lambda text: 1 / 0)", "block_crashed"),
        ("infer('a', on_token=lambda text: True)", "block_crashed"),
    ],
    ids=range(5),
)
def test_a_block_that_ends_at_a_token_stops_the_model_and_is_counted(source, code, tmp_path):
    driver = recording(ScriptedDriver([WORDS]))
    assert failure(tmp_path, source, driver=driver).code == code
    assert [response.output_tokens for response in driver.responses] == [1]


def test_the_token_limit_covers_all_requests_and_cannot_be_caught(tmp_path):
    source = "while True:\n try: infer('a')\n except BaseException: pass"
    driver = recording(ScriptedDriver([WORDS] * 9))
    assert failure(tmp_path, source, driver=driver, limits={"tokens": 12}).code == "token_limit"
    assert [response.output_tokens for response in driver.responses] == [5, 5, 2]


def test_a_blocks_own_max_tokens_is_no_failure(tmp_path):
    source = "done(infer('a', max_tokens=2))"
    reply = run(tmp_path, source, driver=ScriptedDriver([WORDS]), limits={"tokens": 2})
    assert (reply["text"], reply["finish_reason"]) == ("one two", "length")


def test_settings_reach_the_driver_and_each_request_has_its_own_seed(tmp_path):
    source = """
messages = [{"role": "user", "content": "Hi"}]
infer(messages, system="Be brief.", choices=["a"], temperature=0, stop=["."])
done(infer("Again", schema={"type": "array"})["value"])
"""
    drivers = [ScriptedDriver(["a", "[1]"]) for _ in range(3)]
    for driver, seed in zip(drivers, (1, 1, 2), strict=True):
        assert run(tmp_path, source, driver=driver, seed=seed) == [1]
    first, second = drivers[0].requests
    assert [message.content for message in first.messages] == ["Be brief.", "Hi"]
    assert (first.constraint.value, first.stop, first.sampling["temperature"]) == (["a"], (".",), 0)
    assert second.constraint.kind == "schema"
    assert drivers[0].requests == drivers[1].requests
    assert len({each.sampling["seed"] for driver in drivers for each in driver.requests}) == 4


def test_a_failed_request_is_an_event(tmp_path):
    source = """
codes = []
for _ in range(4):
    try:
        infer("a", schema={}, max_tokens=2)
    except CommandError as error:
        codes.append(error_code(error))
done(codes)
"""
    turns = [ContextOverflowError(9, 8), ProviderError("network", "Down."), "[1, 2, 3]", "NaN"]
    codes = ["context_overflow", "model_error", "invalid_output", "invalid_output"]
    assert run(tmp_path, source, driver=ScriptedDriver(turns)) == codes


def test_cancel_reaches_a_request_that_has_no_token_yet(tmp_path):
    cancelled, told = threading.Event(), threading.Event()

    def wait(_sink):
        cancelled.set()
        assert told.wait(30)
        return ChatResponse()

    driver = SimpleNamespace(prepare=lambda _: SimpleNamespace(run=wait, cancel=told.set))
    assert failure(tmp_path, "infer('a')", driver=driver, cancelled=cancelled).code == "cancelled"
