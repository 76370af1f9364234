"""`History` over any three-method storage: a change becomes lines at the end of the log."""

import uuid
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

from apeira.core.entries import entry
from apeira.core.errors import SessionError
from apeira.session import control, rules
from apeira.session.history import Change, T, View
from apeira.session.nodes import Node
from apeira.session.replay import Replay, node_in_log
from apeira.storage.foreign import StorageAdapter
from apeira.storage.jsonl import encode_line
from apeira.storage.log import Log, LogLine, LogLines
from apeira.storage.memory import MemoryLog
from apeira.storage.protocols import AgentStorage

_histories: WeakValueDictionary[int, "FlatHistory"] = WeakValueDictionary()


def flat_history(storage: AgentStorage) -> "FlatHistory":
    """Return the storage's one `FlatHistory`, so that its sessions share locks."""
    return _histories.setdefault(id(storage), FlatHistory(storage))


async def as_json_lines(selection: rules.Selection) -> bytes:
    """Encode some branches as a log that `jsonl()` can open."""
    log = MemoryLog()
    await FlatHistory(log).update(lambda view: rules.clone(view, selection))
    return await log.inspect(lambda lines: b"".join(map(encode_line, lines)))


class FlatHistory:
    """Implements `History` for a flat log: an append-only list of entries and control entries."""

    def __init__(self, storage: AgentStorage) -> None:
        self._log = storage if isinstance(storage, Log) else StorageAdapter(storage)
        self._replay: Replay | None = None

    async def query(self, look: Callable[[View], T]) -> T:
        return await self._log.inspect(lambda log: look(self._view(log)))

    async def update(self, rule: Callable[[View], Change]) -> Change:
        def decide(log: LogLines) -> tuple[list[LogLine], Change]:
            view = self._view(log)
            new = _NewLines(view)
            change = rule(view).stored(new.store)
            return new.lines(change), change

        return await self._log.extend(decide)

    async def claim(self, branch: str) -> Callable[[], None] | None:
        return await self._log.claim(branch)

    def _view(self, log: LogLines) -> Replay:
        replay = self._replay
        self._replay = None  # A replay that fails halfway must not be reused.
        if replay is None or not replay.continues(log):
            replay = Replay(log)
        replay.read_new_lines()
        self._replay = replay
        return replay


class _NewLines:
    """Builds the log lines for one change."""

    def __init__(self, view: Replay) -> None:
        self._view = view
        self._ids: set[str] = set()
        self._unwritten: set[Node] = set()
        self._lines: list[LogLine] = []

    def store(self, parent: Node, node: Node) -> Node:
        """Give a node its key. Entries already in the log get new ids, as an id has one parent."""
        records = []
        for record in node.records:
            if record.id in self._view.log.by_id or record.id in self._ids:
                record = record.copied_as(str(uuid.uuid4()))
            records.append(record)
        group = tuple(records)
        self._ids.update(record.id for record in group)
        stored = node_in_log(parent, group)
        self._unwritten.add(stored)
        return stored

    def lines(self, change: Change) -> list[LogLine]:
        """Return the lines for a change whose nodes have all been passed to `store`."""
        for name, tip in change.branches.items():
            self._write(change, control.for_branch(name, tip), tip)
        head = change.head
        for tip in change.keep:
            if tip in self._unwritten and tip is not head:
                self._write(change, (control.KEEP, {}), tip)
        if head is not None:
            self._write(change, control.for_head(head), head if isinstance(head, Node) else None)
        return self._lines

    def _write(self, change: Change, described: control.Control, tip: Node | None) -> None:
        type, data = described
        data = {**data, "operation": change.operation}
        if tip:
            data |= self._write_path(tip)
        self._lines.append(LogLine.of(entry(type, data)))

    def _write_path(self, tip: Node) -> dict[str, Any]:
        """Add lines for the unwritten nodes up to `tip`. Return the fields that describe them."""
        new: list[Node] = []
        base = tip
        while base in self._unwritten and base.parent:
            new.append(base)
            base = base.parent
        if base.key not in self._ids and not self._view.holds(base):
            raise SessionError("not_found", "The storage was cleared. Open a new session on it.")
        self._unwritten.difference_update(new)
        new.reverse()
        self._lines += (LogLine(*pair) for node in new for pair in node.with_parent_ids())
        steps = [[record.id for record in node.records] for node in new]
        if not new:
            return {"tip": tip.key}
        return {"tip": tip.key, "after": base.key, "steps": steps}
