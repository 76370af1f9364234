"""The rules for storing and loading a thread's checkpoints and writes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import orjson
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import Checkpoint, CheckpointTuple, DeltaChannelHistory, PendingWrite
from langgraph.constants import START

from apeira.backend import Change, Record
from apeira_gitstore.integrations.langgraph import visibility, write_entries
from apeira_gitstore.integrations.langgraph.state import (
    StateReader,
    StateWriter,
    Values,
    same_as,
)
from apeira_gitstore.integrations.langgraph.thread import (
    CHECKPOINT,
    DROPPED,
    WRITES,
    Key,
    Saved,
    Thread,
)
from apeira_gitstore.integrations.timeline import Draft
from apeira_gitstore.sources.common.conversation import present

_MIN_SHARED_BYTES = 200  # A smaller value of a channel is repeated rather than pointed at.
_OWN_LINK = re.compile(rb'"messages","value":\d')


def config_for(thread_id: object, namespace: str, id: str) -> RunnableConfig:
    return {
        "configurable": {"thread_id": thread_id, "checkpoint_ns": namespace, "checkpoint_id": id}
    }


def load(thread: Thread, thread_id: str, saved: Saved) -> CheckpointTuple:
    """Decode a stored checkpoint, with its pending writes."""
    reader = StateReader(thread, saved.native.id)
    checkpoint = reader.decode(saved.native.value["checkpoint"])
    checkpoint["channel_values"] = {
        name: reader.decode(value) for name, value in saved.channels.items()
    }
    parent = config_for(thread_id, saved.namespace, saved.parent) if saved.parent else None
    config = config_for(thread_id, *saved.key)
    return CheckpointTuple(config, checkpoint, metadata_of(saved), parent, _writes(thread, saved))


def delta_history(thread: Thread, key: tuple[str, str | None], channel: str) -> DeltaChannelHistory:
    """Collect the writes to a channel before a checkpoint, back to its last stored value."""
    history = DeltaChannelHistory(writes=[])
    saved = thread.checkpoint(*key)
    while saved and saved.parent:
        saved = thread.checkpoint(saved.namespace, saved.parent)
        if saved is None:
            break
        history["writes"] += reversed(_writes(thread, saved, channel))
        if channel in saved.channels:
            history["seed"] = StateReader(thread, saved.native.id).decode(saved.channels[channel])
            break
    history["writes"].reverse()
    return history


def metadata_of(saved: Saved) -> Any:
    return Values().decode(saved.metadata)


def has_metadata(saved: Saved, wanted: Mapping[str, Any]) -> bool:
    metadata = metadata_of(saved)
    return all(metadata.get(key) == value for key, value in wanted.items())


def put(
    thread: Thread,
    draft: Draft,
    namespace: str,
    parent_id: str | None,
    checkpoint: Checkpoint,
    metadata: Mapping[str, Any],
) -> Change:
    """Add a checkpoint after its parent. A parent's second child starts a new branch."""
    values = checkpoint["channel_values"]
    if any(type(value).__name__ == "_TranscriptWrite" for value in values.values()):
        raise TypeError("GitSaver stores no TranscriptChannel. Use `add_messages` for it.")
    parent = thread.checkpoint(namespace, parent_id) if parent_id else None
    if namespace:
        _choose_branch_for_subgraph(thread, draft, parent, metadata)
    elif parent or not parent_id:
        _continue_after(thread, draft, parent)
    writer = StateWriter(thread, draft, namespace)
    # The run's input is encoded first, to learn its messages. The next step adds them to the state.
    run_input = writer.encode(values[START]) if START in values else None
    input_messages = set(writer.message_ids)
    channels = {
        name: run_input if name == START else writer.encode(value) for name, value in values.items()
    }
    if parent and not namespace and visibility.has_whole_state(metadata):
        # Its tasks' writes may have arrived first, and they are part of the state.
        pending = thread.pending_messages(("", checkpoint["id"]))
        visibility.follow_state(thread, draft, parent, channels, writer, input_messages, pending)
    rest = {key: each for key, each in checkpoint.items() if key != "channel_values"}
    stored = {
        "namespace": namespace,
        "id": checkpoint["id"],
        "parent": parent_id,
        "metadata": Values().encode(dict(metadata)),
        "checkpoint": Values().encode(rest),
        "channels": {name: _shared(thread, parent, name, each) for name, each in channels.items()},
    }
    draft.add(CHECKPOINT, stored | present(links=writer.links))
    return draft.change()


def put_writes(
    thread: Thread, draft: Draft, key: Key, writes: Sequence[tuple[str, Any]], task: str, path: str
) -> Change:
    """Add one task's writes, on the branch of the checkpoint that they follow."""
    namespace, checkpoint_id = key
    # LangGraph stores in the background, so writes can arrive before their checkpoint.
    saved = thread.checkpoint(namespace, checkpoint_id)
    if saved:
        draft.choose_branch_with(saved.native.id)
    writer = StateWriter(thread, draft, namespace)
    encoded = [[channel, writer.encode(_storable(channel, value))] for channel, value in writes]
    entries = []
    if not namespace:  # Only the outermost graph decides what the conversation shows.
        if writer.new:
            visibility.place_writes(thread, draft, key, (path, task), writer)
        if write_entries.has_finished(encoded) or visibility.tracks_messages(saved):
            visibility.hide_subgraph(thread, draft, saved, task, writer)
        entries = write_entries.entries_for_writes(encoded, draft.tip)
    stored = {
        "namespace": namespace,
        "id": checkpoint_id,
        "task": task,
        "path": path,
        "writes": encoded,
    }
    draft.add(WRITES, stored | present(links=writer.links), entries)
    return draft.change(activate=False)


def drop(draft: Draft, dropped: Sequence[Saved]) -> Change:
    """Stop showing some checkpoints to LangGraph. The history keeps them."""
    if dropped:
        draft.add(DROPPED, [each.key for each in dropped])
    return draft.change()


def all_but_latest(thread: Thread) -> list[Saved]:
    """List the checkpoints that the latest of each namespace does not need."""
    needed = {each.key for namespace in thread.checkpoints for each in _needed(thread, namespace)}
    return [each for each in thread.all_checkpoints() if each.key not in needed]


def _storable(channel: str, value: Any) -> Any:
    """Keep a failed task's error as text, as LangGraph's own savers do."""
    if channel == write_entries.ERROR and isinstance(value, BaseException):
        return repr(value)
    return value


def _writes(thread: Thread, saved: Saved, only: str | None = None) -> list[PendingWrite]:
    return [
        (task, channel, StateReader(thread, event).decode(value))
        for task, channel, value, event in thread.pending_writes(saved.key)
        if only in (None, channel)
    ]


def _choose_branch_for_subgraph(
    thread: Thread, draft: Draft, parent: Saved | None, metadata: Mapping[str, Any]
) -> None:
    """Choose the branch of a subgraph's previous checkpoint, or else of the outermost graph's."""
    anchor = parent
    outer_id = (metadata.get("parents") or {}).get("")
    if anchor is None and outer_id:
        anchor = thread.checkpoint("", outer_id)
    if anchor:
        draft.choose_branch_with(anchor.native.id)


def _continue_after(thread: Thread, draft: Draft, parent: Saved | None) -> None:
    def is_outer_checkpoint(record: Record) -> bool:
        return record.id in thread.saved and not thread.saved[record.id].namespace

    draft.continue_after(parent.native.id if parent else None, is_outer_checkpoint)


def _needed(thread: Thread, namespace: str) -> Iterator[Saved]:
    """Yield the latest checkpoint, and its ancestors back to each `DeltaChannel`'s snapshot."""
    saved = thread.checkpoint(namespace, None)
    if saved is None:
        return
    without_snapshot = set(metadata_of(saved).get("counters_since_delta_snapshot") or ())
    while saved:
        yield saved
        without_snapshot -= saved.channels.keys()
        if not without_snapshot or not saved.parent:
            return
        saved = thread.checkpoint(namespace, saved.parent)


def _shared(thread: Thread, parent: Saved | None, channel: str, value: Any) -> Any:
    """Point at the parent's value of a channel, if it is large and has not changed."""
    if parent is None:
        return value
    text = orjson.dumps(value)
    if len(text) < _MIN_SHARED_BYTES:
        return value
    match parent.channels.get(channel):
        case {"$type": "same", "value": [event, _]} if event in thread.saved:
            parent = thread.saved[event]
    # A link that is only a number means something else in each event, so equal text is not enough.
    is_same = orjson.dumps(parent.channels.get(channel)) == text and not _OWN_LINK.search(text)
    return same_as(parent.native.id, channel) if is_same else value
