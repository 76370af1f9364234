"""The common form that every transcript format is read into."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any, NamedTuple

import orjson

from apeira import AgentEntry
from apeira.backend import Item, Node, Position, Record, billing_meta
from apeira_gitstore.format import imported, injected, items

MAIN = "main"
OMITTED = "omitted"  # Holds the place of a stored entry that `resume` left out of a file.

Infos = dict[str, dict[str, Any]]
"""The `title` and `meta` of conversations, by the folder of their branches."""


@dataclass(frozen=True)
class Conversation:
    """A parsed conversation that is not stored yet. Its source determines all of it, ids included.

    `tips` are the ends of its lines of history, starting with the one that its program would
    resume. `began` and `updated` are the source's times. `session` is the program's id for the
    file, which differs in a fork. `branch` is the one that the file was resumed from.
    `is_tail` says that only the end of the file was read, from a message that is stored.
    """

    name: str
    tips: list[Node]
    title: str | None = None
    meta: dict[str, Any] = field(default_factory=dict)
    began: int = 0
    updated: int = 0
    session: str | None = None
    branch: str | None = None
    is_tail: bool = False
    is_masked: bool = False


@dataclass(frozen=True)
class Log:
    """Apeira's own log, whose branches were named by people."""

    name: str
    branches: dict[str, Node]
    head: Position
    kept: tuple[Node, ...]
    infos: Infos


class NewEntry(NamedTuple):
    """An entry that has no id yet, unless `resume` wrote it into the file with its own."""

    type: str
    data: Any
    meta: dict[str, Any]
    id: str | None = None


def new_root() -> Node:
    return Node(None, ())


def with_entries(
    tip: Node, new_entries: Iterable[NewEntry], name: str, key: str, timestamp: int
) -> Node:
    """Append entries to `tip`, marked as imported into the conversation `name`.

    Their ids derive from `key`, which identifies the source's message, so reimports match.
    """
    id_space = hashlib.sha256(key.encode(errors="replace")).digest()[:16]
    for index, (type, data, meta, id) in enumerate(new_entries):
        id = id or _uuid5(b"%b%d" % (id_space, index))
        meta = {**meta, imported.KEY: imported.ending_of(name)}
        tip = Node(tip, (Record.of(AgentEntry(id, type, data, timestamp, meta=meta)),))
    return tip


def _uuid5(name: bytes) -> str:
    """Spell a hash as a UUID of version 5, in a third of the time that `uuid` takes."""
    digits = hashlib.sha1(name).hexdigest()
    variant = "89ab"[int(digits[16], 16) & 3]
    return f"{digits[:8]}-{digits[8:12]}-5{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:32]}"


def prompts_before(tip: Node) -> Iterator[Node]:
    """Yield the nodes of what the user typed, the latest first."""
    for node in tip.ancestry():
        inputs = (each for each in node.records if each.type == "input")
        if any(injected.is_prompt(each.value, orjson.loads(each.meta)) for each in inputs):
            yield node


def inputs_between(earlier: Node, tip: Node) -> list[str]:
    """List the ids of the inputs that were added after `earlier`, up to `tip`."""
    nodes = takewhile(lambda node: node is not earlier, tip.ancestry())
    return [each.id for node in nodes for each in node.records if each.type == "input"]


def context(parts: list[Item]) -> NewEntry:
    """Build a message that the program sent as the user's, and that no person typed."""
    return NewEntry("input", items.message("user", parts), {injected.KEY: True})


def shell_command(command: object, output: str) -> NewEntry:
    """Build the context for a command that the user ran with `!`."""
    return context([items.text_part(f"$ {command}\n{output}")])


def failure(text: str, before: Node, model: object = None) -> NewEntry:
    """Build the event that says that the latest turn failed."""
    error = {"type": "ModelError", "message": text}
    return _turn_end({"type": "turn.failed", "error": error}, before, model)


def abort(before: Node) -> NewEntry:
    return _turn_end({"type": "turn.aborted"}, before, None)


def _turn_end(event: dict[str, Any], before: Node, model: object) -> NewEntry:
    prompt = next(prompts_before(before), None)
    return NewEntry("event", event | present(turnId=prompt and prompt.target_id, model=model), {})


def usage_meta(tokens: Mapping[str, int], speed: object = None) -> dict[str, Any]:
    """Build a request's meta from the fields of `Usage`, and its writes to the cache."""
    usage = dict(tokens)
    writes = usage.pop("cache_write_tokens", 0), usage.pop("cache_write_1h_tokens", 0)
    searches = usage.pop("web_searches", 0)
    if not usage:
        return {}
    return {"usage": usage, **billing_meta(*writes, speed=speed, web_searches=searches)}


def request_meta(
    input: int, output: int, *, cached: int = 0, cache_writes: int = 0, reasoning: int = 0
) -> dict[str, Any]:
    """Build a request's meta. `input` includes the cache's tokens, and `output` the reasoning."""
    tokens = present(
        input_tokens=input,
        output_tokens=output,
        cached_tokens=cached,
        cache_write_tokens=cache_writes,
        reasoning_tokens=reasoning,
    )
    return usage_meta(tokens)


def usage_event(source: str, meta: dict[str, Any]) -> NewEntry:
    """Build an event for a request's tokens, where no message can carry them."""
    return NewEntry("event", {"type": f"{source}.usage"}, meta)


def summary(
    text: str, replacement: list[Item], before: Node, preserved: Iterable[str] = ()
) -> NewEntry:
    """Build a summary that stands for every input up to `before`, but for the `preserved` ids.

    `replacement` is what the program sends in their place.
    """
    covered, inputs = set(preserved), []
    for record in before.all_records():
        if record.type == "compact" and (earlier := record.value)["summary"]:
            covered.update(earlier["covers"])
        if record.type in ("input", "compact", OMITTED):
            inputs.append(record.origin)
    covers = [id for id in inputs if id not in covered]
    return NewEntry("compact", {"summary": text, "covers": covers, "replacement": replacement}, {})


def present(**fields: object) -> dict[str, Any]:
    """Return the fields that have a value."""
    return {key: value for key, value in fields.items() if value}


def milliseconds(moment: object) -> int:
    """Convert Unix seconds or ISO 8601 (UTC by default) to milliseconds, or to 0 if invalid."""
    with suppress(ValueError, OverflowError):
        if isinstance(moment, str):
            parsed = datetime.fromisoformat(moment)
            moment = (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()
        if isinstance(moment, (int, float)) and 0 < moment < 2**40:
            return round(moment * 1000)
    return 0
