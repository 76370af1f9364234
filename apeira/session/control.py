"""Control entries: the entries that record branch operations in the complete log."""

from typing import Any

from apeira.session.history import Position
from apeira.session.nodes import Node

PREFIX = "session/"
REF = "session/ref"
CHECKOUT = "session/checkout"
DELETE = "session/delete"
KEEP = "session/keep"

Control = tuple[str, dict[str, Any]]


def for_branch(name: str, tip: Node | None) -> Control:
    """Return the type and data of the entry that moves a branch, or with no tip deletes it."""
    if tip is None:
        return DELETE, {"name": name}
    data = {"name": name}
    if tip.target_id:
        data["targetId"] = tip.target_id
    return REF, data


def for_head(head: Position) -> Control:
    """Return the type and data of the entry that records a checkout."""
    if isinstance(head, str):
        target = {"type": "ref", "name": head}
    elif head.target_id:
        target = {"type": "id", "id": head.target_id}
    else:
        target = {"type": "empty"}
    return CHECKOUT, {"target": target}
