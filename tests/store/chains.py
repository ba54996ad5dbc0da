"""Stand-in model state for the disk cache's tests, and for the processes that they start."""

import hashlib
import random

import xxhash

KEY = "weights"
TOKEN_BYTES = 256


def state_of(tokens, start, stop):
    """Like a model's, the state of each position depends on every token up to it."""
    so_far, parts = xxhash.xxh3_128(), []
    for position, token in enumerate(tokens[:stop]):
        so_far.update(b"%d," % token)
        if position >= start:
            parts.append(hashlib.shake_128(so_far.digest()).digest(TOKEN_BYTES))
    return b"".join(parts)


def save(store, tokens):
    for start, stop in store.missing(KEY, tokens):
        store.write(KEY, tokens, start, stop, state_of(tokens, start, stop))


def reused(store, tokens, start=0):
    """The position up to which the store has state for `tokens`. Fails if any of it is wrong."""
    reached = start
    for block in store.read(KEY, tokens, start):
        assert block.start <= reached < block.start + block.matched
        reached = block.start + block.matched
        assert list(block.tokens[: block.matched]) == tokens[block.start : reached]
        assert len(block.data) == len(block.tokens) * TOKEN_BYTES
        assert block.data[: block.matched * TOKEN_BYTES] == state_of(tokens, block.start, reached)
    return reached


def conversation(number):
    """One of many token lists that share prefixes of every length."""
    choices = random.Random(number)
    opening = [number % 3] * choices.randrange(600)
    return opening + [choices.randrange(50_000) for _ in range(choices.randrange(1, 400))]
