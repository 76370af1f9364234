"""The catalog's copy of the text of each entry, in a form that is quick to search."""

import marshal
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from isal.isal_zlib import crc32

from apeira import AgentEntry
from apeira_gitstore.catalog.section import Contents, Section
from apeira_gitstore.format.description import is_notable, text_of_entry
from apeira_gitstore.format.strings import strings_in

if TYPE_CHECKING:
    from apeira_gitstore.history.turns import EntryInContext

_BETWEEN = b"\xff"  # No text in UTF-8 has this byte.

_rendered: WeakKeyDictionary[Contents, list[tuple["EntryInContext", list[bytes]]]]
_rendered = WeakKeyDictionary()


class Place(NamedTuple):
    """The entry that a text is in. `version` tells apart the copies that were edited."""

    tip: str
    is_branch: bool
    entry_id: str
    kind: str
    timestamp: int
    version: tuple[str, int]


def texts_in(stored: tuple[bytes, bytes], literal: str) -> Iterator[tuple[Place, str]]:
    """Yield a conversation's texts that have `literal` in them, in order."""
    wanted = literal.encode()
    joined, _ = stored
    if wanted not in joined:
        return
    for place, text in encoded_texts(stored):
        if wanted in text:
            yield place, text.decode()


def encoded_texts(stored: tuple[bytes, bytes]) -> Iterator[tuple[Place, bytes]]:
    """Yield each text of a conversation's stored section, in UTF-8, with its place."""
    joined, places = stored
    return zip(map(Place._make, marshal.loads(places)), joined.split(_BETWEEN), strict=False)


def entry_texts(contents: Contents) -> list[tuple["EntryInContext", list[bytes]]]:
    """Pair each entry with its texts, in UTF-8. The first is the one that `log` shows."""
    if contents not in _rendered:
        _rendered[contents] = [
            (each, [text.encode(errors="replace") for text in _searchable(each.entry)])
            for each in contents.entries
        ]
    return _rendered[contents]


def _texts(contents: Contents) -> tuple[bytes, bytes]:
    """Build the section: all texts joined into one, and the place of each."""
    texts = []
    places = []
    for (entry, kind, _, _, node, _), own in entry_texts(contents):
        name, _, is_branch = contents.owners[node]
        checksum = crc32(own[0]) if own else 0
        version = entry.origin, checksum
        texts += own
        places += [(name, is_branch, entry.id, kind, entry.timestamp, version)] * len(own)
    return _BETWEEN.join(texts), marshal.dumps(places, 4)


def _searchable(entry: AgentEntry) -> Iterator[str]:
    type, data = entry.type, entry.data
    if is_notable(type, data):
        text = text_of_entry(type, data)
        yield text
        if "\\" in text:  # Arguments and results are often JSON inside JSON.
            nested = [data.get("arguments"), data.get("output")] if type == "input" else data
            for _, string in strings_in(nested, once=True):
                if not text.endswith(string):
                    yield string
    match entry.meta:
        case {"setup": {"instructions": str(instructions)}}:
            yield instructions


TEXTS = Section("texts", _texts)
