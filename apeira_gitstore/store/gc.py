"""`store.gc()`: repacking a store with `git gc`."""

import asyncio
import os
from contextlib import suppress
from math import inf
from pathlib import Path
from tempfile import TemporaryFile

from apeira import SessionError
from apeira_gitstore.history.git_history import GitHistory, RunBlocking
from apeira_gitstore.repo.git_process import DURABLY, Git

_WINDOW = 16
_INDEX_BYTES_PER_OBJECT = 28
_EXTRA_FILES = (
    "gc.writeCommitGraph",
    "repack.writeBitmaps",
    "pack.writeReverseIndex",
    "repack.updateServerInfo",
)


async def collect(run: RunBlocking, path: Path) -> tuple[int, int]:
    """Run `git gc` without pruning. Return the objects' size in bytes before and after."""
    if await run(GitHistory.holds_other_work):
        raise SessionError("conflict", f"{path} holds code too. Run `git gc` there yourself.")
    folder = await run(lambda history: history.repository.common_dir / "objects")
    before = await asyncio.to_thread(_size, folder)
    settings = [f"gc.aggressiveWindow={_WINDOW}", "gc.cruftPacks=true"]
    settings += (f"{each}=false" for each in _EXTRA_FILES)
    for expiry in ("pruneExpire", "reflogExpire", "reflogExpireUnreachable"):
        settings.append(f"gc.{expiry}=never")  # Only an erasure destroys anything.
    options = [word for each in settings for word in ("-c", each)]
    # Only an aggressive run looks for deltas within a pack. It also drops those that are there.
    is_worth_it = await _size_with_new_deltas(path) < 0.9 * before
    mode = ["--aggressive"] if is_worth_it else []
    done = await Git(path).run(*DURABLY, *options, "gc", *mode, no_timeout=True)
    if not done.succeeded:
        is_busy = "already running" in done.errors
        raise SessionError("busy" if is_busy else "storage", f"`git gc` failed: {done.reason}.")
    await run(lambda history: history.objects.close())
    return before, await asyncio.to_thread(_size, folder)


async def _size_with_new_deltas(path: Path) -> float:
    """Measure what an aggressive run would leave, by packing into a temporary file."""
    search = "--no-reuse-delta", f"--window={_WINDOW}", "--delta-base-offset"
    with TemporaryFile() as pack:
        command = "pack-objects", "--all", "--reflog", *search, "--stdout"
        done = await Git(path).run(*command, no_timeout=True, output=pack)
        if not done.succeeded:
            return inf
        object_count = int.from_bytes(os.pread(pack.fileno(), 4, 8))  # From the pack's header.
        return os.fstat(pack.fileno()).st_size + _INDEX_BYTES_PER_OBJECT * object_count


def _size(top: Path) -> int:
    total = 0
    for folder, _, files in os.walk(top):
        for file in files:
            with suppress(FileNotFoundError):
                total += os.path.getsize(os.path.join(folder, file))
    return total
