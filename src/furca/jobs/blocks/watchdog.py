"""Ends a run that is cancelled or out of time, whatever it is doing."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

from furca.jobs.errors import JobError

_POLL_SECONDS = 0.05


class Watchdog:
    def __init__(self, seconds: float, cancelled: threading.Event) -> None:
        self._seconds = seconds
        self._deadline = time.monotonic() + seconds
        self._cancelled = cancelled
        self._interrupts: list[Callable[[], object]] = []
        self._lock = threading.Lock()
        self._over = threading.Event()

    def __enter__(self) -> Self:
        self.check()
        threading.Thread(target=self._watch, name="furca-watchdog", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()

    def check(self) -> None:
        """Raise if the run must end."""
        if self._cancelled.is_set():
            raise JobError("cancelled", "The block was cancelled.")
        if time.monotonic() >= self._deadline:
            raise JobError("time_limit", f"The block ran past its limit of {self._seconds:g} s.")

    @contextmanager
    def guarding(self, interrupt: Callable[[], object]) -> Iterator[None]:
        """Call `interrupt` if the run must end within this scope, and never after it."""
        with self._lock:
            self.check()
            self._interrupts.append(interrupt)
        try:
            yield
        finally:
            with self._lock:
                self._interrupts.remove(interrupt)

    def _watch(self) -> None:
        while not self._over.wait(_POLL_SECONDS):
            with self._lock:
                try:
                    self.check()
                except JobError:
                    for interrupt in self._interrupts:
                        interrupt()
                    return
