"""An entry as a file: its name and its contents."""

import hashlib
import re
from contextlib import suppress

import orjson

from apeira import AgentEntry, SessionError
from apeira.backend import Record, check_memory_for, parse_json
from apeira_gitstore.format.description import kind_of_entry

FOLDER = b"entries"
ANY_ENTRY_PATH = b"entries/0/0/0-.json"  # For a file whose path is not known.

_MOST_LINES = 100_000
_PATH = re.compile(rb"entries/\d+/\d+/(\d{1,18})-[^/]*\.json")
_RANDOM_UUID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-[45][0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")


def path_for(position: int, entry: AgentEntry) -> bytes:
    """Build an entry file's path, from digits and fixed words only, never the entry's text."""
    if position >= 10**18:
        raise SessionError("conflict", "An entry file has the last possible position. Rename it.")
    mark = mark_of_id(entry.id).decode()
    name = f"{position:06}-{kind_of_entry(entry.type, entry.data)}-{mark}.json"
    return FOLDER + f"/{position // 1024:03}/{position // 32 % 32:02}/{name}".encode()


def mark_of_id(entry_id: str) -> bytes:
    """Return the part of an entry's file name that stands for its id."""
    # Other ids are hashed, since many of them may start with the same characters.
    if _RANDOM_UUID.fullmatch(entry_id):
        return entry_id[:8].encode()
    return hashlib.sha256(entry_id.encode()).hexdigest()[:8].encode()


def mark_in(path: bytes) -> bytes:
    """Return the part of a path that stands for an entry's id, if it is an entry file's."""
    return path[-13:-5]


def position_in(path: bytes) -> int | None:
    """Parse the position from an entry file's path. Return `None` for any other path."""
    match = _PATH.fullmatch(path)
    return int(match[1]) if match else None


def label_in(path: bytes) -> bytes:
    """Return the kind and id part of a file name, which stay the same when the entry moves."""
    return path.partition(b"-")[2]


def encode(entry: AgentEntry) -> bytes:
    """Serialise an entry as the content of its file."""
    fields = {"id": entry.id, "type": entry.type, "timestamp": entry.timestamp, "data": entry.data}
    if entry.meta:
        fields["meta"] = entry.meta
    compact = orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE)
    # Indenting can make a deep value of many parts hundreds of times larger.
    if len(compact) > _MOST_LINES and sum(map(compact.count, b",[{")) > _MOST_LINES:
        return compact
    return orjson.dumps(fields, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def decode(content: bytes) -> Record:
    """Parse an entry file. Raise `ValueError` or `SessionError` if, say, an edit broke it."""
    check_memory_for(len(content))
    return Record.from_json(parse_json(content))


def entry_in(path: bytes, content: bytes) -> Record | None:
    """Return the entry in a file, or `None` if it is not an entry file or does not parse."""
    if position_in(path) is None:
        return None
    with suppress(ValueError, SessionError):
        return decode(content)
    return None
