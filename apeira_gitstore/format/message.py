"""The message and author of a commit. They are for people: no reader depends on them."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from apeira import AgentEntry
from apeira.backend import first_words, printable
from apeira_gitstore.format.description import shown_kind, text_of_entry

_SUBJECT_WIDTH = 72
_BODY_LENGTH = 2000
_TRAILER_WIDTH = 300
_LINE_WITH_TEXT = re.compile(r"\n(?=[^\S\n]*\S)")


class Person(NamedTuple):
    name: str
    email: str


@lru_cache(maxsize=64)
def identity(person: Person) -> bytes:
    name, email = (re.sub(r"[<>]", "", first_words(part, 200)) for part in person)
    return f"{name.strip() or 'unknown'} <{email}>".encode()


def main_entry(entries: Sequence[AgentEntry]) -> AgentEntry:
    """Pick the entry that a commit is about: the first non-event, or else the last event."""
    return next((each for each in entries if each.type != "event"), entries[-1])


def commit_message(entries: Sequence[AgentEntry], tool: str | None) -> str:
    """Write a commit's message: a subject, the entry's text if that is longer, and trailers."""
    main = main_entry(entries)
    kind = shown_kind(main)
    text = text_of_entry(main.type, main.data, tool)
    summary = first_words(text, _SUBJECT_WIDTH - len(kind) - 2)
    paragraphs = [f"{kind}: {summary or '(empty)'}"]
    if text.strip() != summary:
        body = printable(text[:_BODY_LENGTH]).strip("\n")
        if len(text) > _BODY_LENGTH:
            body += "…"
        # Indented so that no line is taken for a trailer, a comment or the start of a patch.
        paragraphs.append(_LINE_WITH_TEXT.sub("\n  ", f"\n{body}")[1:])
    trailers = [
        f"{key}: {_on_one_line(str(value))}" for key, value in _trailers(entries, main, tool)
    ]
    return "\n\n".join([*paragraphs, "\n".join(trailers)]) + "\n"


def author_of(main: AgentEntry, kind: str, user: Person, tool: str | None) -> Person:
    """Choose a commit's author: the model, a tool, the person named in the entry, or `user`."""
    match kind:
        case "assistant" | "reasoning" | "call" | "item" | "compact":
            return Person("assistant", "assistant@apeira.invalid")
        case "approval" if isinstance(main.data, dict) and main.data.get("status") == "requested":
            return Person("assistant", "assistant@apeira.invalid")
        case "context":
            return Person("context", "context@apeira.invalid")
        case "result":
            return Person(tool or "tool", "tool@apeira.invalid")
    named = main.meta.get("author") if "turn" in main.meta else None
    if not isinstance(named, str):
        return user
    name, _, email = named.partition("<")
    return Person(name.strip() or email, email or "user@apeira.invalid")


def _on_one_line(value: str) -> str:
    is_one_word = len(value) <= _TRAILER_WIDTH and " " not in value and value.isprintable()
    return value if is_one_word else first_words(value, _TRAILER_WIDTH)


def _trailers(
    entries: Sequence[AgentEntry], main: AgentEntry, tool: str | None
) -> Iterator[tuple[str, Any]]:
    events = [each.data for each in entries if each.type == "event" and isinstance(each.data, dict)]
    turn = main.meta.get("turn") or next((each.get("turnId") for each in events), None)
    model = main.meta.get("model") or next((each.get("model") for each in events), None)
    known = {"Entry": main.id, "Turn": turn, "Model": model, "Tool": tool}
    for key, value in known.items():
        if value:
            yield key, value
    match main.meta.get("usage"):
        case {"input_tokens": read, "output_tokens": written}:
            yield "Tokens", f"{read} in, {written} out"
    for event in events:
        if event.get("type"):
            yield "Event", event["type"]
