"""A conversation with every kind of record. As a program: LOG KILL_AFTER_RECORDS."""

import itertools
import os
import signal
import sys
from pathlib import Path

from furca.agents import Agent
from furca.agents.log import Log
from furca.drivers import ScriptedDriver
from tests.agents.support import calling

PROMPTS = ["Note three things.", "Note é forever."]
EXTRA = "And one more."


def reply_to(request):
    """It depends on the request alone, as a seeded model's does."""
    last = request.messages[-1].content
    if last == PROMPTS[0]:
        return calling(("note", {"n": 1}), ("missing", {}), ("note", {"n": 2}), text="On it.")
    return "All noted." if last == "noted 7" else calling(("note", {"n": len(request.messages)}))


def tell(log):
    """Take the story from wherever the log has it to its end. Gives the agent and what ran."""
    ran = []

    def note(n: int):
        ran.append(n)
        return f"noted {n}"

    def interject(call):
        lines = log.read_text().splitlines(keepends=True)
        if not any(EXTRA in line and line.rstrip().endswith("}}") for line in lines):
            agent.send(EXTRA)

    driver = ScriptedDriver(itertools.repeat(reply_to))
    options = {"system": "Be brief.", "max_steps": 3, "before_tool": interject}
    with Agent(driver, [note], log=log, **options) as agent:
        if agent.unfinished:
            agent.resume()
        for prompt in PROMPTS[len(agent.turns) :]:
            agent.run(prompt)
    return agent, ran


if __name__ == "__main__":
    append, count = Log.append, itertools.count(1)

    def append_and_die(self, record):
        append(self, record)
        if next(count) == int(sys.argv[2]):
            os.kill(os.getpid(), signal.SIGKILL)

    Log.append = append_and_die
    tell(Path(sys.argv[1]))
