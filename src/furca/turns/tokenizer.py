"""Text to tokens, and tokens to bytes."""

import json
import re
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property
from types import MappingProxyType
from typing import Any

from tokenizers import models, normalizers

from furca.core.errors import InvalidInputError, ModelFileError
from furca.core.plain import check_text
from furca.turns import tokenizer_files
from furca.turns.seals import SEAL, Sealer, escape, unseal
from furca.turns.tokenizer_files import SPACE_SIGN, bracketed_markup, steps

# Byte-level vocabularies spell a visible Latin-1 byte as itself, and the rest from U+0100 up.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF_SIGN = {chr(byte): byte for byte in _VISIBLE} | {
    chr(0x100 + rank): byte for rank, byte in enumerate(sorted({*range(256)} - {*_VISIBLE}))
}
_BYTE_PIECE = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_WHITE_SPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))

# Below this, tokenising is quicker than the walk over the vocabulary that a bound needs.
SHORT_TEXT_CHARACTERS = 100_000
# Tokenising takes some 150 times a text's size in memory, so long texts take turns.
_LONG_TEXT_TURN = threading.Lock()


class Tokenizer:
    """A model's vocabulary, from the text of its `tokenizer.json`.

    `config` is `tokenizer_config.json` merged with `special_tokens_map.json`. It may also hold the
    model's `model_type`, which transformers consults too.

    *Control* tokens are those flagged special. *Markup* is these and the other added tokens in
    brackets, such as `<tool_call>`, which a reply shows but a user's text must not produce.
    """

    def __init__(self, definition: str, config: Mapping[str, Any] = MappingProxyType({})) -> None:
        self.definition = definition
        try:
            self._inner, self.special_tokens = tokenizer_files.load(definition, config)
        except Exception as error:  # The library raises nothing more specific.
            raise ModelFileError(
                f"The model's tokenizer cannot be read: {error!s:.200}. Download the model again."
            ) from error
        added = self._inner.get_added_tokens_decoder()
        self._added: dict[int, str] = {token: entry.content for token, entry in added.items()}
        named = set(self.special_tokens.values())
        self.control_spellings: frozenset[str] = frozenset(
            entry.content for entry in added.values() if entry.special or entry.content in named
        )
        self.markup_spellings = self.control_spellings | bracketed_markup(self._added.values())
        self.size: int = max(self._inner.get_vocab_size(False), max(added, default=-1) + 1)

        decoding = steps(self._inner.decoder)
        self._byte_level = tokenizer_files.is_byte_level(self._inner)
        self._byte_fallback = any(step["type"] == "ByteFallback" for step in decoding)
        self.adds_leading_space = any(map(_drops_leading_space, decoding))
        """Whether the first token of a text begins with a space that the text does not have."""

        self._normalizing = steps(self._inner.normalizer)
        own = [self._inner.normalizer] if self._normalizing else []
        self._inner.normalizer = normalizers.Sequence([normalizers.Replace(SEAL, ""), *own])

    def token_id(self, text: str) -> int | None:
        """The token that the vocabulary spells exactly so."""
        token: int | None = self._inner.token_to_id(check_text(text, "A token's text"))
        return token

    def is_control(self, token: int) -> bool:
        return self._added.get(token) in self.control_spellings

    def encode(self, text: str, *, add_special: bool = False) -> list[int]:
        """Tokenise text in which markup counts. `add_special` adds the model's BOS, if any."""
        return list(self._encode(escape(check_text(text, "The text")), add_special).ids)

    def encode_plain(self, text: str) -> list[int]:
        """Tokenise text in which markup stays text."""
        return self.encode_sealed(self._sealer.seal(check_text(text, "The text")))

    def encode_sealed(self, text: str) -> list[int]:
        """Tokenise text in which markup counts unless a seal breaks it."""
        # SentencePiece adds its space only to text at the very start.
        text = text.removeprefix(SEAL)
        encoding = self._encode(text)
        if SEAL not in text:
            return list(encoding.ids)
        tokens: list[int] = []
        for token, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            # A vocabulary's merges may rebuild a markup token from its characters.
            spelling = self._added.get(token, "")
            if spelling in self.markup_spellings and _was_sealed(spelling, text[start:end]):
                tokens += self._spell_out(spelling)
            else:
                tokens.append(token)
        return tokens

    def begun(self, tokens: list[int]) -> list[int]:
        """A rendered template's tokens, with whatever the template leaves to the tokenizer."""
        return tokens

    def token_bytes(self, token: int) -> bytes:
        """What a token stands for. Empty for an id with no token: models pad their vocabulary."""
        if (added := self._added.get(token)) is not None:
            # Gemma 3's runs of spaces are added tokens, spelled as the other pieces are.
            is_literal = self._byte_level or added in self.markup_spellings
            return (added if is_literal else added.replace(SPACE_SIGN, " ")).encode()
        piece: str | None = self._inner.id_to_token(token) if 0 <= token < 2**32 else None
        if piece is None:
            return b""
        if self._byte_level:
            known = all(sign in _BYTE_OF_SIGN for sign in piece)
            return bytes(_BYTE_OF_SIGN[sign] for sign in piece) if known else piece.encode()
        if self._byte_fallback and (byte := _BYTE_PIECE.fullmatch(piece)):
            return bytes.fromhex(byte[1])
        return piece.replace(SPACE_SIGN, " ").encode()

    def decode(self, tokens: Iterable[int]) -> str:
        """The whole text of some tokens, with control tokens spelled out."""
        text = b"".join(map(self.token_bytes, tokens)).decode(errors="replace")
        return text.removeprefix(" ") if self.adds_leading_space else text

    def fewest_tokens(self, text: str) -> int:
        """A count that `text` has at least, found without tokenising it. 0 for a short text."""
        if len(text) < SHORT_TEXT_CHARACTERS or self._most_bytes_per_token is None:
            return 0
        kept = text.encode(errors="ignore").translate(None, self._bytes_that_may_vanish)
        return len(kept) // self._most_bytes_per_token

    def _encode(self, text: str, add_special: bool = False) -> Any:
        try:
            # Unlike `encode`, this lets other threads run meanwhile, the engine's among them.
            with nullcontext() if len(text) < SHORT_TEXT_CHARACTERS else _LONG_TEXT_TURN:
                return self._inner.encode_batch([text], add_special_tokens=add_special)[0]
        except Exception as error:  # As above; for instance a word with no token and no <unk>.
            raise InvalidInputError(f"The text cannot be tokenised: {error!s:.200}.") from error

    def _spell_out(self, spelling: str) -> list[int]:
        signs = {byte: sign for sign, byte in _BYTE_OF_SIGN.items()}
        pieces = [signs[byte] for byte in spelling.encode()] if self._byte_level else [*spelling]
        return [token.id for piece in pieces for token in self._inner.model.tokenize(piece)]

    @cached_property
    def _sealer(self) -> Sealer:
        return Sealer(self.markup_spellings, literals=())

    @cached_property
    def _most_bytes_per_token(self) -> int | None:
        """None where one token may stand for any amount of text, as `<unk>` does."""
        model = self._inner.model
        covers_all_text = isinstance(model, models.BPE) and (
            self._byte_level
            or (
                model.byte_fallback
                and all(self.token_id(f"<0x{byte:02X}>") is not None for byte in range(256))
            )
        )
        stages = self._normalizing + steps(self._inner.pre_tokenizer)
        if not covers_all_text or not all(map(_keeps_all_text, stages)):
            return None
        pieces = self._inner.get_vocab(with_added_tokens=False)
        longest = max(map(len, pieces if self._byte_level else map(str.encode, pieces)), default=1)
        longest = max([longest, *(len(text.encode()) for text in self._added.values())])
        # Composing characters shrinks UTF-8 by less than this.
        return longest * 4 if {"type": "NFC"} in stages else longest

    @cached_property
    def _bytes_that_may_vanish(self) -> bytes:
        added = self._inner.get_added_tokens_decoder().values()
        swallowed = _WHITE_SPACE if any(token.lstrip or token.rstrip for token in added) else ""
        signs = _BYTE_OF_SIGN if self._byte_level else {}
        unknown = bytes(byte for sign, byte in signs.items() if self.token_id(sign) is None)
        return swallowed.encode() + unknown


def byte_tokenizer(control_tokens: Sequence[str] = ()) -> Tokenizer:
    """A tokenizer that needs no files.

    Each byte is the token of its value. `<|im_start|>` is 256, `<|im_end|>` is 257 and ends a
    reply, and `control_tokens` follow.
    """
    spellings = dict.fromkeys(["<|im_start|>", "<|im_end|>", *control_tokens])
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    stage = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    definition = {
        "version": "1.0",
        "added_tokens": [
            {"id": token, "content": spelling, "special": True, **flags}
            for token, spelling in enumerate(spellings, 256)
        ],
        "pre_tokenizer": {**stage, "use_regex": False},
        "decoder": stage,
        "model": {"type": "BPE", "vocab": _BYTE_OF_SIGN, "merges": []},
    }
    return Tokenizer(json.dumps(definition), {"eos_token": "<|im_end|>"})


def _was_sealed(spelling: str, source: str) -> bool:
    return spelling not in source and spelling in unseal(source)


def _drops_leading_space(step: Mapping[str, Any]) -> bool:
    if step["type"] == "Metaspace":
        return bool(step["prepend_scheme"] != "never")
    return bool(step["type"] == "Strip" and step["content"] == " " and step["start"])


def _keeps_all_text(step: Mapping[str, Any]) -> bool:
    if step["type"] == "Replace":
        return bool(step["pattern"] == {"String": " "} and step["content"])
    harmless = ("NFC", "Prepend", "ByteLevel", "Metaspace", "Digits", "Split", "Punctuation")
    return step["type"] in harmless and step.get("behavior") != "Removed"
