"""Turns, as their entries follow of them."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from apeira import AgentEntry, Usage
from apeira.backend import Node
from apeira_gitstore.format.description import kind_of_entry
from apeira_gitstore.format.tool_names import ToolNames

Outcome = Literal["done", "failed", "aborted", "unfinished", "unknown"]

_OUTCOMES: dict[object, Outcome] = {
    "turn.done": "done",
    "turn.failed": "failed",
    "turn.aborted": "aborted",
}


@dataclass
class TurnRecord:
    """An `unfinished` turn is live, or was killed. An `unknown` one was imported, or appended."""

    id: str
    timestamp: int
    outcome: Outcome = "unknown"
    model: str | None = None
    usage: Usage = field(default_factory=Usage)
    duration_ms: int | None = None
    error: dict[str, str] | None = None
    setup: dict[str, Any] | None = None


class EntryInContext(NamedTuple):
    """An entry in its context. `tool` is the one that a call or a result is about."""

    entry: AgentEntry
    kind: str
    tool: str | None
    turn: TurnRecord | None
    node: Node


def in_context(nodes: Iterable[Node]) -> list[EntryInContext]:
    """Takes nodes with parents first. A copy of an entry is told only if it was edited."""
    tracker = _ContextTracker()
    return [each for node in nodes for each in tracker.follow(node)]


def usage_in(fields: object) -> Usage | None:
    usage = fields.get("usage") if isinstance(fields, dict) else None
    if isinstance(usage, dict) and all(type(each) is int for each in usage.values()):
        with suppress(TypeError):
            return Usage(**usage)
    return None


class _ContextTracker:
    def __init__(self) -> None:
        self._turns: dict[str, TurnRecord] = {}
        self._setups: dict[str, dict[str, Any]] = {}
        self._tools = ToolNames()
        self._seen: set[str] = set()
        self._versions: set[tuple[str, bytes]] = set()
        self._after: dict[Node | None, tuple[TurnRecord | None, dict[str, Any] | None]] = {}

    def follow(self, node: Node) -> Iterable[EntryInContext]:
        turn, setup = self._after.get(node.parent, (None, None))
        for record, parent_id in node.with_parent_ids():
            entry = record.to_entry(parent_id)
            kind = kind_of_entry(entry.type, entry.data)
            turn = self._turn_of(entry, kind, turn)
            if isinstance(entry.meta.get("setup"), dict):
                setup = self._setups[str(entry.meta["setup"].get("digest"))] = entry.meta["setup"]
            tool = self._tools.of(entry.type, entry.data)
            if turn and record.origin not in self._seen:
                self._note(turn, entry, setup)
            self._seen.add(record.origin)
            if (version := (record.origin, record.data)) not in self._versions:
                self._versions.add(version)
                yield EntryInContext(entry, kind, tool, turn, node)
        self._after[node] = turn, setup

    def _turn_of(self, entry: AgentEntry, kind: str, last: TurnRecord | None) -> TurnRecord | None:
        named = entry.meta.get("turn") or _event(entry).get("turnId")
        if not isinstance(named, str):
            if kind != "user":
                return last if last and last.outcome in ("unknown", "unfinished") else None
            named = entry.origin
        return self._turns.setdefault(named, TurnRecord(named, entry.timestamp))

    def _note(self, turn: TurnRecord, entry: AgentEntry, setup: dict[str, Any] | None) -> None:
        event = _event(entry)
        if isinstance(model := entry.meta.get("model") or event.get("model"), str):
            turn.model = model
        turn.usage += usage_in(entry.meta) or Usage()
        if event.get("type") == "turn.start":
            turn.outcome = "unfinished"
        if turn.outcome == "unfinished":
            turn.setup = setup
        if outcome := _OUTCOMES.get(str(event.get("type"))):
            turn.outcome, turn.usage = outcome, usage_in(event) or turn.usage
            turn.duration_ms = (
                duration if type(duration := event.get("durationMs")) is int else None
            )
            turn.error = error if isinstance(error := event.get("error"), dict) else None
            turn.setup = self._setups.get(str(event.get("setup")))


def _event(entry: AgentEntry) -> dict[str, Any]:
    """The data of one of the runtime's own events."""
    is_ours = entry.type == "event" and isinstance(entry.data, dict) and "channel" not in entry.meta
    return entry.data if is_ours else {}
