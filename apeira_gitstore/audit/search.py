"""Searching the text of entries."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import orjson

from apeira import ApeiraError
from apeira.backend import Record
from apeira_gitstore.audit.tips import each_node, named_tips
from apeira_gitstore.format.description import is_notable, shown_kind, text_of_entry
from apeira_gitstore.format.strings import strings_in
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.progress import Progress
from apeira_gitstore.store.git_store import GitStore


@dataclass(frozen=True, slots=True)
class Hit:
    """An entry's first matching line. The match is `line[start:end]`."""

    branch: str
    entry_id: str
    kind: str
    timestamp: int
    line: str
    start: int
    end: int


async def search(
    store: GitStore,
    pattern: str,
    *,
    ignore_case: bool = False,
    nested: bool = True,
    progress: Progress | None = None,
) -> list[Hit]:
    """Find the entries that match a regular expression, once each, kept work included."""
    try:
        compiled = re.compile(pattern, re.MULTILINE | (re.IGNORECASE if ignore_case else 0))
    except (re.error, OverflowError) as error:
        raise ApeiraError(
            f"That is not a regular expression: {error}. Escape its special characters."
        ) from None

    def work(history: GitHistory) -> list[Hit]:
        hits: dict[tuple[str, bytes], Hit] = {}
        for named, node in each_node(named_tips(history, progress, nested)):
            for record in node.records:
                if hit := _hit(record, compiled, named.name):
                    hits.setdefault((record.origin, record.data), hit)
        return list(hits.values())

    return await store.backend.run(work)


def _hit(record: Record, pattern: re.Pattern[str], branch: str) -> Hit | None:
    data = record.value
    for text in _searchable_texts(record, data):
        if match := pattern.search(text):
            start = text.rfind("\n", 0, match.start()) + 1
            line = text[start:].partition("\n")[0]
            span = match.start() - start, min(match.end() - start, len(line))
            kind = shown_kind(record.to_entry())
            return Hit(branch, record.id, kind, record.timestamp, line, *span)
    return None


def _searchable_texts(record: Record, data: Any) -> Iterator[str]:
    if is_notable(record.type, data):
        yield (text := text_of_entry(record.type, data))
        if "\\" in text:  # Arguments and results are often JSON inside JSON.
            is_item = record.type == "input"
            nested = [data.get("arguments"), data.get("output")] if is_item else data
            yield from (each for _, each in strings_in(nested))
    if b'"instructions"' in record.meta:
        match orjson.loads(record.meta):
            case {"setup": {"instructions": str(instructions)}}:
                yield instructions
