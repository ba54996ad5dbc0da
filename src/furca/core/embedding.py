"""A request for embeddings, and its answer."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from furca.core.errors import ContextOverflowError

MAX_TEXTS = 2048
"""In one request to the server, or one command of a block."""


@dataclass(frozen=True)
class EmbedRequest:
    texts: tuple[str, ...]
    truncate: bool = False
    prompt_name: str | None = None


@dataclass(frozen=True)
class Embedded:
    vectors: NDArray[np.float32]
    """A row for each text."""
    input_tokens: int


class TextTooLongError(ContextOverflowError):
    """`index` says which of the texts it is."""

    def __init__(self, tokens: int, context: int, index: int = 0, at_least: bool = False) -> None:
        super().__init__(tokens, context, at_least=at_least)
        self.index = index

    def __str__(self) -> str:
        return (
            f"The text at index {self.index:,} has {'at least ' * self.at_least}{self.tokens:,} "
            f"tokens, but the model embeds at most {self.context:,}. Split it, or set truncate to "
            "embed only its start."
        )
