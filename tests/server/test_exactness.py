"""A seeded request has one answer, whatever else the server has done or is doing."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.server.servers import command_line, fill


def ask(server, number):
    messages = [
        {"role": "system", "content": f"Log {number % 4}.\n{fill(12)}"},
        {"role": "user", "content": f"Tell a story about {number} crates."},
    ]
    settings = {"seed": number, "temperature": 0.9, "logprobs": True, "top_logprobs": 2}
    settings["ignore_eos"] = True  # A reply that ends at once would show nothing.
    reply = server.post(messages=messages, max_tokens=16 + number, **settings).json()
    usage = reply["usage"]
    return reply["choices"], usage["prompt_tokens"] - usage["prompt_tokens_details"][
        "cached_tokens"
    ]


def ask_all(server, at_once):
    with ThreadPoolExecutor(at_once) as threads:
        choices, computed = zip(*threads.map(partial(ask, server), range(16)), strict=True)
    return choices, set(computed)


@pytest.mark.parametrize(
    "model", ["tiny_folder", pytest.param("smol_135m", marks=pytest.mark.full)]
)
def test_16_requests_are_identical_cold_cached_together_and_after_a_restart(
    model, request, tmp_path
):
    arguments = ("-m", request.getfixturevalue(model), "--memory", "200MB", "--context", 1024)
    start = partial(command_line, *arguments, environment={"FURCA_HOME": str(tmp_path)})
    with start() as server:
        cold, computed = ask_all(server, 1)
        assert min(computed) > 1
        assert len({str(choices) for choices in cold}) == 16
        assert ask_all(server, 1) == (cold, {1})
        assert ask_all(server, 16) == (cold, {1})
        assert server.stop() == 0
    with start() as server:
        assert ask_all(server, 16) == (cold, {1})
    with start("--no-disk-cache") as server:
        together, computed = ask_all(server, 16)
        assert (together, min(computed) > 1) == (cold, True)
