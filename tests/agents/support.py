import sys
from pathlib import Path

from furca import Message, ToolCall

SERVER = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]
PATIENCE = 120
"""Seconds after which a wait is taken for a hang."""


def calling(*calls, text=""):
    """A reply that makes the calls, each a name and arguments."""
    made = (ToolCall(f"call_{index}", *call) for index, call in enumerate(calls))
    return Message("assistant", text, tool_calls=tuple(made))


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


ADD = ("add", {"a": 1, "b": 2})


def texts(turn):
    return [result.text for result in turn.tool_results]


def roles(messages):
    return " ".join(message.role for message in messages)


def assert_every_call_has_its_result(messages):
    owed = []
    for message in messages:
        if message.role == "tool":
            assert message.tool_call_id == owed.pop(0)
        else:
            assert not owed
            owed = [call.id for call in message.tool_calls]
    assert not owed
