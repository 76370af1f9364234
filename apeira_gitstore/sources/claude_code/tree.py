"""Linking the lines of a Claude Code session, by `parentUuid`, into lines of history.

Two lines with the same parent are usually not a fork, but parallel tool calls or metadata.
A fork is a new prompt or reply at a point that already has one after it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from apeira.backend import Node
from apeira_gitstore.sources.claude_code.lines import LineConverter, blocks_in, is_message, reply_id
from apeira_gitstore.sources.common import conversation as make
from apeira_gitstore.sources.common import resumed
from apeira_gitstore.sources.common.conversation import NewEntry
from apeira_gitstore.sources.common.source_file import Line, NeedsWholeFile, SourceFile


@dataclass(eq=False)
class _Link:
    """A message line, linked to the next in its thread.

    `tip` is the history up to it. `starts` says that it begins a prompt or a reply.
    """

    tip: Node
    starts: bool = False
    reply_id: str | None = None
    entry_ids: list[str] = field(default_factory=list)
    next: "_Link | None" = None

    def end(self, *, before_a_start: bool) -> "_Link":
        link = self
        while link.next and not (before_a_start and link.next.starts):
            link = link.next
        return link


class SessionTree:
    """Builds the history of the conversation `name`. `extras` adds entries after a line's own."""

    def __init__(
        self,
        source: SourceFile,
        name: str,
        identity: Callable[[Line], object],
        extras: Callable[[list[NewEntry]], list[NewEntry]],
    ) -> None:
        self.time = 0
        self._source, self._name, self._identity, self._extras = source, name, identity, extras
        self._converter = LineConverter()
        self._root = _Link(make.new_root())
        self._current: _Link | None = None
        self._forks = [self._root]
        self._links: dict[object, _Link] = {}
        self._last: dict[bool, _Link] = {}  # The latest link, keyed by `isSidechain`.
        self._last_start: dict[bool, _Link] = {}
        self._seen: dict[object, list[object]] = defaultdict(list)
        self._compaction: dict[str, Any] = {}

    def tips(self) -> list[Node]:
        """List the ends of the threads, the current one first. Empty if there is no message."""
        links = [self._current, *self._forks] if self._current else []
        return list(dict.fromkeys(each.end(before_a_start=False).tip for each in links))

    def add(self, line: Line) -> None:
        uuid = line.get("uuid")
        is_side = bool(line.get("isSidechain"))
        parent = self._parent_of(line, is_side)
        if not is_message(line):
            kind = f"{line.get('type')} {line.get('subtype') or ''}".strip()
            self._source.bookkeeping[f"Claude Code {kind} line"] += 1
            self._links.setdefault(uuid or object(), parent)
            self._compaction = line.get("compactMetadata") or self._compaction
        elif uuid and line["message"].get("content") in self._seen[uuid]:
            self._source.bookkeeping["repeated Claude Code line"] += 1
        else:
            self.time = make.milliseconds(line.get("timestamp")) or self.time
            self._add_message(line, parent, is_side)

    def _add_message(self, line: Line, parent: _Link, is_side: bool) -> None:
        uuid, reply = line.get("uuid"), reply_id(line)
        last = parent.end(before_a_start=True)
        is_result = any(each.get("type") == "tool_result" for each in blocks_in(line))
        is_same_reply = reply is not None and reply in (parent.reply_id, last.reply_id)
        continues_reply = is_result or is_same_reply
        if continues_reply:
            last = last.end(before_a_start=False)
        preserved = self._preserved(last) if line.get("isCompactSummary") else []
        ids = [id for each in preserved for id in each.entry_ids]
        entries = resumed.with_own_id(self._converter.entries(line, last.tip, ids), line)
        entries += self._extras(entries)
        key = f"claude {self._identity(line) or self.time} {len(self._seen[uuid])}"
        tip = make.with_entries(last.tip, entries, self._name, key, self.time)
        self._seen[uuid].append(line["message"].get("content"))

        starts = not (continues_reply or line.get("isMeta"))
        own = takewhile(lambda node: node is not last.tip, tip.ancestry())
        ids = [record.id for node in own for record in node.records]
        link = _Link(tip, starts, last.reply_id if continues_reply else reply, ids)
        if last.next:
            self._forks.append(link)
        else:
            last.next = link
        self._links[uuid or object()] = self._last[is_side] = link
        if preserved:  # The program puts them after the summary, so what follows them follows it.
            preserved[-1].next = preserved[-1].next or link
            self._links |= {k: link for k, each in self._links.items() if each is preserved[-1]}
        if starts or is_side not in self._last_start:
            self._last_start[is_side] = link
        self._current = self._last_start.get(False, link)

    def _preserved(self, last: _Link) -> list[_Link]:
        """List the lines that the latest compaction kept as they are."""
        if self._source.bookmark:
            raise NeedsWholeFile
        compaction, self._compaction = self._compaction, {}
        uuids = (compaction.get("preservedMessages") or {}).get("uuids")
        if uuids:
            return [self._links[each] for each in uuids if self._seen[each]]
        segment = compaction.get("preservedSegment") or {}
        link, tail = (self._links.get(segment.get(each)) for each in ("headUuid", "tailUuid"))
        links = []
        while link and tail:
            links.append(link)
            link = None if link is tail else link.next
        return links

    def _parent_of(self, line: Line, is_side: bool) -> _Link:
        """Find a line's parent. If it is missing, use the previous line to keep the thread."""
        parent_id, previous = line.get("parentUuid"), self._last.get(is_side)
        if self._source.bookmark and self._links and line.get("uuid"):
            if parent_id not in self._links:
                raise NeedsWholeFile
        elif parent_id is None and line.get("type") == "user" and "parentUuid" in line:
            return previous if previous and line.get("isCompactSummary") else self._root
        return self._links.get(parent_id) or previous or self._root


def parents_first(lines: list[tuple[int, Line]]) -> Iterator[tuple[int, Line]]:
    """Yield the lines in file order, but delay any that precedes its parent until after it."""
    to_come = Counter(str(line.get("uuid")) for _, line in lines if line.get("uuid"))
    waiting: dict[str, list[tuple[int, Line]]] = defaultdict(list)
    for pair in lines:
        parent = str(pair[1].get("parentUuid"))
        if to_come[parent] and parent != pair[1].get("uuid"):
            waiting[parent].append(pair)
            continue
        ready = [pair]
        for each in ready:  # It grows by the children of each line.
            yield each
            uuid = str(each[1].get("uuid"))
            to_come[uuid] = 0
            ready += waiting.pop(uuid, ())
    yield from sorted((pair for pairs in waiting.values() for pair in pairs), key=lambda p: p[0])
