"""What users may rely on. `python -m tests.public` adds what is new to public.txt.

A line is a name, a command or a route, and after a colon its parameters: those that can be given
by position, a star, and the others.
"""

import dataclasses
import importlib
import inspect
import typing
from contextlib import closing
from pathlib import Path

import typer.main

from furca.cli.app import commands
from furca.server import Settings
from furca.server.app import App
from furca.server.models import Models, Offer
from furca.wire.protocol import ModelCard

LIST = Path(__file__).with_suffix(".txt")
_MODULES = ("agents", "capture", "drivers", "jobs", "server", "steer", "testing", "turns.dialects")
# Furca's own modules need these, and users do not.
_UNPROMISED = {"Sampling.shown", "Schedule.prompt_positions", "JobError.of", "Spec.permit_remote"}
_UNPROMISED |= {"Spec.digests", "Spec.loading", "LocalDriver.facts"}
_UNPROMISED |= {"ChatResponse.drafted_tokens", "ChatResponse.accepted_tokens"}
_UNPROMISED |= {"ChatRequest.session"}
_UNPROMISED_PARAMETERS = {"Job.run": {"open_crew"}, "ChatRequest.__init__": {"session"}}


def current():
    return dict(sorted([*_names(), *_commands("furca", _root()), *_routes()]))


def listed():
    lines = (line.partition(": ") for line in LIST.read_text().splitlines())
    return {name: parameters.split() for name, _, parameters in lines}


def lost(before, now):
    """What a caller of `before` could use, and can no longer."""
    for name, parameters in before.items():
        if name not in now:
            yield name
            continue
        by_position = parameters[: parameters.index("*")] if "*" in parameters else parameters
        if now[name][: len(by_position)] != by_position:
            yield f"{name}: the order of {' '.join(by_position)}"
        yield from (f"{name}: {each}" for each in parameters if each not in (*now[name], "*"))


def _names():
    for module in map(importlib.import_module, ["furca", *(f"furca.{m}" for m in _MODULES)]):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            yield path, _parameters(value)
            if inspect.isclass(value):
                yield from _members(path, value)


def _members(path, kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("furca.")]
    for name in {name for base in own for name in vars(base)} - set(_parameters(kind)):
        is_private = name.startswith("_") and name not in ("__enter__", "__iter__")
        if not (is_private or f"{kind.__name__}.{name}" in _UNPROMISED):
            yield f"{path}.{name}", _parameters(getattr(kind, name))


def _parameters(value):
    if inspect.isclass(value):
        # The constructors of the others take parts that only Furca has.
        made_by_users = dataclasses.is_dataclass(value) or value.__name__.endswith(
            ("Agent", "Driver", "Error", "MCP")
        )
        value = value.__init__ if made_by_users else None
    if not (inspect.isfunction(value) or inspect.ismethod(value)):
        return []
    by_position, by_name = [], []
    for each in inspect.signature(value).parameters.values():
        if each.name in _UNPROMISED_PARAMETERS.get(value.__qualname__, ()):
            continue
        if typing.get_origin(each.annotation) is typing.Unpack:
            by_name += typing.get_args(each.annotation)[0].__annotations__
        elif each.kind is each.KEYWORD_ONLY:
            by_name.append(each.name)
        elif each.name != "self" and each.kind is not each.VAR_KEYWORD:
            by_position.append(each.name)
    return _joined(by_position, by_name)


def _root():
    return typer.main.get_command(commands())


def _commands(path, command):
    spellings = [each for option in command.params for each in option.opts + option.secondary_opts]
    flags = [each for each in spellings if each.startswith("-")]
    yield path, _joined([each for each in spellings if each not in flags], flags)
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(f"{path} {name}", inner)


def _routes():
    offers = [Offer(ModelCard(name="m", created=0), lambda: None, ())]
    with closing(Models(offers, Settings())) as models, closing(App(models, Settings())) as app:
        for route in app.routes:
            yield from ((f"{method} {route.path}", []) for method in route.methods - {"HEAD"})


def _joined(by_position, by_name):
    return [*by_position, "*", *sorted(by_name)] if by_name else by_position


if __name__ == "__main__":
    now = current()
    if gone := list(lost(listed(), now)):
        raise SystemExit(f"These would vanish: {'; '.join(gone)}")
    lines = (f"{name}: {' '.join(each)}" if each else name for name, each in now.items())
    LIST.write_text("\n".join(lines) + "\n")
