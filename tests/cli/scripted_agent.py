"""`furca`, with a model that obeys `TOOL {arguments}` and otherwise repeats what it last heard."""

import itertools
import json
import select
import sys
import threading

from furca import Message, ToolCall
from furca.agents import agent
from furca.cli.main import main
from furca.drivers import ScriptedDriver


def reply(request):
    last = request.messages[-1]
    name, brace, arguments = last.content.partition(" {")
    if last.role == "user" and brace:
        call = ToolCall("id", name, json.loads(brace + arguments))
        return Message("assistant", tool_calls=(call,))
    if last.content == "Hang.":
        print("Hanging.", flush=True)
        threading.Event().wait()
    if last.content == "Wait for typing.":
        print("Waiting.", flush=True)
        select.select([sys.stdin], [], [])
    return f"Heard {len(request.messages)}: {last.content}"


if __name__ == "__main__":
    agent.open_driver = lambda *_, **__: ScriptedDriver(itertools.repeat(reply))
    main()
