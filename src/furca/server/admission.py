"""Lets requests run in the order of their arrival, a bounded number at a time."""

import bisect
import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class QueueFullError(Exception):
    pass


class Ticket:
    def __init__(self, number: int) -> None:
        self.number = number
        self.decided = threading.Event()
        self.withdrawn = False


class Admission:
    def __init__(self, places: int, queue_limit: int) -> None:
        self._places = places
        self._queue_limit = queue_limit
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._tickets = 0
        self._running: set[Ticket] = set()
        self._queue: list[Ticket] = []

    @property
    def running(self) -> int:
        return len(self._running)

    @property
    def waiting(self) -> int:
        """For a place, or for their clients to read."""
        with self._lock:
            return self._tickets - len(self._running)

    @contextmanager
    def enter(self) -> Iterator[Ticket]:
        """Join the queue. A place is free again only when the block has ended."""
        with self._lock:
            if self._tickets >= self._places + self._queue_limit:
                raise QueueFullError(
                    f"The server is busy: {self._tickets:,} requests are running or waiting. "
                    "Try again shortly."
                )
            self._tickets += 1
            ticket = Ticket(next(self._numbers))
            self._join(ticket)
        try:
            yield ticket
        finally:
            with self._lock:
                self._tickets -= 1
                self._leave(ticket)

    def wait(self, ticket: Ticket) -> bool:
        """Wait for a place. False if the ticket was withdrawn."""
        ticket.decided.wait()
        return not ticket.withdrawn

    def withdraw(self, ticket: Ticket) -> None:
        """End any waiting. A ticket that has a place keeps it, for its work may be going on."""
        with self._lock:
            ticket.withdrawn = True
            ticket.decided.set()

    @contextmanager
    def standing_aside(self, ticket: Ticket) -> Iterator[None]:
        """Lend the place to others during the block, then wait for one, ahead of later arrivals."""
        with self._lock:
            self._leave(ticket)
        yield
        with self._lock:
            if not ticket.withdrawn:
                ticket.decided.clear()
                self._join(ticket)
        self.wait(ticket)

    def _join(self, ticket: Ticket) -> None:
        bisect.insort(self._queue, ticket, key=lambda each: each.number)
        self._fill_places()

    def _leave(self, ticket: Ticket) -> None:
        self._running.discard(ticket)
        if ticket in self._queue:
            self._queue.remove(ticket)
        self._fill_places()

    def _fill_places(self) -> None:
        while self._queue and len(self._running) < self._places:
            ticket = self._queue.pop(0)
            self._running.add(ticket)
            ticket.decided.set()
