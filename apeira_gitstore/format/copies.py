"""Copying a history with some of its entries changed."""

from collections.abc import Callable, Iterable

from apeira.backend import Node, Record, nodes_of


def converted(tips: Iterable[Node], convert: Callable[[Record], Record]) -> dict[Node, Node]:
    """Map each node up to `tips` to one with converted records, or to itself if none changes.

    `convert` sees the records in order, parents first. A copy keeps its original's key.
    """
    copies: dict[Node, Node] = {}
    for node in nodes_of(tips):
        parent = copies[node.parent] if node.parent else None
        records = tuple(map(convert, node.records))
        is_same = parent is node.parent and records == node.records
        copies[node] = node if is_same else Node(parent, records, node.key)
    return copies
