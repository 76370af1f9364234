"""Converting a graph's state to JSON and back, with each message stored once."""

import sys
from typing import Any

# The classes of these modules must be loaded before a state that holds them can be read.
import langchain_core.documents.base
import langchain_core.messages.utils  # noqa: F401
from langgraph.store.base import Item as StoreItem
from langgraph.types import Send

from apeira.backend import Record
from apeira_gitstore.format import injected
from apeira_gitstore.integrations.langgraph.message_lists import (
    StoredMessage,
    are_equal,
    starts_with,
    state_of,
)
from apeira_gitstore.integrations.langgraph.messages import (
    Message,
    entries_for,
    is_message,
    is_summary,
)
from apeira_gitstore.integrations.langgraph.thread import (
    MESSAGE,
    NO_MESSAGES,
    Link,
    Thread,
    link_id,
)
from apeira_gitstore.integrations.native import Native, damaged
from apeira_gitstore.integrations.timeline import Draft
from apeira_gitstore.integrations.typed_json import STANDARD, TYPE, Conversion, TypedJson
from apeira_gitstore.sources.common.conversation import NewEntry

_SAME = "same"


def _conversions() -> dict[type, Conversion]:
    def by_slots(kind: Any) -> Conversion:
        return Conversion(
            lambda value: {name: getattr(value, name) for name in kind.__slots__},
            lambda fields: kind(**fields),
        )

    found = STANDARD | {Send: by_slots(Send), StoreItem: by_slots(StoreItem)}
    if numpy := sys.modules.get("numpy"):
        found[numpy.ndarray] = Conversion(
            lambda array: [array.ravel().tolist(), array.dtype.str, array.shape],
            lambda parts: numpy.array(parts[0], parts[1]).reshape(parts[2]),
        )
        scalars = (each for each in numpy.sctypeDict.values() if numpy.dtype(each).kind in "biufU")
        found |= {e: Conversion(e.item, e) for e in scalars if e is not numpy.longdouble}
    return found


class Values(TypedJson):
    """Converts values that share nothing with others, such as the fields of one message."""

    def __init__(self) -> None:
        super().__init__(_conversions())


class StateReader(Values):
    """Decodes the values of one event."""

    def __init__(self, thread: Thread, event: str) -> None:
        super().__init__()
        self._thread, self._event = thread, event
        _read_new_messages(thread)

    def decode(self, value: Any) -> Any:
        match value:
            case {"$type": "messages", "value": link}:
                found = self._thread.message_list(link_id(self._event, link))
                return [each.copy() for each in found.messages]
            case {"$type": "message", "value": id}:
                return self._thread.message(id).copy()
            case {"$type": "same", "value": [event, channel]}:
                if event not in self._thread.saved:
                    raise damaged(event)
                earlier = self._thread.saved[event].channels[channel]
                return StateReader(self._thread, event).decode(earlier)
        return super().decode(value)


class StateWriter(Values):
    """Encodes the values of one event, and adds the messages that the draft's branch lacks.

    The event must hold `links`. `held` has the ids of the messages in its values, and `continued`
    those of the stored links that its lists pass through.
    """

    def __init__(self, thread: Thread, draft: Draft, namespace: str) -> None:
        super().__init__()
        self.links: list[tuple[str | int | None, str]] = []
        self.held: set[str] = set()
        self.continued: set[str | int | None] = set()
        self.lists: dict[object, list[str]] = {}  # By their last links.
        self._thread, self._draft, self._is_in_subgraph = thread, draft, bool(namespace)
        self.new: dict[str, Native] = {}
        self._contents: dict[str, str] = {}  # Of the new objects.
        self._added: dict[object, list[tuple[str, object]]] = {}
        self._own_links: dict[tuple[str | int | None, str], int] = {}
        _read_new_messages(thread)

    def encode(self, value: Any, depth: int = 0) -> Any:
        if is_message(value):
            return {TYPE: "message", "value": self._store(value, set())}
        if type(value) is list and value and (last_link := self._store_list(value)) is not None:
            return {TYPE: "messages", "value": last_link}
        return super().encode(value, depth)

    def records_of(self, message: str) -> tuple[Record, ...]:
        return (self.new.get(message) or self._thread.natives[message]).records

    def is_stored_message(self, id: str) -> bool:
        return id in self._thread.messages or id in self.new

    def plain_forms_of(self, id: str) -> list[str]:
        """List the `dict`s that have the content of a message with no entries of its own."""
        if not self.records_of(id)[0].is_event:
            return []
        if (content := self._contents.get(id)) is None and id not in self.new:
            content = str(getattr(self._thread.message(id).copy(), "content", None))
        return self._plain_with(content)

    def _plain_with(self, content: str | None) -> list[str]:
        alike = self._thread.alike.get((content,), ())
        return [id for id in alike if isinstance(self._thread.messages[id].state, dict)]

    def _store_list(self, values: list[Any]) -> str | int | None:
        """Return a list's last link, or `None` if it holds other things than messages."""
        known = self._thread.last_list
        link: str | int | None = known.link
        if not (known.link and self._has_link(known.link) and starts_with(values, known.states)):
            known, link = NO_MESSAGES, None
        if not all(map(is_message, rest := values[len(known.ids) :])):
            return None
        ids, used = known.ids.copy(), set(known.ids)
        self.held |= used
        self.continued.add(link)
        for message in rest:
            ids.append(self._store(message, used))
            self.continued.add(link := self._link(link, ids[-1]))
        self.lists[link] = ids
        return link

    def _store(self, message: Message, used: set[str]) -> str:
        """Return the id of a message's entry. Equal messages in one list each get their own."""
        thread, key, state = self._thread, _rough_key(message), state_of(message)
        stored = [(id, thread.messages[id].state) for id in thread.alike.get(key, ())]
        stored += self._added.get(key, ())
        equal = [id for id, other in stored if id not in used and are_equal(state, other)]
        if (id := next(filter(self._draft.has, equal), None)) is None:
            if equal:  # From another branch. Git keeps one copy of its files.
                self._draft.add_records(thread.natives[id := equal[0]].records)
            else:
                earlier = stored[0][0] if stored and isinstance(key, str) else None
                entries = self._entries_for(message, earlier)
                native = self._draft.add(MESSAGE, Values().encode(message), entries)
                self.new[id := native.id] = native
                if not isinstance(message, dict):
                    self._contents[id] = str(message.content)
                self._added.setdefault(key, []).append((id, state))
        used.add(id)
        self.held.add(id)
        return id

    def _entries_for(self, message: Message, earlier_version: str | None) -> list[NewEntry]:
        """Convert a new message, such that each prompt and each reply's tokens count once."""
        if not isinstance(message, dict) and self._is_copy_of_plain(str(message.content)):
            return []
        entries = entries_for(message, with_usage=not earlier_version)
        for each in (each for each in entries if each.data.get("role") == "user"):
            if self._is_in_subgraph or is_summary(message):
                each.meta[injected.KEY] = True
            elif earlier_version:
                each.meta["turn"] = earlier_version
        return entries

    def _is_copy_of_plain(self, content: str) -> bool:
        """Whether a `dict` has been shown with this content, and not yet made into an object."""
        return len(self._plain_with(content)) > self._thread.copies_of_plain[content]

    def _link(self, before: str | int | None, message: str) -> str | int:
        if not isinstance(before, int):
            for id in self._thread.link_ids.get(Link(before, message), ()):
                if self._has_link(id):
                    return id
        if (before, message) not in self._own_links:
            self._own_links[before, message] = len(self.links)
            self.links.append((before, message))
        return self._own_links[before, message]

    def _has_link(self, id: str) -> bool:
        return self._draft.has(id.rpartition(":")[0])


def same_as(event: str, channel: str) -> dict[str, Any]:
    """Stand for the value that a channel has in an earlier checkpoint."""
    return {TYPE: _SAME, "value": [event, channel]}


def _read_new_messages(thread: Thread) -> None:
    if thread.unread:
        values = Values()
        decoded = [(each.id, values.decode(each.value)) for each in thread.unread]
        thread.unread = []
        for id, message in decoded:
            thread.messages[id] = StoredMessage(message)
            thread.alike[_rough_key(message)].append(id)
            if thread.natives[id].records[0].is_event and not isinstance(message, dict):
                thread.copies_of_plain[str(message.content)] += 1


def _rough_key(message: Message) -> object:
    """Return a message's id, or for one that has none, something that equal ones share."""
    fields = message if isinstance(message, dict) else vars(message)
    return id if isinstance(id := fields.get("id"), str) else (str(fields["content"]),)
