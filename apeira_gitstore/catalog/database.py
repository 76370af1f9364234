"""The catalog's file: values with checksums, in SQLite. Blocking I/O.

It has a rollback journal, so nothing deleted lingers in a log, and a read-only folder can be read.
"""

import marshal
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import zstandard
from isal.isal_zlib import crc32

from apeira.backend import disk

LOCK_WAIT_SECONDS = 5.0

_LAYOUT = 2
# With smaller pages, a long conversation's shard would spill into one of its own.
_SETTINGS = (
    "page_size = 16384",
    "secure_delete = ON",
    "synchronous = NORMAL",
    "auto_vacuum = FULL",
)
_TABLES = (
    "CREATE TABLE state (key TEXT PRIMARY KEY, value BLOB)",
    """CREATE TABLE parts (
        namespace BLOB, section TEXT, version TEXT, updated INTEGER, value BLOB,
        PRIMARY KEY (namespace, section))""",
    "CREATE INDEX latest ON parts (updated DESC, namespace) WHERE updated IS NOT NULL",
    """CREATE TABLE shards (
        number INTEGER, namespace BLOB, checksum INTEGER, value BLOB,
        PRIMARY KEY (number, namespace)) WITHOUT ROWID""",
    "CREATE TABLE notes (kind TEXT, key TEXT, value BLOB, PRIMARY KEY (kind, key))",
    """CREATE TABLE mentions (
        namespace BLOB, kind TEXT, key TEXT, PRIMARY KEY (namespace, kind, key))""",
    f"PRAGMA user_version = {_LAYOUT}",
)
# These say that the file cannot be used now. Any other error means that it is damaged.
_NOT_DAMAGE = ("BUSY", "LOCKED", "READONLY", "CANTOPEN", "FULL", "IOERR", "PERM", "NOMEM")


class Unavailable(Exception):
    """The file is locked, read-only, full or damaged. The commits can answer without it."""


class Database:
    """Opens the file for each use, so that deleting it at any time does no harm."""

    def __init__(self, own_folder: Path) -> None:
        self.path = own_folder / "catalog.sqlite"
        self._wait_seconds = LOCK_WAIT_SECONDS

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._connected("rw") as connection:
            connection.execute("BEGIN")
            if not self._has_tables(connection):
                raise Unavailable
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with suppress(OSError):
            disk.make_folders(self.path.parent)
        with self._connected("rwc") as connection:
            for setting in _SETTINGS:
                connection.execute(f"PRAGMA {setting}")
            connection.execute("BEGIN IMMEDIATE")
            if not self._has_tables(connection):
                disk.share(self.path)
                for statement in _TABLES:
                    connection.execute(statement)
            yield connection
            connection.execute("COMMIT")

    def delete(self) -> None:
        for path in (self.path, Path(f"{self.path}-journal")):
            path.unlink(missing_ok=True)

    @contextmanager
    def _connected(self, mode: str) -> Iterator[sqlite3.Connection]:
        connection = None
        try:
            address = f"{self.path.as_uri()}?mode={mode}"
            connection = sqlite3.connect(
                address, timeout=self._wait_seconds, isolation_level=None, uri=True
            )
            yield connection
        except (sqlite3.Error, UnicodeDecodeError) as error:
            name = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
            if name.startswith("BUSY"):
                self._wait_seconds = 0  # A query waits for the lock only once.
            if not name.startswith(_NOT_DAMAGE):
                with suppress(OSError):
                    self.delete()
            raise Unavailable from error
        finally:
            if connection:
                connection.close()

    def _has_tables(self, connection: sqlite3.Connection) -> bool:
        (layout,) = connection.execute("PRAGMA user_version").fetchone()
        if layout not in (0, _LAYOUT):
            raise sqlite3.DatabaseError("another release's layout")
        return bool(layout)


def packed(value: Any, *key: str) -> bytes:
    """Encode plain data, with a checksum that also covers the key it is stored under."""
    content = zstandard.compress(marshal.dumps(value, 4), 6)
    return _checksum(content, key) + content


def unpacked(stored: object, *key: str) -> Any:
    """Decode what `packed` made. SQLite itself does not notice a changed byte in a value."""
    if not isinstance(stored, bytes) or stored[:4] != _checksum(memoryview(stored)[4:], key):
        raise sqlite3.DatabaseError("a wrong checksum")
    return marshal.loads(zstandard.decompress(memoryview(stored)[4:]))


def _checksum(content: bytes | memoryview, key: Sequence[str]) -> bytes:
    return crc32(content, crc32(os.fsencode(" ".join(key)))).to_bytes(4)
