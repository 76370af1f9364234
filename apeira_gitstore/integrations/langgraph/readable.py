"""Keeping the conversation that people and agents read in step with a graph's state."""

from collections.abc import Iterable, Iterator
from typing import Any

from apeira import AgentEntry
from apeira.backend import Node, Record, hide_entry
from apeira_gitstore.integrations.langgraph.state import StateWriter
from apeira_gitstore.integrations.langgraph.thread import Saved, Thread, link_id
from apeira_gitstore.integrations.timeline import Draft
from apeira_gitstore.integrations.typed_json import TYPE
from apeira_gitstore.transcripts.conversation import NewEntry, failure

_ERROR, _INTERRUPT = "__error__", "__interrupt__"
_INTERNAL = ("branch:", "join:", "__pregel", "__resume__", "__no_writes__", "__error")


def follow_edits(
    thread: Thread, draft: Draft, parent: Saved, channels: dict[str, Any], writer: StateWriter
) -> None:
    """Hide the messages that a step has removed or replaced, and put new ones in their places."""
    for name, value in channels.items():
        link = link_id(parent.native.id, _link_in(parent.channels.get(name)))
        if link is None or link in writer.continued:
            continue
        old = thread.message_list(link).ids
        kept, waiting, places = set(old), list[str](), {}
        for id in writer.lists.get(_link_in(value), ()):
            if id not in kept:
                waiting.append(id)
            elif waiting and (anchors := _entries(writer, [id])):
                places[anchors[0].origin], waiting = _entries(writer, waiting), []
        gone = _entries(writer, (id for id in old if id not in writer.held))
        if gone or places:
            draft.add_records([Record.of(hide_entry("remove", gone, places))])


def hide_subgraph(thread: Thread, draft: Draft, task: str, writer: StateWriter) -> None:
    """Hide the messages that a finished task's subgraph kept to itself."""
    own = (id for id in thread.made_by_task.get(task, ()) if id not in writer.held)
    if private := _entries(writer, own):
        draft.add_records([Record.of(hide_entry("subgraph", private))])


def has_finished(writes: list[list[Any]]) -> bool:
    return not any(channel in (_ERROR, _INTERRUPT) for channel, _ in writes)


def entries_for_writes(writes: list[list[Any]], before: Node) -> list[NewEntry]:
    """Describe a task's failure, or what it wrote besides messages."""
    if errors := [value for channel, value in writes if channel == _ERROR]:
        return [failure(str(errors[0]), before)]
    update = dict(_visible(writes))
    return [NewEntry("langgraph/update", update, {})] if update else []


def _visible(writes: list[list[Any]]) -> Iterator[tuple[str, Any]]:
    for channel, value in writes:
        is_message = isinstance(value, dict) and value.get(TYPE) in ("message", "messages")
        if not (value in (None, []) or is_message or channel.startswith(_INTERNAL)):
            yield channel, value


def _link_in(value: Any) -> Any:
    return value["value"] if isinstance(value, dict) and value.get(TYPE) == "messages" else None


def _entries(writer: StateWriter, ids: Iterable[str]) -> list[AgentEntry]:
    return [each.to_entry() for id in ids for each in writer.records_of(id) if not each.is_event]
