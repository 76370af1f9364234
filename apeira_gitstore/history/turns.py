"""Reconstructing turns from their entries."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import astuple, dataclass, field
from typing import Any, Literal, NamedTuple

from apeira import AgentEntry, Usage
from apeira.backend import USAGE_EVENT, Node
from apeira_gitstore.format.description import shown_kind
from apeira_gitstore.format.tool_names import ToolNames

Outcome = Literal["done", "failed", "aborted", "unfinished", "unknown"]

_OUTCOMES: dict[object, Outcome] = {
    "turn.done": "done",
    "turn.failed": "failed",
    "turn.aborted": "aborted",
}


@dataclass
class TurnRecord:
    """What the history records about one turn.

    An `unfinished` turn is running or was killed. An `unknown` one was imported or appended.
    `usage` includes the requests of its child agents and its compaction.
    """

    id: str
    timestamp: int
    outcome: Outcome = "unknown"
    model: str | None = None
    usage: Usage = field(default_factory=Usage)
    duration_ms: int | None = None
    error: dict[str, str] | None = None
    setup: dict[str, Any] | None = None


class EntryInContext(NamedTuple):
    """An entry with its turn and node. For a call or a result, `tool` is the tool's name.

    `usage` has the tokens that this entry is the first to report.
    """

    entry: AgentEntry
    kind: str
    tool: str | None
    turn: TurnRecord | None
    node: Node
    usage: Usage | None = None


def in_context(nodes: Iterable[Node]) -> list[EntryInContext]:
    """Give each entry its context, skipping unedited copies. `nodes` must list parents first."""
    tracker = _ContextTracker()
    return [each for node in nodes for each in tracker.visit(node)]


def usage_in(fields: object) -> Usage | None:
    """Parse the `usage` key of an entry's meta or an event, if it is there and well-formed."""
    usage = fields.get("usage") if isinstance(fields, dict) else None
    if isinstance(usage, dict) and all(type(each) is int for each in usage.values()):
        with suppress(TypeError):
            return Usage(**usage)
    return None


class _ContextTracker:
    """Tracks the current turn and setup along each branch, node by node."""

    def __init__(self) -> None:
        self._turns: dict[str, TurnRecord] = {}
        self._setups: dict[str, dict[str, Any]] = {}
        self._tools = ToolNames()
        self._request_usage: dict[str, Usage] = defaultdict(Usage)  # Summed for each turn.
        self._seen: set[str] = set()
        self._versions: set[tuple[str, bytes]] = set()
        self._state_after: dict[Node | None, tuple[TurnRecord | None, dict[str, Any] | None]] = {}

    def visit(self, node: Node) -> Iterable[EntryInContext]:
        turn, setup = self._state_after.get(node.parent, (None, None))
        for record, parent_id in node.with_parent_ids():
            entry = record.to_entry(parent_id)
            kind = shown_kind(entry)
            turn = self._turn_of(entry, kind, turn)
            new_setup = entry.meta.get("setup")
            if isinstance(new_setup, dict):
                setup = new_setup
                self._setups[str(setup.get("digest"))] = setup
            tool = self._tools.of(entry.type, entry.data)
            usage = usage_in(entry.meta)
            if turn and record.origin not in self._seen:
                usage = self._update_turn(turn, entry, usage, setup)
            self._seen.add(record.origin)
            version = (record.origin, record.data)
            if version not in self._versions:
                self._versions.add(version)
                yield EntryInContext(entry, kind, tool, turn, node, usage)
        self._state_after[node] = turn, setup

    def _turn_of(self, entry: AgentEntry, kind: str, last: TurnRecord | None) -> TurnRecord | None:
        """Find an entry's turn. Without a turn id, a prompt starts one and the rest continue it."""
        turn_id = entry.meta.get("turn") or _event(entry).get("turnId")
        if not isinstance(turn_id, str):
            if kind != "user":
                is_open = last is not None and last.outcome in ("unknown", "unfinished")
                return last if is_open else None
            turn_id = entry.origin
        if turn_id not in self._turns:
            self._turns[turn_id] = TurnRecord(turn_id, entry.timestamp)
        return self._turns[turn_id]

    def _update_turn(
        self, turn: TurnRecord, entry: AgentEntry, usage: Usage | None, setup: dict[str, Any] | None
    ) -> Usage | None:
        """Add an entry to its turn, and return the tokens that no earlier entry has reported."""
        event = _event(entry)
        model = entry.meta.get("model") or event.get("model")
        if event.get("type") != USAGE_EVENT:
            if isinstance(model, str):
                turn.model = model
            if usage:
                self._request_usage[turn.id] += usage
        if event.get("type") == "turn.start":
            turn.outcome = "unfinished"
        if turn.outcome == "unfinished":
            turn.setup = setup
        if outcome := _OUTCOMES.get(str(event.get("type"))):
            turn.outcome = outcome
            unreported = _subtract(usage_in(event), self._request_usage[turn.id])
            usage = (usage or Usage()) + unreported
            duration = event.get("durationMs")
            turn.duration_ms = duration if type(duration) is int else None
            error = event.get("error")
            turn.error = error if isinstance(error, dict) else None
            turn.setup = self._setups.get(str(event.get("setup")))
        if usage:
            turn.usage += usage
        return usage if usage and usage.total_tokens else None


def _subtract(total: Usage | None, counted: Usage) -> Usage:
    """Return what `total` has beyond `counted`, with no count below zero."""
    pairs = zip(astuple(total or Usage()), astuple(counted), strict=True)
    return Usage(*(max(0, whole - part) for whole, part in pairs))


def _event(entry: AgentEntry) -> dict[str, Any]:
    """Return the data of an event that the runtime emitted, or `{}` for any other entry."""
    is_builtin = (
        entry.type == "event" and isinstance(entry.data, dict) and "channel" not in entry.meta
    )
    return entry.data if is_builtin else {}
