"""Call ids that are reproducible, and unique within a conversation."""

import hashlib
import itertools
import string
from collections.abc import Set

from furca.turns.dialects.dialect import IdStyle

_ALPHABET = string.ascii_letters + string.digits


def new_call_id(style: IdStyle, name: str, seed: str, taken: Set[str]) -> str:
    candidates = (_call_id(style, name, seed, count) for count in itertools.count(len(taken)))
    return next(candidate for candidate in candidates if candidate not in taken)


def _call_id(style: IdStyle, name: str, seed: str, count: int) -> str:
    if style == "name_and_count":
        return f"functions.{name}:{count}"
    digest = hashlib.sha256(f"{count}:{seed}".encode(errors="surrogatepass")).digest()
    letters = "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in digest)
    return letters[:9] if style == "nine_characters" else f"call_{letters[:24]}"
