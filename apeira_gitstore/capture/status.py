"""What capture last did on this machine. A hook reports here, and tells the user to look."""

import json
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from apeira import ApeiraError
from apeira.backend import disk
from apeira_gitstore.locator.settings import Settings

CRASHED = "The last capture ended with an error. Run `apeira capture` to see it."


@dataclass
class Status:
    """Times are in seconds since 1970, and 0 for never.

    `problems` are what kept a session from being stored, and `skipped` the damaged parts of files.
    """

    last_run: float = 0
    problems: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    last_sync: float = 0
    sync_problems: list[str] = field(default_factory=list)

    @classmethod
    def load(cls, settings: Settings) -> Self:
        with suppress(OSError, ValueError, TypeError):
            return cls(**json.loads(_file(settings).read_bytes()))
        return cls()

    def failures(self, settings: Settings) -> list[str]:
        return [*self.problems, *(self.sync_problems if settings.synced_stores else ())]

    def save(self, settings: Settings) -> None:
        """Record a run, unless it was a single one into another store than the installed one."""
        installed = settings
        with suppress(ApeiraError):
            installed = Settings.load(settings.file)
        if settings.store and installed.store and installed.own_store != settings.own_store:
            return
        with suppress(OSError):  # A full disk must not hide the error that it has caused.
            if self.failures(installed):
                trouble_flag(settings).touch()
            else:
                trouble_flag(settings).unlink(missing_ok=True)
            disk.replace_durably(_file(settings), json.dumps(asdict(self)).encode())


def trouble_flag(settings: Settings) -> Path:
    """Return the file whose presence makes the hook warn the user."""
    return settings.file.with_name("capture-trouble")


def note_run(settings: Settings, problems: list[str], failures: list[str]) -> None:
    status = Status.load(settings)
    status.last_run, status.problems = time.time(), failures
    status.skipped = [each for each in problems if each not in failures]
    status.save(settings)


def note_sync(settings: Settings, problems: list[str]) -> None:
    status = Status.load(settings)
    status.last_sync, status.sync_problems = time.time(), problems
    status.save(settings)


def _file(settings: Settings) -> Path:
    return settings.file.with_name("capture-status.json")
