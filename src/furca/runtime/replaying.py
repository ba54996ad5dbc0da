"""Takes up a generation that was begun elsewhere, from its tokens."""

from collections.abc import Sequence

from furca.core.events import Token
from furca.runtime.generation import Generation


def tokens_since(generation: Generation, count: int) -> list[Token]:
    return generation._slot.sequence.output[count:]


def replay(generation: Generation, tokens: Sequence[Token]) -> None:
    """Commit tokens to a generation that has not begun, with the events that they had.

    The model reads them later, as it does a prompt. Mirostat's state is in no token, and a backend
    that is not exact would go on differently, so such a generation is left to start again.
    """
    slot, host = generation._slot, generation._host

    def commit() -> None:
        sequence = slot.sequence
        for token in tokens:
            slot.emit([token, *sequence.commit(token)])
            if sequence.next_prompt:
                sequence.reopen(host.backend.cue(sequence.next_prompt))
        if sequence.ended_by:
            slot.emit_finished()
            host.engine.release(slot)

    if tokens and host.backend.abilities.exact and not generation.sampling.mirostat:
        host.loop.call(commit)
