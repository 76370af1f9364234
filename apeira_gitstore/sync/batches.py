"""Pushing many refs in batches, sized so that a slow host finishes each in time.

If the host refuses a whole batch, smaller pushes find out which refs it objects to.
"""

import random
import time
from collections.abc import Awaitable, Callable, Sequence

from apeira_gitstore.repo import git_process
from apeira_gitstore.sync.remote import Update

Refused = dict[str, str]
"""The host's reason for each ref that it did not take."""

_FIRST_BATCH = 25
_PROBES = 3
_MOST_SPLITS = 32
_REFUSALS_OF_A_WHOLE_PUSH = ("pre-receive hook declined", "unpacker error")


class Batches:
    """Splits updates into pushes. `send` makes one, and records what the host took."""

    def __init__(self, send: Callable[[Sequence[Update]], Awaitable[Refused]]) -> None:
        self._send = send
        self._size = _FIRST_BATCH
        self._splits_left = _MOST_SPLITS
        self._blanket_refusal: str | None = None  # The host's reason, once it refuses every ref.

    async def push(self, updates: Sequence[Update]) -> Refused:
        refused: Refused = {}
        while updates and not self._blanket_refusal:
            batch, updates = updates[: self._size], updates[self._size :]
            began = time.monotonic()
            reasons = await self._send(batch)
            if _is_refused_whole(reasons):
                reasons = await self._find_refused(batch, reasons)
            elif updates:
                # A host may run a hook for each ref, and `git` times out if it is silent too long.
                seconds_each = (time.monotonic() - began) / len(batch)
                self._size = max(1, int(git_process.SILENCE_SECONDS / 2 / seconds_each))
            refused |= reasons
        return refused | {each.ref: str(self._blanket_refusal) for each in updates}

    async def _find_refused(self, batch: Sequence[Update], reasons: Refused) -> Refused:
        """Find the refs that a host objects to: all, if it refuses a few picked at random."""
        if len(batch) == 1:
            return reasons
        rest = random.sample(batch, len(batch))
        refused: Refused = {}
        while rest and len(refused) < _PROBES:
            reason = await self._send([rest.pop()])
            if not reason:
                return refused | await self._bisect(rest)
            refused |= reason
        if rest:
            self._blanket_refusal = next(iter(refused.values()))
        return reasons | refused

    async def _bisect(self, batch: Sequence[Update]) -> Refused:
        reasons = await self._send(batch) if batch else {}
        if len(batch) > 1 and _is_refused_whole(reasons) and self._splits_left:
            self._splits_left -= 1
            half = len(batch) // 2
            return await self._bisect(batch[:half]) | await self._bisect(batch[half:])
        return reasons


def _is_refused_whole(reasons: Refused) -> bool:
    return any(sign in why for why in reasons.values() for sign in _REFUSALS_OF_A_WHOLE_PUSH)
