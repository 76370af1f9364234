"""Converting the parts of a message in the form of Google's Gemini API, which Qwen Code shares."""

from typing import Any

from apeira.backend import Item, text_of
from apeira_gitstore.format import injected, items
from apeira_gitstore.sources.common.conversation import NewEntry
from apeira_gitstore.sources.common.source_file import Line

_SHELL_REPORT = "I ran the following shell command:\n```sh\n"  # What `!` tells the model.


def parts_of(content: Any) -> list[Line]:
    """List the parts of a content, which may also be one part, or a text."""
    parts = content if isinstance(content, list) else [content]
    return [{"text": each} if isinstance(each, str) else each for each in parts if each]


def converted(content: Any) -> list[Item]:
    """Convert texts and attachments."""
    return [_converted(part) for part in parts_of(content) if part.get("text") != ""]


def user_entry(parts: list[Line]) -> NewEntry | None:
    """Convert what a user's message holds besides the results of tools."""
    said = converted([each for each in parts if "functionResponse" not in each])
    if not said:
        return None
    meta = {injected.KEY: True} if text_of(said).startswith(_SHELL_REPORT) else {}
    return NewEntry("input", items.message("user", said), meta)


def assistant_message(parts: list[Line]) -> Item | None:
    """Convert what a reply holds besides its thoughts and calls."""
    said = converted(
        [each for each in parts if not (each.get("thought") or "functionCall" in each)]
    )
    return items.message("assistant", said) if said else None


def call(fields: Line) -> Item:
    return items.call(str(fields.get("id")), fields["name"], fields.get("args") or {})


def result(call_id: str, output: object, answer: Line) -> Item:
    """Convert a `functionResponse`, whose attachments follow its output."""
    parts = [{"text": items.as_text(output)}, *(answer.get("parts") or ())]
    return items.result(call_id, converted(parts))


def _converted(part: Line) -> Item:
    media = part.get("inlineData")
    if media:
        return items.media_part(media["mimeType"], media["data"])
    return items.text_part(items.as_text(part.get("text", part)))
