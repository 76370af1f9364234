"""The catalog's index of terms, and its copy of what people and models have said.

The index has one row for each conversation and shard, so an erasure deletes a few whole rows, and a
search reads one shard for each term. "Spoken" text is the title and the messages of the user and
the assistant, as opposed to tool calls, their results and context.
"""

import struct
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple
from weakref import WeakKeyDictionary

from apeira_gitstore.catalog.section import SHARDS, Contents, Section
from apeira_gitstore.catalog.texts import entry_texts
from apeira_gitstore.format.injected import typed_text
from apeira_gitstore.format.recalled import has_record
from apeira_gitstore.format.tool_names import calls_of
from apeira_gitstore.format.words import Term, distinct_terms_in, neighbours_in, terms_in

TITLE = "title"
SPOKEN = ("user", "assistant")
CONTEXT = ("context", "system", "developer")

# A term's byte says where it occurs, and in its upper bits how often it was spoken.
IN_TOOLS = 1
IN_CONTEXT = 2
ONCE_SPOKEN = 4

_MOST_SPOKEN = 63
_TERMS_IN_A_SHARD = 2**32 // SHARDS
_TRAILER = struct.Struct("=Lqq")


class Extent(NamedTuple):
    """How many terms were spoken in a conversation, and the times of its first and last entry."""

    length: int
    first: int
    last: int


class Passages(NamedTuple):
    """A conversation's title and spoken messages, by column.

    `terms` holds the terms of all of them in a row, and `starts` has the index of each one's first.
    `unsearched` has the ids of the entries that are on no branch, or that only quote a search.
    """

    entry_ids: list[str]
    kinds: list[str]
    timestamps: list[int]
    texts: list[bytes]
    starts: list[int]
    terms: bytes
    unsearched: set[str]


def shard_of(term: Term) -> int:
    return term // _TERMS_IN_A_SHARD


def occurrence_in(shard: bytes, term: Term) -> int:
    """Return a term's byte from a conversation's shard, or 0 if it lacks the term."""
    count = (len(shard) - _TRAILER.size) // 5  # Four bytes for a term, and one for its byte.
    terms = memoryview(shard)[: 4 * count].cast("I")
    at = bisect_left(terms, term)
    return shard[4 * count + at] if at < count and terms[at] == term else 0


def extent_in(shard: bytes) -> Extent:
    return Extent._make(_TRAILER.unpack_from(shard, len(shard) - _TRAILER.size))


_indexed: WeakKeyDictionary[Contents, tuple[Passages, list[bytes]]] = WeakKeyDictionary()


def _passages(contents: Contents) -> tuple[object, ...]:
    return tuple(_index(contents)[0])


def _shards(contents: Contents) -> list[bytes]:
    return _index(contents)[1]


def _index(contents: Contents) -> tuple[Passages, list[bytes]]:
    if contents not in _indexed:
        _indexed[contents] = _read_entries(contents)
    return _indexed[contents]


def _read_entries(contents: Contents) -> tuple[Passages, list[bytes]]:
    unsearched = set(_unsearched(contents))
    spoken: list[tuple[str, str, int, bytes]] = []
    tools: list[bytes] = []
    context: list[bytes] = []
    times: list[int] = []
    for each, texts in entry_texts(contents):
        entry = each.entry
        if entry.id in unsearched or not texts:
            continue
        times.append(entry.timestamp)
        if each.kind in SPOKEN:
            said = typed_text(entry.data).encode() if each.kind == "user" else texts[0]
            spoken.append((entry.id, each.kind, entry.timestamp, said))
            if said == texts[0]:
                texts = texts[1:]
        if each.kind in CONTEXT or each.kind in SPOKEN:
            context += texts
        else:
            tools += texts

    # The title is the first passage. A hit on it points to the first message.
    title = contents.conversation.info.title if times else None
    if spoken:
        first_id, _, first_time, _ = spoken[0]
    else:
        first_id = ""
        first_time = min(times, default=0)
    spoken.insert(0, (first_id, TITLE, first_time, (title or "").encode(errors="replace")))

    ids, kinds, timestamps, texts = map(list, zip(*spoken, strict=True))
    rows = list(map(terms_in, texts))
    terms = array("I", [term for row in rows for term in row])
    starts = list(accumulate(map(len, rows[:-1]), initial=0))
    passages = Passages(ids, kinds, timestamps, texts, starts, terms.tobytes(), unsearched)
    extent = Extent(len(terms), min(times, default=0), max(times, default=0))
    return passages, _sharded(_occurrences(terms, tools, context), extent)


def _unsearched(contents: Contents) -> Iterator[str]:
    """Yield the ids of the entries that a search skips.

    Those are on no branch, or belong to an agent's own search of past conversations.
    """
    calls: dict[str, str] = {}
    searches: dict[str, str] = {}  # Calls with no result yet: a search must not find itself.
    for each, texts in entry_texts(contents):
        entry = each.entry
        if each.node not in contents.current_nodes:
            yield entry.id
        elif each.kind == "call":
            calls |= {call["call_id"]: entry.id for call in calls_of(entry.data)}
            if each.tool == "search":
                searches[entry.data["call_id"]] = entry.id
        elif each.kind not in SPOKEN and texts and has_record(texts[0]):
            yield entry.id
            if each.kind == "result" and entry.data["call_id"] in calls:
                yield calls[entry.data["call_id"]]
        elif each.kind == "result":
            searches.pop(entry.data["call_id"], None)
    yield from searches.values()


def _occurrences(spoken: "array[int]", tools: list[bytes], context: list[bytes]) -> dict[Term, int]:
    """Map each term to its byte."""
    found = dict.fromkeys(distinct_terms_in(b" ".join(tools)), IN_TOOLS)
    for term in distinct_terms_in(b" ".join(context)):
        found[term] = found.get(term, 0) | IN_CONTEXT
    for term, count in Counter([*spoken, *neighbours_in(spoken)]).items():
        found[term] = found.get(term, 0) | ONCE_SPOKEN * min(count, _MOST_SPOKEN)
    return found


def _sharded(occurrences: dict[Term, int], extent: Extent) -> list[bytes]:
    """Encode each shard as its sorted terms, a byte for each, and the extent."""
    terms = array("I", sorted(occurrences))
    values = bytes(map(occurrences.__getitem__, terms))
    trailer = _TRAILER.pack(*extent)
    cuts = [bisect_left(terms, number * _TERMS_IN_A_SHARD) for number in range(SHARDS + 1)]
    return [
        terms[start:end].tobytes() + values[start:end] + trailer for start, end in pairwise(cuts)
    ]


PASSAGES = Section("passages", _passages)
WORDS = Section("words", _shards, is_sharded=True)
