"""The catalog's copy of the text of each entry, in a form that is quick to search."""

import marshal
from collections.abc import Iterator
from typing import NamedTuple

from isal.isal_zlib import crc32

from apeira import AgentEntry
from apeira_gitstore.catalog.section import Contents, Section
from apeira_gitstore.format.description import is_notable, text_of_entry
from apeira_gitstore.format.strings import strings_in

_BETWEEN = b"\xff"  # No text in UTF-8 has this byte.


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
    joined, places = stored
    wanted = literal.encode()
    if joined and wanted in joined:
        for place, text in zip(marshal.loads(places), joined.split(_BETWEEN), strict=True):
            if wanted in text:
                yield Place(*place), text.decode()


def _texts(contents: Contents) -> tuple[bytes, bytes]:
    texts, places = [], []
    for entry, kind, _, _, node, _ in contents.entries:
        name, _, is_branch = contents.owners[node]
        own = [each.encode(errors="replace") for each in _searchable(entry)]
        version = entry.origin, crc32(own[0]) if own else 0
        texts += own
        places += [(name, is_branch, entry.id, kind, entry.timestamp, version)] * len(own)
    return _BETWEEN.join(texts), marshal.dumps(places, 4)


def _searchable(entry: AgentEntry) -> Iterator[str]:
    type, data = entry.type, entry.data
    if is_notable(type, data):
        yield (text := text_of_entry(type, data))
        if "\\" in text:  # Arguments and results are often JSON inside JSON.
            nested = [data.get("arguments"), data.get("output")] if type == "input" else data
            yield from (
                each for _, each in strings_in(nested, once=True) if not text.endswith(each)
            )
    match entry.meta:
        case {"setup": {"instructions": str(instructions)}}:
            yield instructions


TEXTS = Section("texts", _texts)
