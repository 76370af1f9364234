"""What a source provides. Every source is a `Format`, and a coding agent is also a `Program`."""

import os
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from apeira import AgentEntry
from apeira.backend import disk
from apeira_gitstore.sources.common.conversation import Conversation, Log
from apeira_gitstore.sources.common.resumed import Origin
from apeira_gitstore.sources.common.settings_files import Edit
from apeira_gitstore.sources.common.source_file import Line, SourceFile


class Revision(NamedTuple):
    """A session as it is now. `stamp` changes whenever it does, and `written` is in seconds."""

    stamp: object
    size: int
    written: float


def revision_of_file(path: Path) -> Revision:
    status = path.stat()
    return Revision(disk.stamp(status), status.st_size, status.st_mtime)


@dataclass(frozen=True, kw_only=True)
class Format:
    """How to recognise and read one kind of transcript."""

    name: str
    """As `--format` and the metadata spell it."""
    label: str
    """As people spell it."""
    fits: Callable[[Line], bool]
    """Whether a JSON object is one of this format's."""
    read: Callable[[SourceFile], Iterator[Conversation | Log]]
    may_be_plain_json: bool = False
    """Whether a file can be one JSON document, and not only JSON Lines."""
    is_from_an_agent: bool = False
    """Whether it holds a coding agent's tool output, so that credentials in it are masked."""
    sessions_in_database: Callable[[Path], list[Path]] = lambda path: []
    """List the sessions in a SQLite file of this format, each as a path below the file's."""
    revision: Callable[[Path], Revision] = revision_of_file
    side_stamp: Callable[[SourceFile], object] = lambda source: None
    """Return a value that changes when the other files that `read` looks at do."""
    relatives: Callable[[SourceFile], set[str]] = lambda source: set()
    """Return ids that a session shares with its forks and subagents, to import them together."""


class Beginning(NamedTuple):
    """What a session says of where it began.

    `first_message` is an id that its forks have too. `commits` were in its repository.
    `made_from` is the id and the file of the session that it was forked or spawned from.
    `folder_digest` is a SHA-256, for a program that names the folder in no other way.
    """

    session: str | None = None
    folder: str | None = None
    repository_url: str | None = None
    was_in_a_repository: bool = False
    commits: Sequence[str] = ()
    first_message: str | None = None
    made_from: tuple[str, Path | None] | None = None
    folder_digest: str | None = None


class HookCommand(NamedTuple):
    """The command that starts a capture. `script` runs it, and warns the user of trouble."""

    arguments: list[str]
    script: Path

    @property
    def for_a_shell(self) -> str:
        return f"{shlex.join(['sh', str(self.script), *self.arguments])} 2>/dev/null || true"


class InstalledHook(NamedTuple):
    """The commands that are hooked. `needs` is what the user has to do; `is_off` until then."""

    commands: list[list[str]]
    needs: str | None = None
    is_off: bool = False


class Hook(NamedTuple):
    """How to have a program start a capture after each turn, and find Apeira's MCP server.

    `edits` plans for its settings to have this command, or none. Unless `is_always_added`, a
    program is hooked only if it is on this machine.
    """

    edits: Callable[[HookCommand | None], list[Edit]]
    installed: Callable[[], InstalledHook]
    is_always_added: bool = False


class Resumption(NamedTuple):
    """The entries to write as a new session, which gets the UUID `id` and runs in `folder`."""

    entries: Sequence[AgentEntry]
    origin: Origin
    id: str
    folder: Path
    title: str


class NewSession(NamedTuple):
    """A session that `save` puts at `path`, and that `command` continues."""

    id: str
    path: Path
    save: Callable[[], None]
    command: list[str]
    first_message: str | None = None


@dataclass(frozen=True, kw_only=True)
class Program(Format):
    """A coding agent: where its sessions are, and how to hook it and write a session for it."""

    is_from_an_agent: bool = True
    executable: str
    home: Callable[[], Path]
    """Return the folder of its settings."""
    places: Callable[[], list[Path]]
    """List the folders or files that hold its sessions, whether or not they exist."""
    sessions_in: Callable[[Path], Iterable[Path]]
    """List the sessions in one of those places."""
    beginning: Callable[[SourceFile], Beginning]
    hook: Hook | None = None
    write: Callable[[Resumption], NewSession] | None = None


def folder_from(variable: str, default: Path) -> Path:
    """Return the folder that an environment variable names, or else the default."""
    return Path(os.environ.get(variable) or default).expanduser().absolute()


def files_matching(*patterns: str) -> Callable[[Path], Iterator[Path]]:
    """Build a `sessions_in` for a program that keeps each session in a file."""
    return lambda folder: (path for pattern in patterns for path in folder.glob(pattern))
