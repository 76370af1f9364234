"""Telling what a person typed from the text that a program put into the conversation."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from apeira.backend import Item, kind_of, text_of

KEY = "injected"

_OPENINGS = re.compile(
    r"\s*(<(command-name|local-command-\w+|bash-(input|stdout|stderr)|system-reminder|ide_\w+"
    r"|task-notification|environment_context|user_instructions|user_shell_command|turn_aborted"
    r"|subagent_notification|skill|session_context|hook_context)>"
    r"|# AGENTS\.md instructions|\[Request interrupted by user)"
)
_REMINDER = re.compile(r"<system-reminder>.*?(?:</system-reminder>|\Z)", re.DOTALL)
_IMAGE_FRAME = re.compile(r"<image name=[^>]*>|</image>")
_COMMAND = re.compile(r"<command-(?:name|args)>([^<]*)<")


def is_injected(item: Item, meta: Mapping[str, Any]) -> bool:
    """Whether a program wrote an input. An imported one with no mark is judged by its opening."""
    if KEY in meta or "imported" not in meta or kind_of(item) != "user":
        return meta.get(KEY) is True
    texts = list(_texts(item))
    return bool(texts) and all(map(_OPENINGS.match, texts))


def is_wrapped(text: str) -> bool:
    """Whether a text opens as those do that a program adds to a message."""
    return bool(_OPENINGS.match(text))


def is_prompt(item: Item, meta: Mapping[str, Any]) -> bool:
    return kind_of(item) == "user" and not is_injected(item, meta)


def typed_text(prompt: Item) -> str:
    """Return a prompt's text without what a program wrapped around it."""
    typed = (t for t in _texts(prompt) if not (_OPENINGS.match(t) or _IMAGE_FRAME.fullmatch(t)))
    text = _REMINDER.sub("", "\n".join(typed)).strip()
    return " ".join(_COMMAND.findall(text)) if text.startswith("<command-message>") else text


def _texts(item: Item) -> Iterator[str]:
    content = item.get("content")
    if isinstance(content, list):
        yield from (text_of([part]) for part in content)
    else:
        yield text_of(content)
