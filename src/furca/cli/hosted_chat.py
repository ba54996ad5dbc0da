"""The interactive chat with a hosted model, whose only state is its messages."""

import dataclasses
import secrets

from furca.cli.chat import Commands
from furca.cli.console import note
from furca.cli.hosted_replies import Printer, request_for
from furca.cli.options import RunOptions
from furca.core.errors import InvalidInputError, UnsupportedError
from furca.core.messages import Image, Message
from furca.drivers import ChatDriver


class HostedChat(Commands):
    """An exchange that fails leaves the conversation as it was."""

    def __init__(self, driver: ChatDriver, options: RunOptions, images: tuple[Image, ...]) -> None:
        super().__init__(images, options.image_detail)
        self._driver = driver
        self._options = options
        self._turns: list[Message] = []  # questions and answers, alternating

    def run(self, name: str) -> None:
        note(f"Chatting with {name}. /help lists the commands.")
        self._converse()

    def _ask(self, question: Message) -> None:
        self._answer([*self._turns, question], self._options)

    def _retry(self) -> None:
        if not self._turns:
            raise InvalidInputError("There is no reply to retry. Send a message first.")
        options = self._options
        if options.sampling.get("seed") is not None:
            sampling = options.sampling | {"seed": secrets.randbits(31)}
            options = dataclasses.replace(options, sampling=sampling)
        self._answer(self._turns[:-1], options)

    def _undo(self) -> None:
        if not self._turns:
            raise InvalidInputError("There is nothing to undo.")
        del self._turns[-2:]

    def _clear(self) -> None:
        self._turns.clear()

    def _save_as(self, name: str) -> None:
        raise UnsupportedError("/save needs a local model: a hosted one's state cannot be saved.")

    def _answer(self, asked: list[Message], options: RunOptions) -> None:
        printer = Printer()
        try:
            reply = printer.stream(self._driver, request_for(options, [*options.opening, *asked]))
        except KeyboardInterrupt:
            note("Stopped.")
            reply = Message("assistant", printer.text)
        self._turns = [*asked, reply]
