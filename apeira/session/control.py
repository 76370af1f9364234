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
    if tip is None:
        return DELETE, {"name": name}
    return REF, {"name": name, **({"targetId": tip.target_id} if tip.target_id else {})}


def for_head(head: Position) -> Control:
    if isinstance(head, str):
        target = {"type": "ref", "name": head}
    else:
        target = {"type": "id", "id": head.target_id} if head.target_id else {"type": "empty"}
    return CHECKOUT, {"target": target}
