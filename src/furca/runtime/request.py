"""What a generation was asked, in text terms: its conversation and the rules for its reply."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from furca.core.conversation import message_to_dict, parse_messages
from furca.core.messages import Message


@dataclass(frozen=True, kw_only=True)
class Request:
    """With the prompt's tokens, this is enough to build the generation's guide again."""

    messages: tuple[Message, ...] = ()
    """Empty if the prompt was raw text or token ids."""
    stop: tuple[str, ...] = ()
    ignore_eos: bool = False

    def to_dict(self) -> dict[str, Any]:
        return {
            "messages": [message_to_dict(message) for message in self.messages],
            "stop": list(self.stop),
            "ignore_eos": self.ignore_eos,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Request":
        return cls(
            messages=parse_messages(stored["messages"]) if stored["messages"] else (),
            stop=tuple(stored["stop"]),
            ignore_eos=bool(stored["ignore_eos"]),
        )
