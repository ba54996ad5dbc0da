"""Work beside the caller's thread, which may be running an event loop of its own."""

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

_T = TypeVar("_T")

_CLEAN_UP_SECONDS = 10


def in_thread(work: Callable[[], _T]) -> Future[_T]:
    """Unlike a pool's threads, one that was given up on does not keep the process from exiting."""
    future: Future[_T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(run,), name="furca-agent", daemon=True).start()
    return future


async def awaited(work: Awaitable[_T]) -> _T:
    return await work


def run_apart(work: Awaitable[_T]) -> _T:
    """Wait for it on a new event loop, since the calling thread may be that of any other."""
    return in_thread(lambda: asyncio.run(awaited(work))).result()


class BackgroundLoop:
    """An event loop on a thread of its own."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._running = in_thread(self._run)

    def submit(self, work: Coroutine[Any, Any, _T]) -> Future[_T]:
        return asyncio.run_coroutine_threadsafe(work, self.loop)

    def close(self) -> None:
        """Cancel what still runs, and give it time to clean up."""
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._running.result()

    def _run(self) -> None:
        self.loop.run_forever()
        if tasks := asyncio.all_tasks(self.loop):
            for task in tasks:
                if not task.cancelling():
                    task.cancel()
            self.loop.run_until_complete(asyncio.wait(tasks, timeout=_CLEAN_UP_SECONDS))
        self.loop.run_until_complete(self.loop.shutdown_asyncgens())
        self.loop.close()
