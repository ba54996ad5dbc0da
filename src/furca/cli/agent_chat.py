"""The interactive form of `furca agent`."""

from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.output import create_output

from furca.agents import Agent
from furca.cli import agent_logs
from furca.cli.agent_terminal import Terminal, limit_reached
from furca.cli.chat import _typed_history
from furca.cli.console import complain, note
from furca.core.errors import EngineError, FurcaError, InvalidInputError

_HELP = """\
/tools    list the tools
/resume   finish a turn that an error cut off
/undo     go back one turn, in a new log (files stay as they are)
/clear    start again, in a new log
/exit     leave (or Ctrl-D)
Ctrl-C stops a turn. A line typed during a turn reaches the model at its next step.
Start a message with // to send one that starts with /."""


class AgentChat:
    def __init__(self, agent: Agent, log: Path, terminal: Terminal) -> None:
        self.log = log
        self._agent = agent
        self._terminal = terminal

    def run(self) -> None:
        note(f"An agent with {len(self._agent.tools)} tools. /help lists the commands.")
        if self._agent.turns:
            note(f"Its last reply: {self._agent.turns[-1].text}")
        session: PromptSession[str] = PromptSession(
            history=_typed_history(), output=create_output(always_prefer_tty=True)
        )
        first_lines = ["/resume"] * self._agent.unfinished
        while True:
            try:
                self._obey(first_lines.pop() if first_lines else session.prompt(">>> "))
            except KeyboardInterrupt:
                continue
            except EOFError:
                return
            except EngineError:
                raise
            except FurcaError as error:
                complain(error)
                if self._agent.unfinished:
                    note("/resume tries the turn again, and /undo takes it back.")

    def _obey(self, line: str) -> None:
        command = line.strip().partition(" ")[0]
        is_command = command.startswith("/") and command[1:].replace("?", "q").isalpha()
        match command if is_command else None:
            case None if command:
                self._take_turn(line[1:] if line.startswith("//") else line)
            case None:
                pass
            case "/tools":
                for tool in self._agent.tools:
                    note(f"{tool.name}: {''.join(tool.description.strip().splitlines()[:1])}")
            case "/resume" if self._agent.unfinished:
                self._take_turn(None)
            case "/resume":
                raise InvalidInputError("No turn is unfinished. Send a message.")
            case "/undo":
                self._undo()
            case "/clear":
                self._fork(0)
            case "/exit" | "/quit" | "/bye":
                raise EOFError
            case "/help" | "/?":
                note(_HELP)
            case _:
                raise InvalidInputError(f"There is no command {command}. /help lists them.")

    def _take_turn(self, prompt: str | None) -> None:
        try:
            if complaint := limit_reached(self._terminal.take_turn(self._agent, prompt)):
                note(complaint)
        except KeyboardInterrupt:
            note("Stopped.")

    def _undo(self) -> None:
        begun = len(self._agent.turns) + self._agent.unfinished
        if not begun:
            raise InvalidInputError("There is nothing to undo.")
        self._fork(begun - 1)

    def _fork(self, turns: int) -> None:
        log = agent_logs.new()
        self._agent = self._agent.fork(turns, log=log)
        note(f"Went back. The conversation as it was is in {self.log}.")
        self.log = log
