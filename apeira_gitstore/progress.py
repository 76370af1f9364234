"""Progress reporting for long operations."""

from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

T = TypeVar("T")

Progress = Callable[[int, int], None]
"""Called with the number of steps done and the total, on any thread."""


def counted(items: Collection[T], progress: Progress | None) -> Iterator[T]:
    """Yield the items, and report progress after each one has been handled."""
    for done, item in enumerate(items, 1):
        yield item
        if progress:
            progress(done, len(items))
