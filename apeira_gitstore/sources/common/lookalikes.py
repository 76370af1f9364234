"""Noticing that a file only resembles a format, from what its reader failed to find in it."""

from collections.abc import Iterator
from typing import Any

from apeira.backend import Record, kind_of, nodes_of, text_of
from apeira_gitstore.sources.common.conversation import Conversation, Log
from apeira_gitstore.sources.common.protocol import Format
from apeira_gitstore.sources.common.source_file import Line, SourceFile

_REPLY_ROLES = ("assistant", "model")
_CALL_TYPES = ("tool_use", "toolCall", "tool-call", "tool_call", "function_call")
_CALL_LISTS = ("tool_calls", "toolCalls", "toolInvocations")
_CALL_IDS = ("id", "call_id", "callId", "toolCallId")


def checked_conversations(format: Format, source: SourceFile) -> Iterator[Conversation | Log]:
    """Read a file, and raise `ValueError` in place of a conversation that lacks its substance."""
    for found in format.read(source):
        if isinstance(found, Conversation) and not found.is_tail:
            _check(format, source.sample, found)
        source.sample.clear()
        yield found
    if not (source.problems or source.bookmark):
        _check(format, source.sample, None)


def _check(format: Format, sample: list[Line], conversation: Conversation | None) -> None:
    replies = [message for line in sample for message in _replies_in(line)]
    if not replies:
        return
    tips = conversation.tips if conversation else []
    records = [record for node in nodes_of(tips) for record in node.records]
    calls = [id.encode() for each in [*replies, *sample] for id in _ids_of_calls(each)]
    if not any(each.type == "input" and _says_something(each.value) for each in records):
        lost = "messages"
    elif calls and not any(
        id in record.data for record in filter(_may_be_a_call, records) for id in calls
    ):
        lost = "tool calls"
    else:
        return
    raise ValueError(
        f"it resembles a transcript of {format.label}, but its {lost} are in another form. "
        "It may come from another program, or from a newer version"
    )


def _replies_in(line: Line) -> Iterator[Line]:
    """Yield the model's messages that a line is or holds, in any of the usual layouts."""
    candidates = (line, line.get("message"), *_as_list(line.get("messages")))
    for each in (each for each in candidates if isinstance(each, dict)):
        has_content = any(each.get(key) for key in ("content", "parts", *_CALL_LISTS))
        if has_content and each.get("role") in _REPLY_ROLES:
            yield each


def _ids_of_calls(holder: Line) -> Iterator[str]:
    blocks = [holder, *_as_list(holder.get("content")), *_as_list(holder.get("parts"))]
    blocks = [each for each in blocks if isinstance(each, dict)]
    calls = [each for each in blocks if each.get("type") in _CALL_TYPES]
    calls += (each["functionCall"] for each in blocks if "functionCall" in each)
    calls += (call for key in _CALL_LISTS for call in _as_list(holder.get(key)))
    for call in calls:
        ids = (call.get(key) for key in _CALL_IDS) if isinstance(call, dict) else ()
        yield from (id for id in ids if isinstance(id, str) and id.isascii())


def _may_be_a_call(record: Record) -> bool:
    """Whether an entry is a call, or a custom entry, and not a message with a call stuck in it."""
    return record.type != "input" or kind_of(record.value) == "function_call"


def _says_something(item: Line) -> bool:
    """Whether an input is a call, a result, or a message with a text or an attachment."""
    content = item.get("content")
    has_media = isinstance(content, list) and any("text" not in part for part in content)
    return "role" not in item or has_media or bool(text_of(content))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
