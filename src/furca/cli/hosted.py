"""`furca run` on a hosted model."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from furca.cli.console import answer, answer_json, note
from furca.cli.options import LoadOptions, RunOptions
from furca.core.chat import ChatRequest, Choice, ChoiceDelta, Delta
from furca.core.errors import UnsupportedError
from furca.core.events import Reasoning, Text
from furca.core.messages import Message
from furca.drivers import ChatDriver, ModelSpec, open_driver
from furca.runtime.request import Request

_KNOWN_USAGE = ("model", "input_tokens", "cached_tokens", "output_tokens")


def refuse_local_options(loading: LoadOptions, **paths: Path | None) -> None:
    unset = vars(LoadOptions(loading.model))
    given = [name for name, value in (vars(loading) | paths).items() if value != unset.get(name)]
    if flags := " or ".join(f"--{name.replace('_', '-')}" for name in given):
        raise UnsupportedError(
            f"{loading.spec} is a hosted model, so it takes no {flags}. "
            "Drop that, or use a local model."
        )


def run(spec: ModelSpec, options: RunOptions, text: str, *, chats: bool, as_json: bool) -> None:
    with open_driver(spec) as driver:
        request = request_for(options, [*options.opening, Message("user", text)])
        if chats:
            from furca.cli.hosted_chat import HostedChat

            driver.prepare(request)  # An option that cannot work is refused before any typing.
            HostedChat(driver, options).run(str(spec))
        elif as_json:
            _print_whole(driver.complete(request).choices[0])
        else:
            Printer().stream(driver, request)


def request_for(options: RunOptions, messages: Sequence[Message]) -> ChatRequest:
    rules = Request.checked(tuple(messages), options.rules)
    return ChatRequest(
        messages=rules.messages,
        max_tokens=options.max_tokens,
        sampling=options.sampling,
        stop=rules.stop,
        constraint=rules.constraint,
        effort=rules.reasoning,
    )


class Printer:
    """Shows one reply as it arrives. `text` is what it has shown, also after a Ctrl-C."""

    def __init__(self) -> None:
        self.text = ""
        self._reasoned = False

    def stream(self, driver: ChatDriver, request: ChatRequest) -> Message:
        try:
            [choice] = driver.complete_streaming(request, self._show).choices
        finally:
            if self.text and not self.text.endswith("\n"):
                answer("\n")
        if choice.ending.reason == "length":
            tokens = choice.ending.usage.output_tokens
            note(f"The reply was cut off after {tokens:,} tokens, at its limit.")
        return choice.message

    def _show(self, delta: Delta) -> None:
        match delta:
            case ChoiceDelta(event=Reasoning(text)) if text:
                self._reasoned = True
                note(text, end="")
            case ChoiceDelta(event=Text(text)):
                if self._reasoned and not self.text:
                    note("\n")
                self.text += text
                answer(text)


def _print_whole(choice: Choice) -> None:
    usage = dataclasses.asdict(choice.ending.usage)
    answer_json(
        {
            "text": choice.text,
            "reasoning": choice.reasoning,
            "finish_reason": choice.ending.reason,
            "tokens": None,
            "logprobs": None,
            "usage": {key: value if key in _KNOWN_USAGE else None for key, value in usage.items()},
        }
    )
