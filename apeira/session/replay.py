"""Rebuild the tree of nodes and the branches from a flat (append-only) log.

`parentId` skips events, so it cannot say which branch an event belongs to. Control entries written
by Python therefore describe the tree: `steps` lists the new nodes, `after` is their parent, and
`tip` is the target node. In a TypeScript log, an event belongs to the head when it was written.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from apeira.core.errors import SessionError
from apeira.core.records import Record
from apeira.session import control
from apeira.session.history import Position
from apeira.session.nodes import Group, Node
from apeira.storage.log import LogLine, LogLines


class Replay:
    """A `View` of a flat log, built by replaying it. A node's key is the id of its last record."""

    def __init__(self, log: LogLines) -> None:
        self.log = log
        self.root = Node(None, (), "")
        self._lines_read = 0
        self._nodes = {"": self.root}  # By the id of any of their records.
        self._latest: dict[str, Node] = {}  # The newest node for each entry id, events included.
        self._leaves: dict[Node, None] = {}
        self._origins: set[str] = set()
        self._branches: dict[str, Node] = {}
        self._renamed: dict[str, str] = {}
        self._head: Position | None = None
        self._last_control: dict[str, Any] | None = None

    def head(self) -> Position | None:
        """Return the recorded head, where the next session starts."""
        return self._head

    def names(self) -> list[str]:
        """List the branches."""
        return list(self._branches)

    def own_names(self) -> list[str]:
        """List the branches that have no `/` in their names."""
        return [name for name in self._branches if "/" not in name]

    def branch(self, name: str) -> Node | None:
        """Return a branch's tip, or `None` if there is no such branch."""
        return self._branches.get(name)

    def tip_key(self, name: str) -> str | None:
        """Return the key of a branch's tip, or `None` if there is no such branch."""
        return self._branches[name].key if name in self._branches else None

    def latest_first(self, name: str) -> Iterator[Record]:
        """Yield a branch's records from its end."""
        return self._branches[name].latest_first()

    def follow_renames(self, position: Position, last_key: str | None = None) -> Position:
        """Return the present name of a renamed branch, and any other position as it is."""
        return self._renamed.get(position, position) if isinstance(position, str) else position

    def with_authors(self, tip: Node, nodes: Sequence[Node]) -> list[Group]:
        """Return the nodes' records, which in a flat log hold their own authors."""
        return [node.records for node in nodes]

    def prepare_for_storage(self, record: Record) -> Record:
        """Return the record as it is, since a flat log redacts nothing."""
        return record

    def kept(self) -> Iterable[Node]:
        """Return every tip in the log, whether or not a branch leads to it."""
        return self._leaves

    def revisions(self, text: str) -> list[Node]:
        """Return nothing, since a flat log has no tags or commits."""
        return []

    def may_hold(self, origin: str) -> bool:
        """Whether any entry in the log has this origin or id."""
        return origin in self._origins or origin in self._nodes

    def holds(self, node: Node) -> bool:
        """Whether a node is stored in this log."""
        return node.key in self._nodes

    def continues(self, log: LogLines) -> bool:
        """Whether reading only the new lines of `log` gives the same tree as a full replay.

        It may not until there is a control entry: the first one changes how earlier lines are read.
        """
        return log is self.log and (self._last_control is not None or self._lines_read == len(log))

    def read_new_lines(self) -> None:
        """Apply the lines that the log has gained since the last call, or raise `corrupt`."""
        pending: dict[str, LogLine] = {}
        record = None
        try:
            for line in self.log[self._lines_read :]:
                record = line.record
                if record.type.startswith(control.PREFIX):
                    self._apply(record.type, record.value, pending)
                    pending = {}
                else:
                    pending[record.id] = line
            self._infer(pending.values(), may_be_plain=True)
        except (KeyError, TypeError, AttributeError) as error:
            fault = f"lacks {error}" if isinstance(error, KeyError) else "has a malformed line"
            last_id = record.id if record else None
            raise SessionError(
                "corrupt",
                f"The log {fault}, at or before its entry {last_id}. "
                "Restore the missing line, or remove the lines from that entry on.",
            ) from None
        self._lines_read = len(self.log)

    def _apply(self, type: str, data: dict[str, Any], pending: dict[str, LogLine]) -> None:
        """Apply a control entry. `pending` holds the entries since the previous one, by id."""
        steps = [tuple(pending.pop(id).record for id in ids) for ids in data.get("steps", ())]
        self._infer(pending.values(), may_be_plain="operation" in data)
        previous = self._last_control
        self._last_control = data
        node = self._nodes[data.get("after", "")]
        for group in steps:
            node = self._add(node, group)

        def node_for(entry_id: str | None) -> Node:
            return self._nodes[data["tip"]] if "tip" in data else self._ending_at(entry_id)

        match type:
            case control.REF:
                self._branches[data["name"]] = node_for(data.get("targetId"))
                self._renamed.pop(data["name"], None)
            case control.DELETE:
                self._branches.pop(data["name"], None)
                if previous and data.get("operation") == "rename":
                    # A rename is logged as the new branch, followed by the old one's deletion.
                    earlier = [old for old, new in self._renamed.items() if new == data["name"]]
                    self._renamed |= dict.fromkeys([*earlier, data["name"]], previous["name"])
            case control.CHECKOUT:
                target = data["target"]
                if target["type"] == "ref":
                    self._head = target["name"]
                else:
                    self._head = node_for(target.get("id"))

    def _infer(self, lines: Iterable[LogLine], *, may_be_plain: bool) -> None:
        """Add the entries that no control entry lists, inferring their place from `parentId`."""
        # After a control entry from Python, these are the remains of an interrupted append.
        are_torn = self._last_control is not None and "operation" in self._last_control
        for record, parent_id in lines:
            head = self._head_tip()
            # A log written without a session has no branches: it is one detached conversation.
            is_plain = (
                may_be_plain and self._last_control is None and parent_id in (None, head.target_id)
            )
            parent = head if is_plain else self._ending_at(parent_id)
            node = self._add(parent, (record,))
            if is_plain or (record.is_event and parent is head and not are_torn):
                if isinstance(self._head, str):
                    self._branches[self._head] = node
                else:
                    self._head = node

    def _head_tip(self) -> Node:
        head = self._branches.get(self._head) if isinstance(self._head, str) else self._head
        return head or self.root

    def _ending_at(self, entry_id: str | None) -> Node:
        head = self._head_tip()
        if head.target_id == entry_id:
            return head
        return self._latest[entry_id] if entry_id else self.root

    def _add(self, parent: Node, group: Group) -> Node:
        node = node_in_log(parent, group)
        for record in group:
            self._nodes[record.id] = node
            self._origins.add(record.origin)
        if node.target_id:
            self._latest[node.target_id] = node
        self._leaves.pop(parent, None)
        self._leaves[node] = None
        return node


def node_in_log(parent: Node, group: tuple[Record, ...]) -> Node:
    return Node(parent, group, group[-1].id)
