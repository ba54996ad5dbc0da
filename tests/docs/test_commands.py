"""The manual's command lines: those for `furca` parse, and those for `curl` are answered."""

import functools
import re
import shlex
import shutil

import pytest
import typer.main

from furca.cli import app
from tests.conftest import hub_model
from tests.docs.pages import PAGES, REPOSITORY
from tests.server.servers import command_line

_SMOL = r"HuggingFaceTB/SmolLM2-[\w.]+-Instruct"
_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_SPAN = re.compile("furca [a-z-]")


def command_lines(page):
    for block in page.blocks("sh"):
        for arguments in re.findall(r"(?m)(?:^| )furca (.*)", block.replace("\\\n", " ")):
            words = shlex.split(arguments, comments=True)
            ends = [at for at, word in enumerate(words) if word in ("|", "&", "&&", "<", ">")]
            yield words[: min(ends, default=None)]


def curl_requests(page):
    """The path and the body of each."""
    pattern = r"(?m)^curl (?:-N )?http://127.0.0.1:8080(\S+)(?: -d '([^']*)')?"
    return re.findall(pattern, "".join(page.blocks("sh")))


def disarmed(group):
    """The same commands, which do nothing once their arguments are parsed."""
    for command in group.registered_commands:
        command.callback = functools.wraps(command.callback)(lambda **_: None)
    for inner in group.registered_groups:
        disarmed(inner.typer_instance)
    return group


@pytest.fixture
def parses(monkeypatch):
    commands = disarmed(app.commands())
    monkeypatch.setattr(app, "commands", lambda: commands)
    return lambda words: app.exit_status(words) == 0


def test_every_command_line_parses(parses):
    lines = [words for page in PAGES.values() for words in command_lines(page)]
    assert ["run", "Why is the sky blue?"] in lines
    assert [words for words in lines if not parses(words)] == []
    assert not parses(["run", "--no-such-flag"])


def test_every_command_and_flag_named_in_a_sentence_exists():
    root = typer.main.get_command(app.commands())

    def exists(span):
        commands, words = [root], span.split()[1:]
        while words and hasattr(commands[0], "commands") and not words[0].startswith("-"):
            commands = [commands[0].commands.get(name) for name in words.pop(0).split("|")]
        if None in commands:
            return False
        known = {flag for each in commands[0].params for flag in each.opts + each.secondary_opts}
        return set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", span)) <= known | {"--help"}

    spans = [span for page in PAGES.values() for span in page.spans() if _SPAN.match(span)]
    assert "furca cache clear" in spans
    assert [span for span in spans if not exists(span)] == []
    assert not exists("furca cache clear --all")


@pytest.mark.full
@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if curl_requests(page)])
def test_every_curl_request_succeeds(name, smol_135m, tmp_path):
    """On the server that the page starts, with the smallest SmolLM2 in place of any other."""
    shutil.copytree(REPOSITORY / "examples", tmp_path / "examples")
    for spec in tmp_path.glob("examples/*/*.toml"):
        spec.write_text(re.sub(_SMOL, str(smol_135m), spec.read_text()))
    flags = next((w[1:] for w in command_lines(PAGES[name]) if w[0] == "serve"), ["-m", smol_135m])
    flags = [re.sub(_SMOL, str(smol_135m), str(each)) for each in flags]
    flags = [tmp_path / each if each.startswith("examples/") else each for each in flags]
    if _ENCODER in flags:
        flags[flags.index(_ENCODER)] = folder = hub_model(_ENCODER)
        flags += ["--alias", f"{_ENCODER.partition('/')[2]}={folder}"]
    with command_line(*flags, "--context", 256, "--no-disk-cache") as server:
        made = "ID"
        for path, body in curl_requests(PAGES[name]):
            reply = server.http.request(
                "POST" if body else "GET", path.replace("ID", made), content=body
            )
            assert reply.is_success, reply.text
            assert "event: error" not in reply.text
            if made == "ID":
                made = reply.json().get("id", "")
