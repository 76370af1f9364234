"""The index of one thread: its messages, lists of messages, checkpoints and writes.

A list of messages is stored as its last link. A link names a message and the link before it, so a
list that grows by one message adds one link, however many checkpoints hold it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from langgraph.checkpoint.base import WRITES_IDX_MAP

from apeira_gitstore.integrations.langgraph.message_lists import StoredMessage
from apeira_gitstore.integrations.native import Native, damaged
from apeira_gitstore.integrations.timeline import Timeline

MESSAGE = "langgraph.message"
CHECKPOINT = "langgraph.checkpoint"
WRITES = "langgraph.writes"
DROPPED = "langgraph.dropped"

Key = tuple[str, str]
"""A checkpoint's namespace and id. The namespace is "" for the outermost graph."""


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

    @property
    def namespace(self) -> str:
        return self.key[0]

    @property
    def id(self) -> str:
        return self.key[1]


class Thread(Timeline):
    """An index of all that one LangGraph thread has stored, on any branch."""

    def __init__(self) -> None:
        super().__init__()
        self.checkpoints: dict[str, dict[str, Saved]] = defaultdict(dict)  # By namespace and id.
        self.saved: dict[str, Saved] = {}  # Checkpoints by entry id, dropped ones included.
        self.writes: dict[Key, list[Native]] = defaultdict(list)
        self.links: dict[str, Link] = {}
        self.link_ids: dict[Link, list[str]] = defaultdict(list)
        self.last_list = NO_MESSAGES

        # `state` decodes the `unread` messages when it needs them, and fills in the other three.
        self.unread: list[Native] = []
        self.messages: dict[str, StoredMessage] = {}
        self.by_rough_key: dict[object, list[str]] = defaultdict(list)
        self.made_from_dicts = Counter[str]()  # By content, the objects that a `dict` shows.

        self.made_by_task: dict[str, list[str]] = defaultdict(list)  # Messages of subgraphs.
        self.made_by_writes: dict[str, list[str]] = {}  # Messages, by the entry id of the writes.
        self._just_added: list[str] = []  # Messages since the last checkpoint or writes.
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
            self._note_who_added(native, value["namespace"])
            self._note_links(native, value.get("links", ()))
            if native.kind == WRITES:
                self.writes[key].append(native)
            else:
                self._note_checkpoint(
                    Saved(native, key, value["parent"], value["metadata"], value["channels"])
                )

    def _note_who_added(self, native: Native, namespace: str) -> None:
        """Attribute the messages just before a checkpoint or writes to their task or writes."""
        # A subgraph's namespace is `node:task`, followed by `|node:task` for each further level.
        task = namespace.partition("|")[0].rpartition(":")[2]
        if task:
            self.made_by_task[task] += self._just_added
        elif native.kind == WRITES:
            self.made_by_writes[native.id] = self._just_added
        self._just_added = []

    def _note_links(self, native: Native, links: Iterable[Any]) -> None:
        for number, (before, message) in enumerate(links):
            id = f"{native.id}:{number}"
            link = Link(link_id(native.id, before), message)
            self.links[id] = link
            self.link_ids[link].append(id)

    def _note_checkpoint(self, saved: Saved) -> None:
        self.saved[saved.native.id] = saved
        namespace, id = saved.key
        other = self.checkpoints[namespace].get(id)
        if other is None or other.native.written < saved.native.written:
            self.checkpoints[namespace][id] = saved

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
                index = WRITES_IDX_MAP.get(channel, number)
                place = stored["task"], index
                may_replace = index < 0  # True of an error, an interrupt and the like.
                if (may_replace or place not in found) and self._is_kept(key, native):
                    found[place] = stored["path"], channel, value, native.id
        in_order = sorted((path, task, index) for (task, index), (path, *_) in found.items())
        return [(task, *found[task, index][1:]) for _, task, index in in_order]

    def pending_messages(self, key: Key, after: tuple[str, str] = ("", "")) -> list[str]:
        """List the new messages of a checkpoint's writes. `after` is a task's path and id."""
        by_task = {}
        for writes in self.writes.get(key, ()):
            value = writes.value
            by_task[value["path"], value["task"], writes.written] = writes
        ids = []
        for path, task, written in sorted(by_task):
            if (path, task) > after:
                ids += self.made_by_writes.get(by_task[path, task, written].id, [])
        return ids

    def message(self, id: str) -> StoredMessage:
        if id not in self.messages:
            raise damaged(id)
        return self.messages[id]

    def message_list(self, last_link: str | None) -> MessageList:
        """Follow a list's links back to its start, or to the cached `last_list`."""
        known = self.last_list
        link = last_link
        new_ids: list[str] = []
        while link and link != known.link:
            if link not in self.links or len(new_ids) > len(self.links):
                raise damaged(link.partition(":")[0])
            link, id = self.links[link]
            new_ids.append(id)
        start = known if link else NO_MESSAGES
        new = [self.message(id) for id in reversed(new_ids)]
        states = start.states + [each.state for each in new]
        found = MessageList(last_link, start.ids + new_ids[::-1], start.messages + new, states)
        if 2 * len(states) > len(known.ids):  # A much shorter list is not worth caching instead.
            self.last_list = found
        return found

    def _is_kept(self, key: Key, native: Native) -> bool:
        return native.written > self._dropped_at.get(key, 0)


def link_id(event: str, link: str | int | None) -> str | None:
    """Complete a link's id. An event names its own links by number alone."""
    return f"{event}:{link}" if isinstance(link, int) else link
