"""Convert entries to AG-UI messages, and an AG-UI prompt to an input."""

import hashlib
import re
from collections.abc import Iterable, Iterator

from ag_ui import core as agui

from apeira.core.entries import AgentEntry
from apeira.core.errors import SessionError
from apeira.core.hiding import without_hidden
from apeira.core.inputs import (
    AgentInput,
    ContentPart,
    Item,
    calls_in,
    kind_of,
    reasoning_text,
    text_of,
    user,
)

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_CONVERSATION_PREFIX = re.compile(r"\A[0-9a-f]{16}~")


def entry_id_for(conversation: str, message_id: str) -> str:
    """Return the entry id for a client's message id.

    Any id but a UUID gets a prefix for its conversation, since other conversations may use it too.
    """
    if _UUID.fullmatch(message_id):
        return message_id
    return f"{hashlib.sha256(ascii(conversation).encode()).hexdigest()[:16]}~{message_id}"


def messages_of(entries: Iterable[AgentEntry]) -> Iterator[agui.Message]:
    """Yield the messages that a person sees, under the ids that the client knows them by."""
    for entry in without_hidden(list(entries)):
        if entry.type != "input" or entry.meta.get("injected"):
            continue
        id = _CONVERSATION_PREFIX.sub("", entry.id)
        item = entry.data
        match kind_of(item):
            case "user":
                yield agui.UserMessage(id=id, content=text_of(item["content"]))
            case "assistant":
                calls = list(map(_call, calls_in(item))) or None
                text = text_of(item.get("content"))
                yield agui.AssistantMessage(id=id, content=text, tool_calls=calls)
            case "function_call":
                yield agui.AssistantMessage(id=id, tool_calls=[_call(item)])
            case "function_call_output":
                output = text_of(item["output"])
                yield agui.ToolMessage(id=id, tool_call_id=item["call_id"], content=output)
            case "reasoning":
                if text := reasoning_text(item):
                    yield agui.ReasoningMessage(id=id, content=text)


def prompt_of(message: agui.UserMessage) -> AgentInput:
    if isinstance(message.content, str):
        return user(message.content)
    return user([_part(part) for part in message.content])


def _call(item: Item) -> agui.ToolCall:
    function = agui.FunctionCall(name=item["name"], arguments=item["arguments"])
    return agui.ToolCall(id=item["call_id"], function=function)


def _part(part: agui.ContentPart) -> ContentPart:
    match part:
        case agui.TextPart(text=text):
            return {"type": "input_text", "text": text}
        case agui.ImagePart(source=agui.UrlSource(value=url)):
            return {"type": "input_image", "image_url": url}
        case agui.ImagePart(source=agui.DataSource(value=data, mime_type=kind)):
            return {"type": "input_image", "image_url": f"data:{kind};base64,{data}"}
    raise SessionError("invalid_entry", f"A prompt takes text and images, and not {part.type}.")
