"""Converting pydantic-ai's messages to JSON and back, and into the entries that people read."""

import base64
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import Any

from pydantic_ai import messages as parts
from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter, ModelResponse

from apeira import SessionError
from apeira.backend import Item, billing_meta
from apeira_gitstore.format import injected, items
from apeira_gitstore.integrations.typed_json import TYPE, TypedJson
from apeira_gitstore.sources.common.conversation import NewEntry, present

_INJECTED = {injected.KEY: True}


class Values(TypedJson):
    """Converts values. `media` are the images and the like that the readable entries hold."""

    def __init__(self, media: Container[str] = ()) -> None:
        super().__init__()
        self._media = media

    def encode(self, value: Any, depth: int = 0) -> Any:
        if type(value) is bytes:
            text = base64.b64encode(value).decode()
            if text in self._media:  # In this form it can point at the readable entry's copy.
                return {TYPE: "bytes", "value": ["base64", text]}
        return super().encode(value, depth)


def encode(message: ModelMessage) -> Any:
    """Encode a message in pydantic-ai's own form, unless that loses the type of some value.

    A tool's result, for example, would come back as plain data. Then all is stored as typed JSON.
    """
    values = Values(_media_in(entries_for(message)))
    exact = values.encode(message)
    with suppress(ValueError, SessionError):
        [fields] = ModelMessagesTypeAdapter.dump_python([message])
        encoded = values.encode(fields)
        if values.encode(decode(encoded)) == exact:
            return encoded
    return exact


def _media_in(entries: list[NewEntry]) -> set[str]:
    """Collect the base64 payloads of the entries' images and files."""
    payloads = set()
    for each in entries:
        for part in each.data.get("content") or each.data.get("output") or ():
            if isinstance(part, dict):
                url = part.get("image_url") or part.get("file_data") or ""
                payloads.add(url.partition(",")[2])
    return payloads


def decode(stored: Any) -> ModelMessage:
    value: ModelMessage | dict[str, Any] = Values().decode(stored)
    if isinstance(value, dict):
        return ModelMessagesTypeAdapter.validate_python([value])[0]
    return value


def entries_for(message: ModelMessage) -> list[NewEntry]:
    """Convert a message to readable entries. A response's last entry carries its tokens."""
    entries = [NewEntry("input", *each) for part in message.parts for each in _converted(part)]
    if isinstance(message, ModelResponse):
        entries = entries or [NewEntry("input", items.message("assistant", []), {})]
        for each in entries:
            each.meta.update(present(model=message.model_name))
        usage = message.usage
        tokens = present(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cached_tokens=usage.cache_read_tokens,
            reasoning_tokens=usage.details.get("reasoning_tokens"),
        )
        details = message.provider_details or {}
        billing = billing_meta(
            usage.cache_write_tokens,
            usage.cache_write_1h_tokens,
            details.get("speed"),
            details.get("service_tier"),
        )
        entries[-1].meta.update(present(usage=tokens) | billing)
    return entries


def _converted(part: Any) -> Iterator[tuple[Item, dict[str, Any]]]:
    match part:
        case parts.SystemPromptPart(content=text):
            yield items.message("system", [items.text_part(text)]), {}
        case parts.UserPromptPart(content=content):
            pieces = [content] if isinstance(content, str) else content
            yield items.message("user", [each for piece in pieces for each in _part(piece)]), {}
        case parts.TextPart(content=text):
            yield items.message("assistant", [items.text_part(text)]), {}
        case parts.FilePart(content=file):
            yield items.message("assistant", list(_part(file))), {}
        case parts.SpeechPart(speaker=speaker, transcript=text):
            yield items.message(speaker, [items.text_part(text or "[speech]")]), {}
        case parts.ThinkingPart(content=text):
            yield items.reasoning([text]), {}
        case parts.BaseToolCallPart():
            yield items.call(part.tool_call_id, part.tool_name, part.args_as_json_str()), {}
        case parts.BaseToolReturnPart():
            output = [items.text_part(part.model_response_str())]
            output += (each for file in part.files for each in _part(file))
            yield items.result(part.tool_call_id, output), present(error=part.outcome != "success")
        case parts.RetryPromptPart(tool_name=str()):
            output = [items.text_part(part.model_response())]
            yield items.result(part.tool_call_id, output), {"error": True}
        case parts.RetryPromptPart() | parts.RetryFeedbackPart():
            yield items.message("user", [items.text_part(part.model_response())]), _INJECTED.copy()
        case parts.CompactionPart(content=str(text)):
            yield items.message("user", [items.text_part(text)]), _INJECTED.copy()


def _part(content: object) -> Iterator[Item]:
    match content:
        case str(text) | parts.TextContent(content=text):
            yield items.text_part(text)
        case parts.BinaryContent():
            try:  # Text in base64 would be hidden from the credential check and from `redact`.
                yield items.text_part(content.data.decode())
            except UnicodeDecodeError:
                yield items.media_part(content.media_type, content.base64)
        case parts.ImageUrl(url=url):
            yield items.image_part(url)
        case parts.FileUrl(url=url):
            yield items.text_part(url)
