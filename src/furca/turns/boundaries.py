"""Finds where a prompt's messages end, which is where later prompts are likely to branch off."""

from collections.abc import Collection, Sequence

from furca.turns.tokenizer import Tokenizer


def message_ends(
    tokenizer: Tokenizer, tokens: Sequence[int], tail: str, stop_ids: Collection[int]
) -> list[int]:
    """The positions after each token that closes a message, and after the white space behind it.

    `tail` is the text that follows the last message. Only as far as its first control token will
    the next turn's prompt surely be the same: templates rewrite what opens the reply.
    """
    start, uncovered = len(tokens), len(tail.encode(errors="replace"))
    while start and uncovered > 0:
        start -= 1
        uncovered -= len(tokenizer.token_bytes(tokens[start]))
    closer = next(filter(tokenizer.is_control, tokens[start:]), None)
    closers = {*stop_ids, closer}
    ends = [start] if closer is None and tail else []
    for position, token in enumerate(tokens, 1):
        if token in closers:
            spaced = position < len(tokens) and tokenizer.token_bytes(tokens[position]).isspace()
            ends.append(position + spaced)
    return sorted(ends)
