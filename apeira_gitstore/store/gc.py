"""`store.gc()`: repacking a store with `git gc`."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from apeira import SessionError
from apeira_gitstore.history.git_history import GitHistory, RunBlocking
from apeira_gitstore.repo.git_process import DURABLY, Git


async def collect(run: RunBlocking, path: Path) -> tuple[int, int]:
    """Run `git gc` without pruning. Return the objects' size in bytes before and after."""
    if await run(GitHistory.holds_other_work):
        raise SessionError("conflict", f"{path} holds code too. Run `git gc` there yourself.")
    folder = await run(lambda history: history.repository.common_dir / "objects")
    before = await asyncio.to_thread(_size, folder)
    # Only an aggressive run looks for deltas among objects that are packed already.
    options: tuple[str, ...] = ("-c", "gc.aggressiveWindow=16", "-c", "gc.cruftPacks=true")
    for expiry in ("pruneExpire", "reflogExpire", "reflogExpireUnreachable"):
        options += ("-c", f"gc.{expiry}=never")  # Only an erasure destroys anything.
    done = await Git(path).run(*DURABLY, *options, "gc", "--aggressive", no_timeout=True)
    if not done.succeeded:
        is_busy = "already running" in done.errors
        raise SessionError("busy" if is_busy else "storage", f"`git gc` failed: {done.reason}.")
    await run(lambda history: history.objects.close())
    return before, await asyncio.to_thread(_size, folder)


def _size(top: Path) -> int:
    total = 0
    for folder, _, files in os.walk(top):
        for file in files:
            with suppress(FileNotFoundError):
                total += os.path.getsize(os.path.join(folder, file))
    return total
