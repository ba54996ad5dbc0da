"""Every `furca` command line in the manual is one that the command takes."""

import functools
import re
import shlex

import pytest
import typer.main

from furca.cli import app
from tests.docs.pages import PAGES

_SPAN = re.compile("furca [a-z-]")


def command_lines(page):
    for block in page.blocks("sh"):
        for arguments in re.findall(r"(?m)(?:^| )furca (.*)", block.replace("\\\n", " ")):
            words = shlex.split(arguments, comments=True)
            ends = [at for at, word in enumerate(words) if word in ("|", "&", "&&", "<", ">")]
            yield words[: min(ends, default=None)]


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
