"""Converting LangChain's messages into the entries that people read."""

from contextlib import suppress
from typing import Any

from langchain_core import messages as langchain
from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage, ToolMessage

from apeira.backend import Item, billing_meta
from apeira_gitstore.format import items
from apeira_gitstore.sources.common.conversation import NewEntry, present

Message = BaseMessage | dict[str, Any]

_ROLES = ("user", "assistant", "system", "developer", "tool")


def is_message(value: object) -> bool:
    """Whether a value is one of LangChain's messages, or a `dict` in OpenAI's chat format."""
    if type(value) is dict:
        role = value.get("role")
        return type(role) is str and role in _ROLES and "content" in value
    return isinstance(value, BaseMessage) and not isinstance(value, RemoveMessage)


def is_summary(message: Message) -> bool:
    """Whether LangChain's middleware wrote a message in the user's name."""
    return not isinstance(message, dict) and "lc_source" in message.additional_kwargs


def entries_for(message: Message, *, with_usage: bool) -> list[NewEntry]:
    """Convert a message. One that LangChain itself cannot read gives no entries."""
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        [message] = langchain.convert_to_messages([message])
        if isinstance(message, AIMessage):
            return _reply(message, with_usage)
        parts = [_part(dict(block)) for block in message.content_blocks]
        if isinstance(message, ToolMessage):
            meta = present(error=message.status == "error")
            return [NewEntry("input", items.result(message.tool_call_id, parts), meta)]
        role = "system" if isinstance(message, langchain.SystemMessage) else "user"
        if getattr(message, "role", None) in ("assistant", "system", "developer"):
            role = vars(message)["role"]
        return [NewEntry("input", items.message(role, parts), {})]
    return []


def _reply(message: AIMessage, with_usage: bool) -> list[NewEntry]:
    blocks: list[dict[str, Any]] = [dict(each) for each in message.content_blocks]
    thoughts = [str(each["reasoning"]) for each in blocks if each.get("reasoning")]
    parts = [_part(each) for each in blocks if each["type"] in ("text", "image")]
    calls = [*message.tool_calls, *message.invalid_tool_calls]
    found = [items.reasoning(thoughts)] if thoughts else []
    has_content = any(each.get("text", True) for each in parts)  # An image has no "text".
    if has_content or not (calls or found):
        found.append(items.message("assistant", parts))
    found += (items.call(each["id"] or "", each["name"] or "", each["args"]) for each in calls)
    details = message.response_metadata
    model = details.get("model_name") or details.get("model") or details.get("model_id")
    model_name = str(model) if model else None
    entries = [NewEntry("input", each, present(model=model_name)) for each in found]
    usage = message.usage_metadata
    if with_usage and usage:
        input_details = usage.get("input_token_details", {})
        output_details = usage.get("output_token_details", {})
        tokens = present(
            input_tokens=usage["input_tokens"],
            output_tokens=usage["output_tokens"],
            cached_tokens=input_details.get("cache_read"),
            reasoning_tokens=output_details.get("reasoning"),
        )
        entries[-1].meta.update(present(usage=tokens) | _billing(dict(input_details), details))
    return entries


def _billing(input_details: dict[str, Any], details: dict[str, Any]) -> dict[str, Any]:
    """Return a reply's billing meta. Cache writes may be given only by lifetime, with no total."""
    writes_5m = input_details.get("ephemeral_5m_input_tokens") or 0
    writes_1h = input_details.get("ephemeral_1h_input_tokens") or 0
    writes = input_details.get("cache_creation") or writes_5m + writes_1h
    raw_usage = details.get("usage")
    speed = raw_usage.get("speed") if isinstance(raw_usage, dict) else None
    return billing_meta(writes, writes_1h, speed, details.get("service_tier"))


def _part(block: dict[str, Any]) -> Item:
    match block:
        case {"text": str(text)}:
            return items.text_part(text)
        case {"base64": str(data), "mime_type": str(media_type)}:
            return items.media_part(media_type, data)
        case {"type": "image", "url": str(url)}:
            return items.image_part(url)
        case {"type": "non_standard", "value": value}:
            return items.text_part(items.as_text(value))
    return items.text_part(f"[{block['type']}]")
