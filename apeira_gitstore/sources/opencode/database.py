"""Reading OpenCode's SQLite file, without changing it or making the program wait."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path

from apeira.backend import parse_json
from apeira_gitstore.sources.common.protocol import Revision, folder_from, revision_of_file
from apeira_gitstore.sources.common.source_file import Line

_MAGIC = b"SQLite format 3\0"
_LOG_SUFFIX = "-wal"
_BYTES_IN_A_MESSAGE = 2000  # A guess is enough for showing progress and sharing out the work.
_REVISIONS = """
    SELECT session.id, count(message.id), session.time_updated,
        sum(message.time_updated), title, revert
    FROM session LEFT JOIN message ON message.session_id = session.id GROUP BY session.id"""
_SESSION = "SELECT id, parent_id, directory, title, revert, time_created FROM session WHERE id = ?"
_MESSAGES = "SELECT id, data FROM message WHERE session_id = ? ORDER BY time_created, id LIMIT ?"
_PARTS = "SELECT id, data FROM part WHERE message_id = ? ORDER BY id"


def path() -> Path:
    return _folder() / (os.environ.get("OPENCODE_DB") or "opencode.db")


def files() -> list[Path]:
    """List the database and its write-ahead log, where new turns appear first."""
    return [path(), _log_of(path())]


def sessions_in(database: Path) -> list[Path]:
    """List the sessions of a file, if that is OpenCode's database. Raise if it is unreadable."""
    if not (database.is_file() and _is_sqlite(database)):
        return []
    return [database / id for id in _revisions(database)]


def revision_of(session: Path) -> Revision:
    if not is_in_a_database(session):
        return revision_of_file(session)
    revision = _revisions(session.parent).get(session.name)
    if revision is None:
        raise FileNotFoundError(0, "OpenCode has deleted it")
    return revision


def has(session: Path) -> bool:
    return session.name in _revisions(session.parent)


def is_in_a_database(session: Path) -> bool:
    return session.parent.is_file()


def load(session: Path, *, only_the_start: bool = False) -> Line:
    """Read a session into the form that `opencode export` writes.

    `only_the_start` reads no more than its first two messages.
    """
    with _snapshot(session.parent) as connection:
        row = connection.execute(_SESSION, [session.name]).fetchone()
        if row is None:
            raise FileNotFoundError(0, "OpenCode has deleted it")

        def objects(query: str, *values: object) -> list[Line]:
            return [
                {**parse_json(data), "id": id} for id, data in connection.execute(query, values)
            ]

        infos = objects(_MESSAGES, session.name, 2 if only_the_start else -1)
        messages = [{"info": each, "parts": objects(_PARTS, each["id"])} for each in infos]
    id, parent, directory, title, revert, created = row
    info = {"id": id, "parentID": parent, "directory": directory, "title": title}
    info |= {"revert": parse_json(revert or "null"), "time": {"created": created}}
    return {"info": info, "messages": messages}


def sessions_with_a_message_at(database: Path, time: int) -> list[Path]:
    """List the sessions that have a message of this millisecond, the oldest first."""
    query = """SELECT session.id FROM session JOIN message ON message.session_id = session.id
        WHERE message.time_created = ? AND parent_id IS NULL ORDER BY session.time_created"""
    with _snapshot(database) as connection:
        return [database / id for (id,) in connection.execute(query, [time])]


def latest_model() -> Line | None:
    """Return the model that the latest prompt in any session was given to."""
    if not sessions_in(path()):
        return None
    query = """SELECT json_extract(data, '$.model') AS model FROM message
        WHERE model IS NOT NULL ORDER BY rowid DESC LIMIT 1"""
    with _snapshot(path()) as connection:
        row = connection.execute(query).fetchone()
    return parse_json(row[0]) if row else None


def _revisions(database: Path) -> dict[str, Revision]:
    return _revisions_at(database, _stamp(database), _stamp(_log_of(database)))


@lru_cache(maxsize=2)
def _revisions_at(database: Path, *stamps: object) -> dict[str, Revision]:
    """List every session's revision, once for each state of the files."""
    with _snapshot(database) as connection:
        tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
        if not tables >= {"session", "message", "part"}:
            return {}
        return {
            id: Revision((count, updated, *more), count * _BYTES_IN_A_MESSAGE, updated / 1000)
            for id, count, updated, *more in connection.execute(_REVISIONS)
        }


@contextmanager
def _snapshot(database: Path) -> Iterator[sqlite3.Connection]:
    """Open one read-only transaction. A failure is an `OSError`, as with any other file."""
    try:
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as connection:
            connection.text_factory = lambda text: text.decode(errors="replace")
            connection.execute("BEGIN")
            yield connection
    except sqlite3.Error as error:
        raise OSError(0, f"SQLite cannot read it ({error})") from error


def _stamp(file: Path) -> object:
    # Not the time of the last change of status: SQLite sets the log's owner whenever it opens it.
    try:
        status = file.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _is_sqlite(file: Path) -> bool:
    with file.open("rb") as opened:
        return opened.read(len(_MAGIC)) == _MAGIC


def _log_of(database: Path) -> Path:
    return database.with_name(database.name + _LOG_SUFFIX)


def _folder() -> Path:
    return folder_from("XDG_DATA_HOME", Path.home() / ".local/share") / "opencode"
