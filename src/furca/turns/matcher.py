"""Runs an llguidance grammar over a model's tokens."""

import json
import threading
from collections import OrderedDict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from furca.core.errors import InvalidInputError
from furca.turns.tokenizer import Tokenizer

if TYPE_CHECKING:
    import llguidance

_COMPILED_GRAMMARS = 16
_MOST_FORCED_BYTES = 64


class Matcher:
    """A position in a grammar."""

    def __init__(self, inner: "llguidance.LLMatcher", vocabulary: "Vocabulary") -> None:
        self._inner = inner
        self._vocabulary = vocabulary
        self._size = vocabulary.size
        self._known_mask: NDArray[np.bool_] | None = None

    @property
    def is_complete(self) -> bool:
        """Whether nothing at all can follow."""
        return self._inner.is_stopped()

    def allowed_tokens(self, stop_ids: Collection[int]) -> NDArray[np.bool_]:
        allowed = self._mask().copy()
        self._check()
        allowed[[token for token in stop_ids if token < self._size]] = self._inner.is_accepting()
        return allowed

    def forced_text(self) -> str:
        """The start of what must come next, found a byte at a time.

        llguidance's own search has no bound, and can exhaust the lexer that all copies share.
        """
        values, tokens = self._vocabulary.single_bytes
        walker, forced = self, bytearray()
        while len(forced) < _MOST_FORCED_BYTES and not walker._inner.is_accepting():
            (choices,) = walker._mask()[tokens].nonzero()
            if len(choices) != 1:
                break
            forced.append(values[choices[0]])
            walker = self.copy() if walker is self else walker
            walker._advance([int(tokens[choices[0]])])
        return forced.decode(errors="ignore")

    def allows(self, tokens: list[int]) -> bool:
        return self._inner.validate_tokens(tokens) == len(tokens)

    def consume(self, tokens: list[int]) -> None:
        self._advance(tokens)
        self._check()

    def copy(self) -> "Matcher":
        return Matcher(self._inner.deep_copy(), self._vocabulary)

    def _advance(self, tokens: list[int]) -> None:
        self._known_mask = None
        self._inner.consume_tokens(tokens)

    def _mask(self) -> NDArray[np.bool_]:
        if self._known_mask is None:
            bits = np.frombuffer(self._inner.compute_bitmask(), np.uint8)
            self._known_mask = np.unpackbits(bits, count=self._size, bitorder="little").view(bool)
        return self._known_mask

    def _check(self) -> None:
        if self._inner.is_error():
            raise InvalidInputError(f"The grammar cannot go on: {brief(self._inner.get_error())}")


class Vocabulary:
    """A model's tokens as grammars see them. Thread-safe, and costs nothing until it is used."""

    def __init__(self, tokenizer: Tokenizer, size: int) -> None:
        self.tokenizer = tokenizer
        self.size = size
        self._compiled: OrderedDict[str, Matcher] = OrderedDict()
        self._lock = threading.Lock()

    @cached_property
    def markup_ids(self) -> Mapping[str, int]:
        """Tokens that a grammar allows only by name, never as part of some text."""
        ids = {text: self.tokenizer.token_id(text) for text in self.tokenizer.markup_spellings}
        return {text: id_ for text, id_ in ids.items() if id_ is not None and id_ < self.size}

    @cached_property
    def single_bytes(self) -> tuple[bytes, NDArray[np.intp]]:
        """The bytes that a token of their own spells, and those tokens."""
        single = {piece[0]: i for i, piece in enumerate(self._pieces) if len(piece) == 1}
        return bytes(single), np.array([*single.values()], np.intp)

    def matcher(self, grammars: Sequence[Mapping[str, Any]]) -> Matcher:
        """At the start of the first grammar, which may refer to the others by name."""
        import llguidance

        source = json.dumps({"grammars": grammars})
        with self._lock:
            if source not in self._compiled:
                inner = llguidance.LLMatcher(self._inner, source, log_level=0)
                if inner.is_error():
                    raise InvalidInputError(brief(inner.get_error()))
                self._compiled[source] = Matcher(inner, self)
                if len(self._compiled) > _COMPILED_GRAMMARS:
                    self._compiled.popitem(last=False)
            self._compiled.move_to_end(source)
            return self._compiled[source].copy()

    def spell(self, text: str) -> list[int]:
        """Tokens whose bytes are exactly the text, with its markup as markup tokens."""
        for markup in sorted(self.markup_ids, key=len, reverse=True):
            before, found, after = text.partition(markup)
            if found:
                rest = [self.markup_ids[markup]]
                while found:
                    middle, found, after = after.partition(markup)
                    rest += self.spell(middle) + [self.markup_ids[markup]] * bool(found)
                return self.spell(before) + rest
        return self._inner.greedy_tokenize(text) if text else []

    @cached_property
    def _pieces(self) -> list[bytes]:
        return list(map(self.tokenizer.token_bytes, range(self.size)))

    @cached_property
    def _inner(self) -> "llguidance.LLTokenizer":
        import llguidance

        # Its own end token lies past the model's, whose stop tokens differ between requests.
        pieces = [*self._pieces, b""]
        special = {*self.markup_ids.values(), *(i for i, piece in enumerate(pieces) if not piece)}
        values, tokens = self.single_bytes
        described = _Described(
            eos_token_id=self.size,
            bos_token_id=None,
            tokens=[piece or b"<unused %d>" % i for i, piece in enumerate(pieces)],
            special_token_ids=sorted(special),
            single_bytes=dict(zip(values, tokens.tolist(), strict=True)),
        )
        return llguidance.LLTokenizer(llguidance.TokenizerWrapper(described))


class _Described(SimpleNamespace):
    """llguidance wants a way to tokenise, but uses it only for forcing, which is turned off."""

    def __call__(self, data: bytes) -> list[int]:
        return [self.single_bytes[byte] for byte in data if byte in self.single_bytes]


def brief(error: str) -> str:
    """llguidance's errors go on to quote the grammar and its own state."""
    first, *rest = error.strip().split("\n")
    # The cause of a regex's error comes after the pattern.
    causes = [line.removeprefix("error:") for line in rest if line.startswith("error: ")]
    return first[:300] + ("".join(causes[-1:])[:300] if first.endswith(":") else "")
