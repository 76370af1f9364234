"""Keep the messages that a branch shows the same as those in the graph's state.

A graph can remove and reorder its messages, while a history only grows. So each such change is
stored as an entry that hides, shows or moves earlier ones. Messages are named by their entry ids.
"""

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
    input_messages: set[str],
    pending: list[str],
) -> None:
    """Show a new checkpoint's messages in order, followed by those of its `pending` writes.

    Hide all others, except the `input_messages`, which the state is about to gain.
    """
    parent_links = [link_id(parent.native.id, each) for each in _links(parent.channels)]
    lists = [writer.lists[each] for each in _links(channels)]
    if not (parent_links or lists):
        return
    in_state = input_messages.union(*lists) if _MAIN in channels else writer.message_ids
    order = max(lists, key=len, default=[]) + [id for id in pending if id not in in_state]

    # Most steps only add to a single list, and then only the end of the branch needs a look.
    if len(parent_links) == 1 and len(lists) == 1 and parent_links[0] in writer.reused_links:
        last = thread.links[str(parent_links[0])].message
        recent = list(takewhile(lambda each: each.id != last, draft.tip.latest_first()))[::-1]
        added = list(takewhile(lambda id: id != last, reversed(order)))[::-1]
        if not any(is_hiding(each.type) for each in recent):
            branch_end = _Messages(recent, writer)
            shown = branch_end.shown_as(added)
            if all(shown):
                branch_end.arrange(draft, in_state | set(shown), shown)
                return

    branch = _Messages(list(draft.tip.latest_first())[::-1], writer)
    unordered = sorted(in_state.difference(order))
    shown = branch.shown_as(order + unordered)
    branch.arrange(draft, set(shown), shown[: len(order)])


def place_writes(
    thread: Thread, draft: Draft, key: Key, task: tuple[str, str], writer: StateWriter
) -> None:
    """Put a task's new messages where LangGraph will: before those of tasks that sort later.

    Hide them instead if the graph has already moved on to a later checkpoint without them.
    """
    checkpoints = (thread.saved.get(each.id) for each in draft.tip.latest_first())
    latest = next((each for each in checkpoints if each and not each.namespace), None)
    if latest and latest.key > key:
        if tracks_messages(latest):
            _hide(draft, "remove", writer, writer.new)
        return
    later = _entries(writer, thread.pending_messages(key, after=task))
    if not later:
        return
    own = _entries(writer, writer.new)
    if own:
        draft.add_records([Record.of(hide_entry("remove", (), before={later[0].origin: own}))])


def hide_subgraph(
    thread: Thread, draft: Draft, saved: Saved | None, task: str, writer: StateWriter
) -> None:
    """Hide the messages that a task's subgraph has not passed on to the outer graph."""
    own = [id for id in thread.made_by_task.get(task, ()) if id not in writer.message_ids]
    if own and saved:  # A subgraph can be the first to store a message that it was given.
        links = (link_id(saved.native.id, each) for each in _links(saved.channels))
        given = {id for each in links for id in thread.message_list(each).ids}
        own = [id for id in own if id not in given]
    _hide(draft, "subgraph", writer, own)


def tracks_messages(saved: Saved | None) -> bool:
    """Whether the next checkpoint will show a hidden message again, if the state gains it."""
    return bool(saved and has_whole_state(saved.metadata) and _links(saved.channels))


def has_whole_state(metadata: Any) -> bool:
    """Whether a checkpoint has all of its state. A `DeltaChannel` is only in the writes."""
    return not metadata.get("counters_since_delta_snapshot")


class _Messages:
    """The messages of a branch, or of its end."""

    def __init__(self, records: Sequence[Record], writer: StateWriter) -> None:
        self._writer = writer
        self._entries = {record.id: record.to_entry() for record in records if not record.is_event}
        self._visible = {each.id for each in without_hidden(list(self._entries.values()))}
        self._by_message: dict[str, list[AgentEntry]] = {}  # Only messages that have entries.
        for record in records:
            if writer.is_stored_message(record.id):
                entries = [self._entries[each.id] for each in self._records_of(record.id)]
                if entries:
                    self._by_message[record.id] = entries

    def shown_as(self, ids: Sequence[str]) -> list[str]:
        """For each message, return the id of the one whose entries show it, or "" if none does.

        That is usually itself. But a message that came as a `dict` stays shown by that, and is not
        shown again as the object that LangGraph has made of it.
        """
        taken = set(ids)
        found = []
        for id in ids:
            if id in self._by_message:
                found.append(id)
                continue
            candidates = [
                each
                for each in self._writer.dict_forms_of(id)
                if each in self._by_message and each not in taken
            ]
            chosen = max(candidates, key=self._is_visible, default="")
            taken.add(chosen)
            found.append(chosen)
        return found

    def arrange(self, draft: Draft, wanted: set[str], order: Sequence[str]) -> None:
        """Add an entry, if one is needed, that leaves just `wanted` visible, and in `order`."""
        to_hide: list[AgentEntry] = []
        to_show: list[AgentEntry] = []
        for id, entries in self._by_message.items():
            is_visible = self._is_visible(id)
            if is_visible and id not in wanted:
                to_hide += entries
            elif not is_visible and id in wanted:
                to_show += entries
        hiding = hide_entry("remove", to_hide, shown=to_show)
        moves = self._moves(without_hidden([*self._entries.values(), hiding]), order)
        if to_hide or to_show or moves:
            draft.add_records([Record.of(hide_entry("remove", to_hide, moves, to_show))])

    def _moves(
        self, visible: Sequence[AgentEntry], order: Sequence[str]
    ) -> dict[str, list[AgentEntry]]:
        """Return the `before` for `hide_entry` that puts the visible messages in `order`."""
        index_of = {each.id: index for index, each in enumerate(visible)}
        moves: dict[str, list[AgentEntry]] = {}
        anchor = None  # The earliest entry so far that stays where it is.
        for id in filter(None, reversed(order)):
            entries = self._by_message[id]
            if anchor is None or index_of[entries[0].id] < index_of[anchor.id]:
                anchor = entries[0]
            else:
                moves[anchor.origin] = [*entries, *moves.get(anchor.origin, ())]
        return moves

    def _is_visible(self, id: str) -> bool:
        return self._by_message[id][0].id in self._visible

    def _records_of(self, message: str) -> list[Record]:
        return [each for each in self._writer.records_of(message) if each.id in self._entries]


def _hide(draft: Draft, operation: str, writer: StateWriter, messages: Iterable[str]) -> None:
    if entries := _entries(writer, messages):
        draft.add_records([Record.of(hide_entry(operation, entries))])


def _entries(writer: StateWriter, messages: Iterable[str]) -> list[AgentEntry]:
    records = (record for id in messages for record in writer.records_of(id))
    return [record.to_entry() for record in records if not record.is_event]


def _links(channels: dict[str, Any]) -> list[Any]:
    """Return the last link of `messages`, or in a state without that, of each list of messages."""
    if _MAIN in channels:
        values = [channels[_MAIN]]
    else:
        values = [value for name, value in channels.items() if not name.startswith("__")]
    return [
        value["value"]
        for value in values
        if isinstance(value, dict) and value.get(TYPE) == "messages"
    ]
