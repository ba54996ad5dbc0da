import subprocess
import sys
from pathlib import Path

import pytest

import furca
from furca.agents import MCP, Agent
from tests.agents.support import SERVER, texts

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def model(smol_1_7b):
    with furca.load(smol_1_7b) as model:
        yield model


def room_of(guest: str) -> int:
    """Look up the hotel room number of a guest."""
    return 583 if "Okafor" in guest else 0


@pytest.mark.parametrize(
    ("tool", "prompt", "result", "fact"),
    [
        (room_of, "Which room is Mrs Okafor in?", "583", "583"),
        (
            MCP([*SERVER, "--one-tool"]),
            "Where is parcel 4471?",
            "Parcel 4471 is in Rotterdam.",
            "Rotterdam",
        ),
    ],
    ids=["function", "mcp"],
)
def test_the_default_model_completes_a_task_and_reuses_its_prompt(
    model, tool, prompt, result, fact
):
    with Agent(model, [tool], temperature=0, max_tokens=150) as agent:
        turn = agent.run(prompt)
    assert (turn.reason, texts(turn)) == ("stop", [result])
    assert fact in turn.text and len(turn.text.split()) > 2
    assert "<tool" not in turn.text and "function returned" not in turn.text
    first, second = turn.steps
    assert second.cached_tokens >= first.input_tokens


def test_the_example_answers_from_both_of_its_tools(smol_1_7b):
    example = Path(__file__).parents[2] / "examples" / "agent.py"
    done = subprocess.run([sys.executable, example, smol_1_7b], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    counted, stock, looked_up, hours = done.stdout.splitlines()
    assert ("count_stock" in counted, "37" in stock) == (True, True)
    assert ("opening_hours" in looked_up, "9:00" in hours) == (True, True)
