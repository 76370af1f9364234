"""Convert a task's writes to entries, for people who read the conversation."""

from collections.abc import Iterator
from typing import Any

from apeira.backend import Node
from apeira_gitstore.integrations.typed_json import TYPE
from apeira_gitstore.sources.common.conversation import NewEntry, failure

ERROR = "__error__"
_INTERRUPT = "__interrupt__"
_INTERNAL = ("branch:", "join:", "__pregel", "__resume__", "__no_writes__", "__error")


def has_finished(writes: list[list[Any]]) -> bool:
    """Whether the task that made these writes has neither failed nor been interrupted."""
    return not any(channel in (ERROR, _INTERRUPT) for channel, _ in writes)


def entries_for_writes(writes: list[list[Any]], before: Node) -> list[NewEntry]:
    """Describe a task's failure, or what it wrote besides messages."""
    errors = [value for channel, value in writes if channel == ERROR]
    if errors:
        return [failure(str(errors[0]), before)]
    update = dict(_visible(writes))
    return [NewEntry("langgraph/update", update, {})] if update else []


def _visible(writes: list[list[Any]]) -> Iterator[tuple[str, Any]]:
    for channel, value in writes:
        is_message = isinstance(value, dict) and value.get(TYPE) in ("message", "messages")
        if not (value in (None, []) or is_message or channel.startswith(_INTERNAL)):
            yield channel, value
