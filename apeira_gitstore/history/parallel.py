"""Doing the same work on many parts of a store, in several processes if it is long."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Generic, TypeVar

from apeira.backend import disk
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.repo.repository import shared_repository
from apeira_gitstore.workers import in_parallel

A = TypeVar("A")
T = TypeVar("T")


def map_over(
    history: GitHistory,
    work: Callable[[GitHistory, A], T],
    tasks: Sequence[A],
    is_long: bool = False,
) -> Iterator[T]:
    """Yield `work(history, task)` for each task. `work`, tasks and results must be picklable."""
    return in_parallel(partial(work, history), _WorkInAWorker(history, work), tasks, is_long)


def in_batches(items: Sequence[A], largest: int) -> list[Sequence[A]]:
    """Cut items into tasks, which are small enough for the workers to finish together."""
    size = max(1, min(largest, len(items) // 64))
    return [items[start : start + size] for start in range(0, len(items), size)]


class _WorkInAWorker(Generic[A, T]):
    """A picklable form of the work, which opens the same store and namespace in its process."""

    def __init__(self, history: GitHistory, work: Callable[[GitHistory, A], T]) -> None:
        self._path = history.path
        self._ref_names = history.ref_names
        self._work = work

    def __call__(self, task: A) -> T:
        try:
            return self._work(self._history, task)
        finally:
            self._history.reader.forget()

    @cached_property
    def _history(self) -> GitHistory:
        history = GitHistory(shared_repository(self._path, "background"), None)
        history.ref_names = self._ref_names
        disk.shared_permissions.set(history.settings.shared_permissions())
        return history
