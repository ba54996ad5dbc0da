"""Keeps what a process on the cluster logs, until the command that started it fetches that."""

import logging
import warnings
from collections import deque

from furca.cluster.station import log

_MOST_LINES = 100_000


class _Journal(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: deque[str] = deque(maxlen=_MOST_LINES)

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(record.getMessage())


_journal = _Journal()


def keep(level: int) -> None:
    """From now on, Furca's log and warnings come here and go to none of Ray's files."""
    logger = logging.getLogger("furca")
    logger.addHandler(_journal)
    logger.setLevel(level)
    logger.propagate = False
    warnings.showwarning = _show


def take() -> list[str]:
    """For one thread at a time."""
    return [_journal.lines.popleft() for _ in range(len(_journal.lines))]


def _show(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
    if category.__module__.startswith("furca."):
        log.warning("Warning: %s", message)
