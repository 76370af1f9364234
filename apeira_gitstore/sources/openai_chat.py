"""Reading OpenAI's chat format: one object with `messages` for each conversation."""

import hashlib
import uuid
from collections import Counter
from collections.abc import Iterator
from typing import Any

import orjson

from apeira import AgentEntry, assistant
from apeira.backend import Item, Record, json_copy, text_of
from apeira_gitstore.format.items import as_text
from apeira_gitstore.sources.common.conversation import Conversation, NewEntry, new_root, present
from apeira_gitstore.sources.common.protocol import Format
from apeira_gitstore.sources.common.source_file import SourceFile, reason_for

_UNDERSTOOD = {
    *("role", "content", "refusal", "reasoning_content"),
    *("tool_calls", "tool_call_id", "function_call"),
}


def fits(first: dict[str, Any]) -> bool:
    match first:
        case {"messages": [{"role": _}, *_]}:
            return True
    return False


def read(source: SourceFile) -> Iterator[Conversation]:
    copies: Counter[bytes] = Counter()
    for place, line in source.objects(fits):
        found = None
        with source.reporting(place):
            found = _conversation(json_copy(line, "line"), source.path.name, copies)
        if found:
            yield found


def _conversation(line: dict[str, Any], file: str, copies: Counter[bytes]) -> Conversation:
    """Convert one line, deriving ids from its content. Identical lines get different ids."""
    entries = _new_entries(line)
    content = hashlib.sha256(orjson.dumps(line, option=orjson.OPT_SORT_KEYS)).digest()
    copies[content] += 1
    identity = uuid.uuid5(uuid.UUID(bytes=content[:16]), str(copies[content]))
    # The format has no timestamps. Use 0, since the import's time would differ between machines.
    groups = (
        (Record.of(AgentEntry(str(uuid.uuid5(identity, str(index))), type, data, 0, meta=meta)),)
        for index, (type, data, meta, _) in enumerate(entries)
    )
    meta = {"source": "openai", "file": file}
    return Conversation(f"openai-{identity.hex[:12]}", [new_root().extended(groups)], meta=meta)


def _new_entries(conversation: dict[str, Any]) -> list[NewEntry]:
    """Convert a conversation to entries. Raise `ValueError` if it is malformed."""
    messages = conversation.get("messages")
    if not isinstance(messages, list) or not messages:
        raise ValueError('it has no list of "messages"')
    settings = {key: value for key, value in conversation.items() if key != "messages"}
    entries = [NewEntry("import/settings", settings, {})] if settings else []
    unanswered: list[str] = []
    for number, message in enumerate(messages, 1):
        try:
            items = list(_items(message, number, unanswered))
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"in message {number}, {reason_for(error)}") from None
        extra = {key: value for key, value in message.items() if key not in _UNDERSTOOD}
        model = message["role"] == "assistant" and conversation.get("model")
        entries += (NewEntry("input", item, present(source=extra, model=model)) for item in items)
    return entries


def _items(message: dict[str, Any], number: int, unanswered: list[str]) -> Iterator[Item]:
    role, content = message["role"], message.get("content")
    if role in ("user", "system", "developer"):
        yield {"type": "message", "role": role, "content": _content(content)}
    elif role == "assistant":
        calls = list(_calls(message, number))
        unanswered[:] = (call["call_id"] for call in calls)
        yield from _assistant_items(message, keep_empty=not calls)
        yield from calls
    elif role in ("tool", "function"):
        # The older form has no ids: results come in the order of their calls.
        call_id = str(message.get("tool_call_id") or next(iter(unanswered), ""))
        if call_id in unanswered:
            unanswered.remove(call_id)
        output = _content(content) if _is_content(content) else as_text(content)
        yield {"type": "function_call_output", "call_id": call_id, "output": output}
    else:
        raise ValueError(f"message {number} has the unknown role {role!r}")


def _assistant_items(message: dict[str, Any], *, keep_empty: bool) -> Iterator[Item]:
    if reasoning := message.get("reasoning_content"):
        yield {"type": "reasoning", "summary": [{"type": "summary_text", "text": reasoning}]}
    content = _content(message.get("content"))
    parts = [{"type": "input_text", "text": content}] if isinstance(content, str) else content
    parts = [{**p, "type": "output_text"} if p["type"] == "input_text" else p for p in parts]
    if refusal := message.get("refusal"):
        parts.append({"type": "refusal", "refusal": refusal})
    if keep_empty or text_of(parts):
        yield {**assistant(""), "content": parts}


def _calls(message: dict[str, Any], number: int) -> Iterator[Item]:
    older = [{"function": message["function_call"]}] if message.get("function_call") else []
    for index, call in enumerate([*older, *(message.get("tool_calls") or ())]):
        yield {
            "type": "function_call",
            "call_id": str(call.get("id") or f"call_{number}_{index}"),
            "name": call["function"]["name"],
            "arguments": as_text(call["function"].get("arguments", {})),
        }


def _is_content(content: object) -> bool:
    """Whether a tool result is message content, rather than raw JSON."""
    if not isinstance(content, list) or not content:
        return content is None or isinstance(content, str)
    kinds = ("text", "image_url", "file")
    return all(isinstance(part, dict) and part.get("type") in kinds for part in content)


def _content(content: Any) -> str | list[Item]:
    if content is None or isinstance(content, str):
        return content or ""
    return [_part(part) for part in content]


def _part(part: Item) -> Item:
    match part["type"]:
        case "text":
            return {"type": "input_text", "text": part["text"]}
        case "image_url":
            image = part["image_url"]
            image = {"url": image} if isinstance(image, str) else image
            detail = image.get("detail", "auto")
            return {"type": "input_image", "image_url": image["url"], "detail": detail}
        case "file":
            return {"type": "input_file", **part["file"]}
    return part


SOURCE = Format(
    name="openai", label="OpenAI's chat format", fits=fits, read=read, may_be_plain_json=True
)
