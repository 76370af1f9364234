"""The request that the running code serves, which tells a remote store when it must fetch."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Request:
    """One unit of work, such as a turn, during which a remote store need fetch only once.

    Its reads must see all that was stored before `began`, a time on the monotonic clock.
    """

    def __init__(self) -> None:
        self.began = time.monotonic()
        self.has_ended = False

    def begin_again(self) -> None:
        """Require later reads to see all that has been stored up to now."""
        self.began = time.monotonic()


_current: ContextVar[Request | None] = ContextVar("apeira_request", default=None)


def current_request() -> Request:
    """Return the enclosing request. Outside one, each call is a request of its own."""
    request = _current.get()
    return request if request and not request.has_ended else Request()


@contextmanager
def one_request() -> Iterator[None]:
    """Treat the block as one request, in which a remote store need fetch a conversation once."""
    request = Request()
    token = _current.set(request)
    try:
        yield
    finally:
        request.has_ended = True  # A task that it has started may outlive it.
        _current.reset(token)
