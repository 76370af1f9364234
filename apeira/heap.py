"""Building many thousands of objects at once."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes no garbage: the cycle collector would scan its results over and over."""
    if was_enabled := gc.isenabled():  # Only the thread that will enable it may disable it.
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
