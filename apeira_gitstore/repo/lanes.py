"""The threads that work on a repository, and the pauses that keep sessions responsive."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from math import inf
from typing import Literal, TypeVar

from apeira.backend import disk

T = TypeVar("T")

Lane = Literal["sessions", "listing", "background"]
"""A kind of work, with its own thread and caches. Like processes, lanes share only the disk."""

_LONGEST_WAIT_SECONDS = 0.03
_SHORTEST_RUN_SECONDS = 0.005

_sessions_are_idle = threading.Event()
_sessions_are_idle.set()
_current = threading.local()


class LaneThread:
    """Runs one lane's work in order."""

    def __init__(self, lane: Lane, shared_permissions: int) -> None:
        self._lane = lane
        self._executor = ThreadPoolExecutor(
            max_workers=1,
            thread_name_prefix=f"apeira-{lane}",
            initializer=disk.shared_permissions.set,
            initargs=(shared_permissions,),
        )

    def submit(self, work: Callable[..., T], *args: object) -> Future[T]:
        return self._executor.submit(self._run, work, *args)

    def _run(self, work: Callable[..., T], *args: object) -> T:
        if self._lane != "sessions":
            _current.runs_until = time.monotonic() + _SHORTEST_RUN_SECONDS
            return work(*args)
        _sessions_are_idle.clear()
        try:
            return work(*args)
        finally:
            _sessions_are_idle.set()


def yield_to_sessions() -> None:
    """Pause long work while a session reads or writes.

    A write makes dozens of system calls, and after each one would wait for Python's global lock.
    """
    if not _sessions_are_idle.is_set() and time.monotonic() > getattr(_current, "runs_until", inf):
        _sessions_are_idle.wait(_LONGEST_WAIT_SECONDS)
        _current.runs_until = time.monotonic() + _SHORTEST_RUN_SECONDS


@contextmanager
def without_yielding() -> Iterator[None]:
    """Turn `yield_to_sessions` off for a block that the sessions may be waiting for."""
    before = getattr(_current, "runs_until", inf)
    _current.runs_until = inf
    try:
        yield
    finally:
        _current.runs_until = before
