"""Await work that must finish, even if its turn is aborted."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


async def await_uncancellable(work: Awaitable[T]) -> T:
    """Await `work`, ignoring cancellation until it is done."""
    task = asyncio.ensure_future(work)
    while not task.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([task])
    return task.result()
