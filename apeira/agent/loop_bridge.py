"""Calls into an agent's event loop from other threads, such as those that run sync tools."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


class LoopBridge:
    """Remembers an agent's event loop, so that other threads can call functions on it."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None

    def adopt_current(self) -> None:
        self._loop = asyncio.get_running_loop()

    def call(self, function: Callable[[], T]) -> T:
        """Call a function on the agent's loop. From another thread, block until it returns."""
        if self._loop is None or not self._loop.is_running() or self._loop is running_loop():
            return function()

        async def on_loop() -> T:
            return function()

        return asyncio.run_coroutine_threadsafe(on_loop(), self._loop).result()


def running_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None
