"""A history is a tree of nodes, and a conversation is the path from the root to one of them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from apeira.core.entries import AgentEntry
from apeira.core.records import Record

Group = tuple[Record, ...]


class Node:
    """One point in a history: at most one entry, plus the events stored with it. On Git, a commit.

    `key` is the storage's id for the node, and `None` until it is stored.
    `target_id` is the id of the last entry up to here that is not an event.
    `removed` holds the origins of entries removed up to here, as by `git revert`.
    """

    __slots__ = ("__weakref__", "key", "parent", "records", "removed", "target_id")

    def __init__(self, parent: "Node | None", records: Group, key: str | None = None) -> None:
        self.parent = parent
        self.records = records
        self.key = key
        self.removed: frozenset[str] = parent.removed if parent else frozenset()
        self.target_id: str | None = parent.target_id if parent else None
        for record in records:
            if record.type != "event":
                self.target_id = record.id

    def extended(self, groups: Iterable[Group]) -> "Node":
        """Return the new tip after adding one unstored node for each group."""
        tip = self
        for group in groups:
            tip = Node(tip, group)
        return tip

    def ancestry(self) -> Iterator["Node"]:
        """Yield this node, then its ancestors back to the root."""
        node: Node | None = self
        while node:
            yield node
            node = node.parent

    def path(self) -> list["Node"]:
        """List the nodes from the root to this one."""
        node = self
        nodes = [node]
        while node.parent:
            node = node.parent
            nodes.append(node)
        return nodes[::-1]

    def all_records(self) -> list[Record]:
        """List the records from the root to here, oldest first."""
        return [record for node in self.path() for record in node.records]

    def latest_first(self) -> Iterator[Record]:
        """Yield the records from here back to the root."""
        return (record for node in self.ancestry() for record in reversed(node.records))

    def since(self, ancestor: object) -> list["Node"] | None:
        """List the nodes after `ancestor`, oldest first. `None` if it is no ancestor."""
        nodes = list(takewhile(lambda node: node is not ancestor, self.ancestry()))
        if nodes and nodes[-1].parent is None:  # The search has passed the root.
            return None
        return nodes[::-1]

    def with_parent_ids(self) -> Iterator[tuple[Record, str | None]]:
        """Yield each of this node's records with the id of the last non-event before it."""
        parent_id = self.parent.target_id if self.parent else None
        for record in self.records:
            yield record, parent_id
            if not record.is_event:
                parent_id = record.id

    def entries(self) -> list[AgentEntry]:
        """Parse the records from the root to here into new entries."""
        return entries_of(self.path())

    def origins(self) -> list[str]:
        """List the origins (ids that survive copying) of the entries up to here, except events."""
        return [record.origin for record in self.all_records() if not record.is_event]

    def last(self, type: str) -> Record | None:
        """Return the latest record of this type up to here, if there is one."""
        return next((record for record in self.latest_first() if record.type == type), None)

    def descends_from(self, other: "Node") -> bool:
        """Whether `other` is stored, and is this node or one of its ancestors."""
        return other.key is not None and any(node.key == other.key for node in self.ancestry())


def entries_of(nodes: Iterable[Node]) -> list[AgentEntry]:
    pairs = (pair for node in nodes for pair in node.with_parent_ids())
    return [record.to_entry(parent_id) for record, parent_id in pairs]


def grouped(records: Sequence[Record]) -> list[Group]:
    """Split records into one group per entry. Events join the next entry, else the previous one."""
    if len(records) == 1:
        return [tuple(records)]
    if not records:
        return []
    ends = [index + 1 for index, record in enumerate(records) if not record.is_event]
    ends = [*ends[:-1], len(records)]  # The last group takes any trailing events.
    starts = [0, *ends[:-1]]
    return [tuple(records[start:end]) for start, end in zip(starts, ends, strict=True)]


def nodes_of(tips: Iterable[Node], seen: set[Node] | None = None) -> list[Node]:
    """List the tips and their ancestors, parents first. Skip those in `seen`, and update it."""
    nodes: list[Node] = []
    seen = set() if seen is None else seen
    for tip in tips:
        new = list(takewhile(lambda node: node not in seen, tip.ancestry()))
        seen.update(new)
        nodes += reversed(new)
    return nodes
