"""Hiding, showing and ordering a branch's messages, so that they are those of the graph's state."""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any

from apeira import AgentEntry
from apeira.backend import Record, hide_entry, is_hiding, without_hidden
from apeira_gitstore.integrations.langgraph.state import StateWriter
from apeira_gitstore.integrations.langgraph.thread import Key, Saved, Thread, link_id
from apeira_gitstore.integrations.timeline import Draft
from apeira_gitstore.integrations.typed_json import TYPE

_MAIN = "messages"


def follow_state(
    thread: Thread,
    draft: Draft,
    parent: Saved,
    channels: dict[str, Any],
    writer: StateWriter,
    given: set[str],
    pending: list[str],
) -> None:
    """Show the state's messages in order, then the `pending`, and no others but the `given`."""
    before = [link_id(parent.native.id, each) for each in _links(parent.channels)]
    lists = [writer.lists[each] for each in _links(channels)]
    if not (before or lists):
        return None
    held = given.union(*lists) if _MAIN in channels else writer.held
    order = max(lists, key=len, default=[]) + [id for id in pending if id not in held]
    # Most steps only add to a list, and then only the end of the branch needs a look.
    if len(before) == 1 == len(lists) and before[0] in writer.continued:
        last = thread.links[str(before[0])].message
        recent = [*takewhile(lambda each: each.id != last, draft.tip.latest_first())][::-1]
        added = [*takewhile(last.__ne__, reversed(order))][::-1]
        if not any(is_hiding(each.type) for each in recent):
            branch = _Messages(recent, writer)
            if all(shown := branch.showing(added)):
                return branch.arrange(draft, held | {*shown}, shown)
    branch = _Messages([*draft.tip.latest_first()][::-1], writer)
    shown = branch.showing([*order, *sorted(held.difference(order))])
    return branch.arrange(draft, set(shown), shown[: len(order)])


def place_writes(
    thread: Thread, draft: Draft, key: Key, task: tuple[str, str], writer: StateWriter
) -> None:
    """Put a task's new messages where LangGraph does, or hide them if it has moved on without."""
    outer = (thread.saved.get(each.id) for each in draft.tip.latest_first())
    latest = next((each for each in outer if each and not each.key[0]), None)
    if latest and latest.key > key:
        if is_followed(latest):
            _hide(draft, "remove", writer, writer.new)
    elif (later := _entries(writer, thread.pending_messages(key, after=task))) and (
        own := _entries(writer, writer.new)
    ):
        draft.add_records([Record.of(hide_entry("remove", (), {later[0].origin: own}))])


def hide_subgraph(
    thread: Thread, draft: Draft, saved: Saved | None, task: str, writer: StateWriter
) -> None:
    """Hide the messages that a task's subgraph has kept to itself."""
    own = [id for id in thread.made_by_task.get(task, ()) if id not in writer.held]
    if own and saved:  # A subgraph can be the first to store a message that it was given.
        links = (link_id(saved.native.id, each) for each in _links(saved.channels))
        given = {id for each in links for id in thread.message_list(each).ids}
        own = [id for id in own if id not in given]
    _hide(draft, "subgraph", writer, own)


def is_followed(saved: Saved | None) -> bool:
    """Whether the next checkpoint will show a hidden message again, if the state gains it."""
    return bool(saved and is_whole(saved.metadata) and _links(saved.channels))


def is_whole(metadata: Any) -> bool:
    """Whether a checkpoint has all of its state. A `DeltaChannel` is only in the writes."""
    return not metadata.get("counters_since_delta_snapshot")


class _Messages:
    """The messages of a branch, or of its end."""

    def __init__(self, records: Sequence[Record], writer: StateWriter) -> None:
        self._writer = writer
        self._entries = {r.id: r.to_entry() for r in records if not r.is_event}
        self._visible = {each.id for each in without_hidden([*self._entries.values()])}
        self._by_message = {
            record.id: entries
            for record in records
            if writer.is_stored_message(record.id)
            and (entries := [self._entries[e.id] for e in self._records_of(record.id)])
        }

    def showing(self, ids: Sequence[str]) -> list[str]:
        """Name the message whose entries show each of these, or "" if there is none.

        One that came as a `dict` is shown by that, and not again as the object that it became.
        """
        taken, found = set(ids), []
        for id in ids:
            if id not in self._by_message:
                plain = (e for e in self._writer.plain_forms_of(id) if e in self._by_message)
                free = [each for each in plain if each not in taken]
                id = max(free, key=self._is_visible, default="")
                taken.add(id)
            found.append(id)
        return found

    def arrange(self, draft: Draft, wanted: set[str], order: Sequence[str]) -> None:
        gone, back = list[AgentEntry](), list[AgentEntry]()
        for id, entries in self._by_message.items():
            if self._is_visible(id) != (id in wanted):
                (back if id in wanted else gone).extend(entries)
        result = without_hidden([*self._entries.values(), hide_entry("remove", gone, shown=back)])
        places = {each.id: at for at, each in enumerate(result)}
        moves: dict[str, list[AgentEntry]] = {}
        anchor = None
        for entries in (self._by_message[id] for id in reversed(order) if id):
            if anchor is None or places[entries[0].id] < places[anchor.id]:
                anchor = entries[0]
            else:
                moves[anchor.origin] = [*entries, *moves.get(anchor.origin, ())]
        if gone or back or moves:
            draft.add_records([Record.of(hide_entry("remove", gone, moves, back))])

    def _is_visible(self, id: str) -> bool:
        return self._by_message[id][0].id in self._visible

    def _records_of(self, message: str) -> list[Record]:
        return [each for each in self._writer.records_of(message) if each.id in self._entries]


def _hide(draft: Draft, operation: str, writer: StateWriter, messages: Iterable[str]) -> None:
    if entries := _entries(writer, messages):
        draft.add_records([Record.of(hide_entry(operation, entries))])


def _entries(writer: StateWriter, messages: Iterable[str]) -> list[AgentEntry]:
    return [e.to_entry() for id in messages for e in writer.records_of(id) if not e.is_event]


def _links(channels: dict[str, Any]) -> list[Any]:
    """Return the last link of `messages`, or in a state without that, of each list of messages."""
    names = [_MAIN] if _MAIN in channels else [e for e in channels if not e.startswith("__")]
    values = map(channels.get, names)
    return [e["value"] for e in values if isinstance(e, dict) and e.get(TYPE) == "messages"]
