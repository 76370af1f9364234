"""What capture last did on this machine. A hook prints nothing, so this is where it reports."""

import json
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from apeira.backend import disk
from apeira_gitstore.capture.settings import Settings


@dataclass
class Status:
    """Times are in seconds since 1970, and 0 for never."""

    last_run: float = 0
    problems: list[str] = field(default_factory=list)
    last_sync: float = 0
    sync_problems: list[str] = field(default_factory=list)

    @classmethod
    def load(cls, settings: Settings) -> Self:
        with suppress(OSError, ValueError, TypeError):
            return cls(**json.loads(_file(settings).read_bytes()))
        return cls()

    def save(self, settings: Settings) -> None:
        with suppress(OSError):  # A full disk must not hide the error that it has caused.
            disk.replace_durably(_file(settings), json.dumps(asdict(self)).encode())


def note_run(settings: Settings, problems: list[str]) -> None:
    status = Status.load(settings)
    status.last_run, status.problems = time.time(), problems
    status.save(settings)


def note_sync(settings: Settings, problems: list[str]) -> None:
    status = Status.load(settings)
    status.last_sync, status.sync_problems = time.time(), problems
    status.save(settings)


def _file(settings: Settings) -> Path:
    return settings.file.with_name("capture-status.json")
