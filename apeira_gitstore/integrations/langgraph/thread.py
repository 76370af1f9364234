"""The index of one thread: its messages, lists of messages, checkpoints and writes.

A list of messages is stored as its last link. A link names a message and the link before it, so a
list that grows by one message adds one link, however many checkpoints hold it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from langgraph.checkpoint.base import WRITES_IDX_MAP

from apeira_gitstore.integrations.langgraph.message_lists import StoredMessage
from apeira_gitstore.integrations.native import Native, damaged
from apeira_gitstore.integrations.timeline import Timeline

MESSAGE, CHECKPOINT = "langgraph.message", "langgraph.checkpoint"
WRITES, DROPPED = "langgraph.writes", "langgraph.dropped"

Key = tuple[str, str]
"""A checkpoint's namespace and id."""


class Link(NamedTuple):
    """The end of a list. Its id is that of the event that holds it, a colon and a number."""

    before: str | None
    message: str


class MessageList(NamedTuple):
    """The messages up to a link, with their entries' ids and their states."""

    link: str | None
    ids: list[str]
    messages: list[StoredMessage]
    states: list[object]


NO_MESSAGES = MessageList(None, [], [], [])


@dataclass(frozen=True, slots=True)
class Saved:
    """A checkpoint as it is stored. `channels` and `metadata` are typed JSON."""

    native: Native
    key: Key
    parent: str | None
    metadata: Any
    channels: dict[str, Any]


class Thread(Timeline):
    def __init__(self) -> None:
        super().__init__()
        self.checkpoints: dict[str, dict[str, Saved]] = defaultdict(dict)
        self.saved: dict[str, Saved] = {}  # By entry, dropped ones included.
        self.writes: dict[Key, list[Native]] = defaultdict(list)
        self.links: dict[str, Link] = {}
        self.link_ids: dict[Link, list[str]] = defaultdict(list)
        self.unread: list[Native] = []
        self.messages: dict[str, StoredMessage] = {}
        self.copies_of_plain = Counter[str]()  # By content.
        self.last_list = NO_MESSAGES
        self.alike: dict[object, list[str]] = defaultdict(list)
        self.made_by_task: dict[str, list[str]] = defaultdict(list)  # Messages of subgraphs.
        self.made_by_writes: dict[str, list[str]] = {}  # By the entry of the writes.
        self._just_added: list[str] = []
        self._dropped_at: dict[Key, int] = {}

    def note(self, native: Native) -> None:
        if native.kind == MESSAGE:
            self.unread.append(native)
            self._just_added.append(native.id)
        elif native.kind == DROPPED:
            for namespace, id in native.value:
                self._dropped_at[namespace, id] = native.written
        elif native.kind in (CHECKPOINT, WRITES):
            value = native.value
            key = value["namespace"], value["id"]
            if task := key[0].partition("|")[0].rpartition(":")[2]:
                self.made_by_task[task] += self._just_added
            elif native.kind == WRITES:
                self.made_by_writes[native.id] = self._just_added
            self._just_added = []
            for number, (before, message) in enumerate(value.get("links", ())):
                link = Link(link_id(native.id, before), message)
                self.links[f"{native.id}:{number}"] = link
                self.link_ids[link].append(f"{native.id}:{number}")
            if native.kind == WRITES:
                self.writes[key].append(native)
            else:
                saved = Saved(native, key, value["parent"], value["metadata"], value["channels"])
                self.saved[native.id] = saved
                other = self.checkpoints[key[0]].get(key[1])
                if other is None or other.native.written < native.written:
                    self.checkpoints[key[0]][key[1]] = saved

    def checkpoint(self, namespace: str, id: str | None) -> Saved | None:
        """Return a checkpoint, or with no id the latest."""
        found = self.checkpoints.get(namespace, {})
        candidates = [id] if id else sorted(found, reverse=True)
        kept = (found[each] for each in candidates if each in found)
        return next((each for each in kept if self._is_kept(each.key, each.native)), None)

    def all_checkpoints(self) -> Iterator[Saved]:
        found = (saved for each in self.checkpoints.values() for saved in each.values())
        return (each for each in found if self._is_kept(each.key, each.native))

    def pending_writes(self, key: Key) -> list[tuple[str, str, Any, str]]:
        """List a checkpoint's writes in LangGraph's order: task, channel, typed JSON and entry."""
        found: dict[tuple[str, int], tuple[str, str, Any, str]] = {}
        for native in sorted(self.writes.get(key, ()), key=lambda each: each.written):
            stored = native.value
            for number, (channel, value) in enumerate(stored["writes"]):
                place = stored["task"], WRITES_IDX_MAP.get(channel, number)
                # Only an error, an interrupt and the like replace an earlier write.
                if (place[1] < 0 or place not in found) and self._is_kept(key, native):
                    found[place] = stored["path"], channel, value, native.id
        in_order = sorted(found, key=lambda place: (found[place][0], *place))
        return [(place[0], *found[place][1:]) for place in in_order]

    def pending_messages(self, key: Key, after: tuple[str, str] = ("", "")) -> list[str]:
        """List the new messages of a checkpoint's writes, from a task's path and id on."""
        tasks = {(e.value["path"], e.value["task"], e.written): e for e in self.writes.get(key, ())}
        later = (tasks[place] for place in sorted(tasks) if place[:2] > after)
        return [id for each in later for id in self.made_by_writes.get(each.id, ())]

    def message(self, id: str) -> StoredMessage:
        if id not in self.messages:
            raise damaged(id)
        return self.messages[id]

    def message_list(self, last_link: str | None) -> MessageList:
        """Follow a list's links. The longest list that was read lately is kept, to build on."""
        known, link, new_ids = self.last_list, last_link, list[str]()
        while link and link != known.link:
            if link not in self.links or len(new_ids) > len(self.links):
                raise damaged(link.partition(":")[0])
            link, id = self.links[link]
            new_ids.append(id)
        start = known if link else NO_MESSAGES
        new = [self.message(id) for id in reversed(new_ids)]
        states = start.states + [each.state for each in new]
        found = MessageList(last_link, start.ids + new_ids[::-1], start.messages + new, states)
        if 2 * len(states) > len(known.ids):
            self.last_list = found
        return found

    def _is_kept(self, key: Key, native: Native) -> bool:
        return native.written > self._dropped_at.get(key, 0)


def link_id(event: str, link: str | int | None) -> str | None:
    """Complete a link's id. An event names its own links by number alone."""
    return f"{event}:{link}" if isinstance(link, int) else link
