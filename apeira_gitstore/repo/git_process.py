"""Running the user's `git`, so that their SSH set-up, credential helpers and hooks apply."""

import asyncio
import os
import re
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from apeira_gitstore.errors import SyncError
from apeira_gitstore.repo.hook import SCANNED

SILENCE_SECONDS = 60.0
DURABLY = ("-c", "core.fsync=all")

# Inside a Git hook, these would point the command at the hook's repository.
_REPOSITORY_VARIABLES = (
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
_FIXED_VARIABLES = {
    "LANGUAGE": "en",
    "GIT_DEFAULT_REF_FORMAT": "files",
    "GIT_DEFAULT_HASH": "sha1",
    SCANNED: "1",
}
_GRACE_SECONDS = 2.0
_MOST_LINES = 6
_NOISE = re.compile(
    r"(?:remote: ?)?(?:$|hint:|Cloning into|Enumerating |Delta compression|Total |From )"
    r"|[*+-] .* -> |\w+\.\.\w+ .* -> "  # A ref that was fetched.
)


class Finished(NamedTuple):
    """The outcome of a `git` command, with its standard output and standard error."""

    succeeded: bool
    output: str
    errors: str

    @property
    def reason(self) -> str:
        """Git's error message on one line, without its progress meters and hints."""
        lines = (line.strip() for line in self.errors.split("\n") if "\r" not in line.rstrip())
        significant = [line for line in lines if not _NOISE.match(line)]
        reason = " ".join(significant[:_MOST_LINES])[:1000].rstrip(".")
        return reason or "git gave no reason"


@dataclass(frozen=True)
class Git:
    """Runs `git` in a folder. Unless `interactive`, it cannot prompt and is killed if silent."""

    folder: Path | None
    interactive: bool = False

    def check(self, *args: str, input: bytes = b"") -> str:
        """Run a local command and return its output, or raise if it fails. This blocks."""
        done = asyncio.run(self.run(*args, no_timeout=True, input=input))
        if not done.succeeded:
            raise SyncError("storage", f"Git failed in {self.folder}: {done.reason}.")
        return done.output

    async def run(
        self,
        *args: str,
        no_timeout: bool = False,
        input: bytes = b"",
        output: IO[bytes] | None = None,
    ) -> Finished:
        """Run a command. `no_timeout` turns off the silence timeout, for long local work.

        Given a file as `output`, what the command prints goes there and is not returned.
        """
        # Files, since a pipe stays open for as long as an SSH master or a credential cache lives.
        with TemporaryFile() as source, TemporaryFile() as printed, TemporaryFile() as errors:
            os.pwrite(source.fileno(), input, 0)
            process = await self._start(args, source, output or printed, errors)
            try:
                if no_timeout or self.interactive:
                    await process.wait()
                else:
                    await _wait_unless_silent(process, errors)
            finally:
                if process.returncode is None:
                    await self._end(process)
            return Finished(process.returncode == 0, _text(printed), _text(errors))

    async def _start(
        self, args: tuple[str, ...], source: IO[bytes], output: IO[bytes], errors: IO[bytes]
    ) -> asyncio.subprocess.Process:
        env = {
            name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES
        }
        if not self.interactive:
            env = {"SSH_ASKPASS_REQUIRE": "never", **env, **_NO_PROMPTS}
        try:
            return await asyncio.create_subprocess_exec(
                "git",
                *self._location(),
                *args,
                stdin=source,
                stdout=output,
                stderr=errors,
                env={**env, **_FIXED_VARIABLES},
                start_new_session=not self.interactive,
            )
        except FileNotFoundError:
            raise SyncError(
                "storage", "This needs the `git` program. Install it, or put it on the PATH."
            ) from None

    def _location(self) -> list[str]:
        """Build the options that select the repository, as `safe.bareRepository` requires."""
        if self.folder is None:
            return []
        options = ["-C", str(self.folder)]
        is_bare = not (self.folder / ".git").exists()
        if is_bare:
            options.append("--git-dir=.")
        return options

    async def _end(self, process: asyncio.subprocess.Process) -> None:
        """Stop the process, with SIGTERM first so that Git can remove its locks."""
        for each in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError):
                if self.interactive:
                    os.kill(process.pid, each)
                else:
                    os.killpg(process.pid, each)
            if await _exits(process, _GRACE_SECONDS):
                return


async def _wait_unless_silent(process: asyncio.subprocess.Process, progress: IO[bytes]) -> None:
    """Wait for the process to exit. Raise if it stops writing to `progress` for too long."""
    last_size = 0
    while not await _exits(process, SILENCE_SECONDS):
        size = os.fstat(progress.fileno()).st_size
        if size == last_size:
            raise SyncError(
                "storage",
                f"`git` was silent for {SILENCE_SECONDS:g} seconds and was ended. The host "
                "may be unreachable, or a login helper may be waiting for an answer.",
            )
        last_size = size


async def _exits(process: asyncio.subprocess.Process, seconds: float) -> bool:
    """Wait up to `seconds` for the process to exit, and return whether it has."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await process.wait()
    return process.returncode is not None


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return os.fsdecode(file.read())
