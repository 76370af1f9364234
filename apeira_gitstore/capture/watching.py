"""Capturing again whenever a session file changes: for good, or for a while after a turn."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from pathlib import Path

from watchfiles import awatch

from apeira import ApeiraError
from apeira.backend import disk
from apeira_gitstore.capture.capturing import capture, sync
from apeira_gitstore.capture.status import Status, note_run
from apeira_gitstore.locator.settings import Settings
from apeira_gitstore.sources.registry import session_places
from apeira_gitstore.transcripts.importing import ImportReport

QUIET_SECONDS = 5.0  # Claude Code runs its hook before it has written the reply.
SYNC_SECONDS = 20.0  # A sync pushes at most twice, and GitHub allows six pushes a minute.

_TICK_MS = 200


async def watch(
    load_settings: Callable[[], Settings], *, until_quiet: bool = False
) -> AsyncGenerator[ImportReport, None]:
    """Capture now and after each change, and sync if the settings ask for that.

    With `until_quiet`, stop once nothing has changed for a while and all is synced.
    """
    settings, changed_at = load_settings(), time.monotonic()
    is_unsynced = True  # An earlier run may have ended before its sync.
    syncing = None
    async with aclosing(_ticks()) as ticks:
        async for has_changed in ticks:
            if has_changed:
                settings = load_settings()
                report = await capture(settings)
                is_unsynced = is_unsynced or bool(report.changed)
                changed_at = time.monotonic()
                yield report
            if syncing and syncing.done():
                problems, syncing = syncing.result(), None
                yield ImportReport(problems=problems)
            if syncing:
                continue
            if is_unsynced and settings.synced_stores:
                if not 0 <= time.time() - Status.load(settings).last_sync < SYNC_SECONDS:
                    is_unsynced = False
                    syncing = asyncio.create_task(sync(settings))
            elif until_quiet and time.monotonic() > changed_at + QUIET_SECONDS:
                return


async def after_turn(settings_file: Path) -> None:
    """Do a hook's work. However many hooks fire, one process works and at most one waits."""
    stem, folders = settings_file.with_name("capture"), ascii(session_places())
    stop_waiting = disk.claim(stem, f"waiting {folders}")
    if not stop_waiting:
        return
    while not (release := disk.claim(stem, f"running {folders}")):
        await asyncio.sleep(_TICK_MS / 1000)
    stop_waiting()
    try:
        async for _ in watch(lambda: Settings.load(settings_file), until_quiet=True):
            pass
    except (ApeiraError, OSError) as error:
        note_run(Settings(settings_file), [], [str(error)])
    finally:
        release()


async def _ticks() -> AsyncGenerator[bool, None]:
    """Yield often, with whether a file may have changed. A program may make its folder any time."""

    def existing() -> list[Path]:
        return [place for place in session_places() if place.exists()]

    while True:
        folders = existing()
        if not folders:
            await asyncio.sleep(_TICK_MS / 1000)
            yield False
            continue
        is_first = True
        changes = awatch(
            *folders,
            watch_filter=None,
            rust_timeout=_TICK_MS,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        async with aclosing(changes):
            async for paths in changes:
                yield is_first or bool(paths)
                is_first = False
                if existing() != folders:
                    break
