"""What a step computed beyond a slot's last token, on the guess that a draft is right."""

from collections.abc import Sequence
from dataclasses import dataclass

from furca.backends.seam import Logits, State, Tap


@dataclass(eq=False)
class Lookahead:
    """Its rows are used one at a time, each exactly as if a step had just computed it.

    So whatever happens between two tokens (a pause, a forced token, other settings, a snapshot)
    happens as it would without a draft. The slot's own state never holds a guess.
    """

    state: State
    """A fork of the slot's state that has also read the slot's last token and the draft."""
    draft: list[int]
    start: int
    """The position of the first row."""
    logits: Logits
    taps: Sequence[Tap]
    used_rows: int = 0

    @property
    def positions(self) -> range:
        """Of the rows used so far."""
        return range(self.start, self.start + self.used_rows)

    def next_row(self) -> Logits:
        self.used_rows += 1
        return self.logits[self.used_rows - 1]  # type: ignore[no-any-return]

    def foresaw(self, token: int) -> bool:
        """Whether the next row follows the token that was chosen from the last."""
        return self.used_rows <= len(self.draft) and self.draft[self.used_rows - 1] == token
