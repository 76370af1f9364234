"""Event delivery. No listener can stall or break the agent, or another listener."""

import asyncio
import inspect
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

logger = logging.getLogger("apeira")

Listener = Callable[[Any], object]

_in_listener = ContextVar("in_listener", default=False)


class Channels:
    """An agent's listeners, by the name of the channel that they have subscribed to."""

    def __init__(self) -> None:
        self._subscriptions: dict[str, list[_Subscription]] = {}
        self._deliveries: set[asyncio.Task[None]] = set()

    def subscribe(self, channel: str, listener: Listener) -> Callable[[], None]:
        subscription = _Subscription(listener, self._deliveries)
        subscriptions = self._subscriptions.setdefault(channel, [])
        subscriptions.append(subscription)

        def unsubscribe() -> None:
            if subscription in subscriptions:
                subscriptions.remove(subscription)

        return unsubscribe

    def emit(self, channel: str, event: object) -> None:
        for subscription in tuple(self._subscriptions.get(channel, ())):
            subscription.deliver(event)

    async def drain(self) -> None:
        """Wait for async listeners to finish. Inside one, return at once to avoid a deadlock."""
        while self._deliveries and not _in_listener.get():
            await asyncio.wait(self._deliveries)


class _Subscription:
    """Delivers events to one listener. Async results are awaited in order, in a separate task."""

    def __init__(self, listener: Listener, deliveries: set[asyncio.Task[None]]) -> None:
        self._listener = listener
        self._deliveries = deliveries
        self._backlog: deque[Awaitable[object]] = deque()

    def deliver(self, event: object) -> None:
        try:
            outcome = self._listener(event)
        except Exception:
            logger.exception("The listener %r failed.", self._listener)
            return
        if inspect.isawaitable(outcome):
            if not self._backlog:
                task = asyncio.get_running_loop().create_task(self._await_backlog())
                self._deliveries.add(task)
                task.add_done_callback(self._finish)
            self._backlog.append(outcome)

    async def _await_backlog(self) -> None:
        _in_listener.set(True)
        while self._backlog:
            try:
                await self._backlog[0]
            except Exception:
                logger.exception("The listener %r failed.", self._listener)
            self._backlog.popleft()

    def _finish(self, task: asyncio.Task[None]) -> None:
        self._deliveries.discard(task)
        if not task.cancelled():
            return
        while self._backlog:
            unfinished = self._backlog.popleft()
            if inspect.iscoroutine(unfinished):
                unfinished.close()  # Otherwise Python warns that it was never awaited.
