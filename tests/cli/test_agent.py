import json
import shlex
import sys
from pathlib import Path

import pytest

from tests.agents.support import SERVER
from tests.cli import command, test_chat
from tests.cli.command import assert_refused, furca

SCRIPTED = (sys.executable, str(Path(__file__).with_name("scripted_agent.py")))
WRITE = 'write_file {"path": "a.txt", "text": "new\\rline"}'


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("FURCA_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def scripted(monkeypatch):
    monkeypatch.setattr(command, "FURCA", SCRIPTED)


class Terminal(test_chat.Terminal):
    def __init__(self):
        # The chat's terminal puts `run` after the program, and this shell drops it again.
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(test_chat, "FURCA", ("sh", "-c", 'exec "$@"'))
            super().__init__(*SCRIPTED, "agent")


def test_with_no_terminal_it_writes_only_when_told_and_a_cut_log_resumes(scripted):
    refused = furca("agent", WRITE)
    assert "denied" in refused.stdout and "--yes" in refused.stderr
    assert not Path("a.txt").exists()
    log = Path(shlex.split(refused.stderr.splitlines()[-1])[-1])
    log.write_bytes(log.read_bytes().partition(b'"result"')[0])
    resumed = furca("agent", "--resume", "last", "--yes", "Thanks.", piped=b"Piped.")
    assert resumed.stdout == "Heard 3: Wrote a.txt.\nHeard 5: Piped.\n\nThanks.\n"
    assert Path("a.txt").read_bytes() == b"new\rline"


@pytest.mark.full
def test_an_mcp_tool_runs_and_a_limit_is_an_error(scripted):
    server = shlex.join(SERVER)
    done = furca("agent", 'track_parcel {"number": 3}', "--mcp", server, "--max-steps", 1)
    assert "track_parcel: Parcel 3 is in Rotterdam." in done.stderr
    assert_refused(done, "--max-steps")


def test_a_log_names_its_own_model(tiny_folder):
    options = ("--no-files", "--max-tokens", 3)
    furca("agent", "Hi.", "-m", tiny_folder, "--log", "log", *options)
    furca("agent", "More.", "--resume", "log", *options)
    records = [json.loads(line) for line in Path("log").read_text().splitlines()]
    assert records[0]["model"] == str(tiny_folder)
    assert [record["type"] for record in records[1:]] == ["prompt", "step", "end"] * 2


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "no prompt"),
        (("--resume", "missing"), "no log"),
        (("Hi.", "--log", "."), "already exists"),
        (("Hi.", "-m", "openai:gpt", "--threads", 1), "for a local model"),
    ],
)
def test_a_mistake_is_refused(arguments, words):
    assert_refused(furca("agent", *arguments), words)


def test_the_chat_asks_before_writing_and_takes_interruptions():
    Path("a.txt").write_text("old")
    with Terminal() as terminal:
        for answer, content in (("", b"old"), ("y", b"new\rline")):
            terminal.press(WRITE + "\r")
            assert "  -old\r\n  +new␍line" in terminal.until("Write a.txt? [y/N] ")
            terminal.enter(answer)
            assert Path("a.txt").read_bytes() == content
        assert "outside the working" in terminal.enter(WRITE.replace("a.txt", "../a.txt"))
        terminal.enter("/clear")
        terminal.press("Wait for typing.\r")
        terminal.until("Waiting.")
        assert "Heard 3: Typed." in terminal.enter("Typed.")
        terminal.press("Hang.\r")
        terminal.until("Hanging.")
        terminal.press("\x03")
        assert "Stopped." in terminal.at_prompt()
        terminal.enter("/undo")
        assert "Heard 5: Back." in terminal.enter("Back.")
        assert terminal.leave() == 0
