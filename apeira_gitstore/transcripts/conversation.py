"""The common form that every transcript format is read into, and helpers to build it."""

import hashlib
import json
import re
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from apeira import AgentEntry
from apeira.backend import Item, Node, Position, Record, is_json_object, nodes_of
from apeira_gitstore.format import imported

MAIN = "main"


@dataclass(frozen=True)
class Conversation:
    """A parsed conversation that is not stored yet. The file determines all of it, ids included.

    `is_native` marks Apeira's own log, whose branch names were chosen by people.
    """

    name: str
    branches: dict[str, Node]
    head: Position = MAIN
    kept: tuple[Node, ...] = ()
    is_native: bool = False

    @property
    def ending(self) -> str:
        return ending_of(self.name)


class NewEntry(NamedTuple):
    type: str
    data: Any
    meta: dict[str, Any]


def ending_of(name: str) -> str:
    """Return the digest that ends a conversation's name. It survives renaming the source."""
    return name[-12:]


def new_root() -> Node:
    return Node(None, ())


def with_entries(
    tip: Node, new_entries: Iterable[NewEntry], name: str, key: str, timestamp: int
) -> Node:
    """Append entries to `tip`, marked as imported from the conversation `name`.

    Their ids derive from `key`, which identifies the source's message, so reimports match.
    """
    id_space = uuid.UUID(bytes=hashlib.sha256(key.encode(errors="replace")).digest()[:16])
    for index, (type, data, meta) in enumerate(new_entries):
        meta = {**meta, imported.KEY: ending_of(name)}
        entry = AgentEntry(str(uuid.uuid5(id_space, str(index))), type, data, timestamp, meta=meta)
        tip = Node(tip, (Record.of(entry),))
    return tip


def named_branches(main: Node, others: Iterable[Node]) -> dict[str, Node]:
    """Name the tips: `main`, and each other one after the first entry that it does not share."""
    branches, seen = {MAIN: main}, set(main.ancestry())
    for tip in dict.fromkeys(others):
        own = nodes_of([tip], seen) or [tip]
        if tip is not main and tip.target_id:
            first = next(node for node in own if node.target_id)
            branches[imported.side_branch_name(first)] = tip
    return branches


def slug(text: str) -> str:
    return re.sub(r"[\W_]+", "-", text.lower())[:40].strip("-") or "chat"


def milliseconds(moment: object) -> int | None:
    """Convert Unix seconds or ISO 8601 (UTC by default) to milliseconds. `None` if invalid."""
    with suppress(ValueError, OverflowError):
        if isinstance(moment, str):
            parsed = datetime.fromisoformat(moment)
            moment = (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()
        if isinstance(moment, (int, float)) and 0 < moment < 2**40:
            return round(moment * 1000)
    return None


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def text_part(text: str) -> Item:
    return {"type": "input_text", "text": text}


def message(role: str, parts: list[Item]) -> Item:
    """Build a message. An assistant's can hold only text, so its images become "[image]"."""
    if role == "assistant":
        texts = (part.get("text", "[image]") for part in parts)
        return {
            "type": "message",
            "role": role,
            "content": [{"type": "output_text", "text": t} for t in texts],
        }
    return {"type": "message", "role": role, "content": _content(parts)}


def reasoning(texts: Iterable[str]) -> Item:
    return {"type": "reasoning", "summary": [{"type": "summary_text", "text": t} for t in texts]}


def call(call_id: str, name: str, arguments: object) -> Item:
    """Build a tool call. Servers need a JSON object as arguments, so others go under `input`."""
    text = as_text(arguments)
    text = text if is_json_object(text) else as_text({"input": arguments})
    return {"type": "function_call", "call_id": call_id, "name": name, "arguments": text}


def result(call_id: str, parts: list[Item]) -> Item:
    return {"type": "function_call_output", "call_id": call_id, "output": _content(parts)}


def summary(text: str, before: Node) -> NewEntry:
    """Build a summary entry that covers every input up to `before`, as `compact()` does."""
    inputs = [each.id for each in before.all_records() if each.type in ("input", "compact")]
    return NewEntry("compact", {"summary": text, "covers": inputs}, {})


def _content(parts: list[Item]) -> str | list[Item]:
    is_plain = len(parts) <= 1 and all("text" in part for part in parts)
    return "".join(part["text"] for part in parts) if is_plain else parts
