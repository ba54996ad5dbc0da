"""The interactive chat."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from furca.cli import replies
from furca.cli.console import complain, note
from furca.cli.images import typed_image
from furca.cli.options import RunOptions
from furca.cli.typed_lines import converse
from furca.core.errors import (
    ContextOverflowError,
    FurcaError,
    InvalidInputError,
)
from furca.core.messages import Detail, Image, Message
from furca.runtime.generation import Generation, Snapshot
from furca.runtime.model import Model

_HELP = """\
/image FILE  show an image with the next message
/undo        take back the last exchange
/retry       answer the last message again, with a new seed
/save FILE   save the chat; go on with `furca run --resume FILE`
/clear       start again
/exit        leave (or Ctrl-D)
Ctrl-C stops an answer. Start a message with // to send one that starts with /."""


class Commands(ABC):
    """Reads lines and obeys them, whatever the model."""

    def __init__(self, images: tuple[Image, ...], detail: Detail) -> None:
        self._detail = detail
        self._images = images  # those that wait for the next message

    def _converse(self) -> None:
        commands: dict[str, Callable[[str], None]] = {
            "/image": self._attach,
            "/undo": lambda _: self._take_back(),
            "/retry": lambda _: self._retry(),
            "/save": self._save_as,
            "/clear": lambda _: self._start_again(),
        }
        converse(self._send, commands, help_text=_HELP, on_error=_explain)

    def _attach(self, name: str) -> None:
        self._images += (typed_image(name, self._detail),)
        note("It goes with your next message.")

    def _take_back(self) -> None:
        self._undo()
        note("Took back the last exchange.")

    def _start_again(self) -> None:
        self._images = ()
        self._clear()

    def _send(self, text: str) -> None:
        """An image that is refused does not wait on, since every later message would fail too."""
        images, self._images = self._images, ()
        try:
            self._ask(Message("user", text, images=images))
        except FurcaError:
            if images:
                note("No image is attached any more.")
            raise

    @abstractmethod
    def _ask(self, question: Message) -> None: ...

    @abstractmethod
    def _retry(self) -> None: ...

    @abstractmethod
    def _undo(self) -> None: ...

    @abstractmethod
    def _clear(self) -> None: ...

    @abstractmethod
    def _save_as(self, name: str) -> None: ...


@dataclass(frozen=True)
class _Exchange:
    opening: Snapshot
    """The reply before its first token."""
    reply: Generation


class Chat(Commands):
    def __init__(
        self, model: Model, options: RunOptions, save: Path | None, images: tuple[Image, ...]
    ) -> None:
        super().__init__(images, options.image_detail)
        self._model = model
        self._options = options
        self._save = save
        self._before = options.opening  # the messages that precede the exchanges
        self._exchanges: list[_Exchange] = []

    def run(self, resumed: Generation | None) -> None:
        note(f"Chatting with {self._model.name}. /help lists the commands.")
        if resumed:
            self._take_up(resumed)
        self._converse()

    @property
    def _messages(self) -> list[Message]:
        return self._exchanges[-1].reply.messages if self._exchanges else self._before

    def _clear(self) -> None:
        self._before = [message for message in self._messages if message.role == "system"]
        self._exchanges.clear()
        self._keep()

    def _ask(self, question: Message) -> None:
        reply = self._options.start(self._model, [*self._messages, question])
        self._show(_Exchange(reply.snapshot(), reply))

    def _take_up(self, resumed: Generation) -> None:
        asked = resumed.messages[:-1]
        self._before = asked[:-1]
        note(f">>> {asked[-1].content}\n{resumed.text}", end="\n" if resumed.finish_reason else "")
        self._show(_Exchange(resumed.snapshot(at=0), resumed))

    def _retry(self) -> None:
        self._last_exchange("retry")
        opening = self._exchanges.pop().opening
        again = opening.fork(seed=secrets.randbits(31), max_tokens=self._options.max_tokens)
        self._show(_Exchange(opening, again))

    def _undo(self) -> None:
        asked = [at for at, message in enumerate(self._before) if message.role == "user"]
        if self._exchanges:
            self._exchanges.pop()
        elif asked:
            self._before = self._before[: asked[-1]]
        else:
            raise InvalidInputError("There is nothing to undo.")
        self._keep()

    def _save_as(self, name: str) -> None:
        if not (path := name or self._save):
            raise InvalidInputError("Name a file: /save FILE")
        replies.save(self._last_exchange("save").reply, Path(path), announce=True)

    def _last_exchange(self, action: str) -> _Exchange:
        if not self._exchanges:
            raise InvalidInputError(f"There is no reply to {action}. Send a message first.")
        return self._exchanges[-1]

    def _show(self, exchange: _Exchange) -> None:
        self._exchanges.append(exchange)
        try:
            replies.stream(exchange.reply)
        except KeyboardInterrupt:
            note("Stopped.")
        self._keep()

    def _keep(self) -> None:
        """Bring the file of --save up to date. A file cannot hold a chat with no reply."""
        if self._save and self._exchanges:
            replies.save(self._exchanges[-1].reply, self._save)
        elif self._save and self._save.exists():
            note(f"{self._save} stays as it was until the next reply.")


def _explain(error: FurcaError) -> None:
    complain(error)
    if isinstance(error, ContextOverflowError):
        note("Earlier turns count too; /undo and /clear make room.")
