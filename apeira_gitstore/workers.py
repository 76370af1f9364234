"""Processes that share long work among the cores. Run as a module, this is one of them.

`multiprocessing` would either fork a process that has threads, or import the user's script again.
"""

import gc
import os
import pickle
import queue
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

A = TypeVar("A")
T = TypeVar("T")

WORTH_SECONDS = 1.0  # Shorter work stays here: starting a worker takes a fifth of this.
TRIAL_SECONDS = 0.1  # How long to time the first tasks.

_MOST_WORKERS = 8
_FAILED: Any = object()


def in_parallel(
    here: Callable[[A], T], there: Callable[[A], T], tasks: Sequence[A], is_long: bool = False
) -> Iterator[T]:
    """Yield each task's result in order, moving to worker processes if the work proves long.

    The first tasks are timed to find that out, unless `is_long` says so from the start.
    `there` is what a worker calls, and must be picklable. A task that fails in a worker is done
    again with `here`, which then raises the error if it was the task's own.
    """
    began = time.monotonic()
    done = 0
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    while done < len(tasks):
        spent = time.monotonic() - began
        left = len(tasks) - done
        expected = spent / max(done, 1) * left
        if spent > TRIAL_SECONDS and expected > WORTH_SECONDS:
            is_long = True
        if is_long and min(cores, left) > 1:
            yield from _in_workers(here, there, tasks[done:], min(cores, left, _MOST_WORKERS))
            return
        yield here(tasks[done])
        done += 1


def _in_workers(
    here: Callable[[A], T], there: Callable[[A], T], tasks: Sequence[A], count: int
) -> Iterator[T]:
    idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
    workers = [_Worker(there) for _ in range(count)]

    def run(task: A) -> Any:
        worker = idle.get()
        try:
            return worker.do(task)
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(count)
    try:
        for each in workers:
            idle.put(each)
        for task, result in zip(tasks, threads.map(run, tasks), strict=True):
            yield here(task) if result is _FAILED else result
    finally:
        threads.shutdown(cancel_futures=True)
        for each in workers:
            each.end()


class _Worker:
    """A child process that does one task at a time. If it has died, `do` returns `_FAILED`."""

    def __init__(self, work: Callable[[Any], Any]) -> None:
        self._work: Callable[[Any], Any] | None = work
        self._process: subprocess.Popen[bytes] | None = None
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        with suppress(OSError):
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=environment,
            )

    def do(self, task: object) -> Any:
        process = self._process
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            if process and process.stdin and process.stdout:
                pickle.dump((self._work, task), process.stdin)
                process.stdin.flush()
                self._work = None  # It is sent once.
                return pickle.load(process.stdout)
        return _FAILED

    def end(self) -> None:
        if self._process:
            self._process.communicate()


def _serve() -> None:
    """Do tasks until the input ends, as it does when the parent dies."""
    gc.set_threshold(100_000)
    work: Any = None
    with suppress(EOFError):
        while True:
            sent, task = pickle.load(sys.stdin.buffer)
            if sent is not None:
                work = sent
            pickle.dump(work(task), sys.stdout.buffer)
            sys.stdout.buffer.flush()
    os._exit(0)  # All is written, and freeing each object would take a while.


if __name__ == "__main__":
    _serve()
