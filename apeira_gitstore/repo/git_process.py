"""Running the user's `git`, so that their SSH set-up, credential helpers and hooks apply."""

import asyncio
import os
import signal
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from apeira_gitstore.errors import SyncError
from apeira_gitstore.repo.hook import SCANNED

SILENCE_SECONDS = 60.0
DURABLY = ("-c", "core.fsync=all")

# Inside a Git hook, these would point the command at the hook's repository.
_LOCATING = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_QUARANTINE_PATH",
    "GIT_NAMESPACE",
)
_NO_PROMPTS = {"GIT_TERMINAL_PROMPT": "0", "GCM_INTERACTIVE": "never"}
_GRACE_SECONDS = 2.0
_MOST_LINES = 6


class Finished(NamedTuple):
    succeeded: bool
    output: str
    errors: str

    @property
    def reason(self) -> str:
        """Git's complaint on one line, without its progress meters and hints."""
        lines = (line.strip() for line in self.errors.split("\n") if "\r" not in line.rstrip())
        noise = ("hint:", "Cloning into", "Enumerating ", "CommitDiff compression", "Total ")
        said = [
            line for line in lines if line.removeprefix("remote:") and not line.startswith(noise)
        ]
        return " ".join(said[-_MOST_LINES:])[:1000].rstrip(".") or "git gave no reason"


@dataclass(frozen=True)
class Git:
    """Unless `interactive`, it has no terminal to ask on, and is ended when it falls silent."""

    folder: Path | None
    interactive: bool = False

    async def run(self, *args: str, patient: bool = False) -> Finished:
        """`patient` is for local work, which can be long and say nothing."""
        # Files, since a pipe stays open for as long as an SSH master or a credential cache lives.
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            process = await self._start(args, output, errors)
            try:
                await (
                    process.wait()
                    if patient or self.interactive
                    else _while_talking(process, errors)
                )
            finally:
                if process.returncode is None:
                    await self._end(process)
            return Finished(process.returncode == 0, _text(output), _text(errors))

    async def _start(
        self, args: tuple[str, ...], output: IO[bytes], errors: IO[bytes]
    ) -> asyncio.subprocess.Process:
        env = {name: value for name, value in os.environ.items() if name not in _LOCATING}
        if not self.interactive:
            env = {"SSH_ASKPASS_REQUIRE": "never", **env, **_NO_PROMPTS}
        try:
            return await asyncio.create_subprocess_exec(
                "git",
                *(["-C", str(self.folder)] if self.folder else []),
                *args,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                env={**env, "LANGUAGE": "en", SCANNED: "1"},
                start_new_session=not self.interactive,
            )
        except FileNotFoundError:
            raise SyncError(
                "storage", "This needs the `git` program. Install it, or put it on the PATH."
            ) from None

    async def _end(self, process: asyncio.subprocess.Process) -> None:
        """Gently at first, so that Git removes its locks."""
        for each in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError):
                (os.kill if self.interactive else os.killpg)(process.pid, each)
            if await _exits(process, _GRACE_SECONDS):
                return


async def _while_talking(process: asyncio.subprocess.Process, progress: IO[bytes]) -> None:
    said = 0
    while not await _exits(process, SILENCE_SECONDS):
        if said == (said := os.fstat(progress.fileno()).st_size):
            raise SyncError(
                "storage",
                f"`git` was silent for {SILENCE_SECONDS:g} seconds and was ended. The host "
                "may be unreachable, or a login helper may be waiting for an answer.",
            )


async def _exits(process: asyncio.subprocess.Process, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await process.wait()
    return process.returncode is not None


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return os.fsdecode(file.read())
