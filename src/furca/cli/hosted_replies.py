"""Asks a hosted model for one reply, and shows it."""

from collections.abc import Sequence

from furca.cli.console import answer, note
from furca.cli.options import RunOptions
from furca.core.chat import ChatRequest, ChoiceDelta, Delta
from furca.core.events import Reasoning, Text
from furca.core.messages import Message
from furca.drivers import ChatDriver
from furca.runtime.request import Request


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
