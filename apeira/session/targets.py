"""Resolve a target (a branch, an entry id or a revision) to a position in the history."""

from collections.abc import Iterable, Iterator
from itertools import takewhile

from apeira.core.errors import SessionError
from apeira.core.records import Record
from apeira.session.history import Position, View
from apeira.session.names import is_valid_name
from apeira.session.nodes import Node, nodes_of

_SHORTEST_PREFIX = 4


def tip_of(view: View, position: Position) -> Node:
    """Return a position's node: its branch's tip, or itself if detached. May raise `not_found`."""
    if isinstance(position, Node):
        return position
    tip = view.branch(position) if is_valid_name(position) else None
    if tip:
        return tip
    raise SessionError(
        "not_found", f"There is no branch {position!r}. Branches: {_listed(view.names())}."
    )


def branches(view: View) -> dict[str, Node]:
    """Map each local branch to its tip, in order of name."""
    return {name: tip for name in sorted(view.names()) if (tip := view.branch(name))}


def resolve_tip(view: View, here: Position, target: str | None) -> Node:
    """Return the node that a target names, or with `None` the one at `here`."""
    return tip_of(view, here if target is None else resolve(view, here, target))


def latest_first(view: View, here: Position, target: str | None) -> Iterator[Record]:
    """Yield the records up to a target, from the end."""
    name = here if target is None else target
    if isinstance(name, str) and is_valid_name(name) and view.tip_key(name) is not None:
        return view.latest_first(name)
    return resolve_tip(view, here, target).latest_first()


def resolve(view: View, here: Position, target: str) -> Position:
    """Resolve a target as a branch, else an entry id, else a revision or a unique id prefix."""
    if target == "HEAD":
        return here
    if is_valid_name(target) and view.branch(target):
        return target
    if node := _find(view, here, target):
        return node
    revisions = view.revisions(target)
    ids = _ids_starting(view, here, target)
    if len(revisions) + len(ids) > 1:
        raise SessionError("ambiguous", f"Several ids start with {target!r}. Give more of the id.")
    if ids:
        node = _find(view, here, ids.pop())
    elif revisions:
        node = revisions[0]
    if node:
        return node
    raise SessionError(
        "not_found", f"{target!r} is not a branch or an entry. Branches: {_listed(view.names())}."
    )


def point_before(view: View, here: Position, entry_id: str) -> Node:
    """Return the conversation just before an entry, without the events that led up to it."""
    node = _find(view, here, entry_id)
    if node is None or node.parent is None:
        raise SessionError("not_found", f"There is no entry {entry_id!r}. Give its whole id.")
    earlier = tuple(takewhile(lambda record: record.id != entry_id, node.records))
    if all(each.is_event for each in earlier):
        return node.parent
    return Node(node.parent, earlier)


def _find(view: View, here: Position, entry_id: str) -> Node | None:
    """Find an entry's node: on the current branch, else on the others, else in kept work."""

    def locate(tip: Node) -> Node | None:
        holding = (node for node in tip.ancestry() if any(r.id == entry_id for r in node.records))
        return next(holding, None)

    if node := locate(current_tip(view, here)):
        return node
    found = {name: node for name, tip in branches(view).items() if (node := locate(tip))}
    if len({tuple(node.origins()) for node in found.values()}) > 1:
        raise SessionError(
            "ambiguous",
            f"The entry {entry_id!r} follows different histories on {_listed(found)}. "
            "Check out one of those branches first.",
        )
    if found:
        return max(found.values(), key=_length_then_ids)
    # Kept work has no branch to disambiguate by, so take the longest history with the entry.
    candidates = filter(None, map(locate, view.kept()))
    return max(candidates, key=_length_then_ids, default=None)


def _ids_starting(view: View, here: Position, prefix: str) -> set[str]:
    if len(prefix) < _SHORTEST_PREFIX:
        return set()
    return {record.id for record in every_record(view, here) if record.id.startswith(prefix)}


def every_tip(view: View, here: Position) -> list[Node]:
    return [current_tip(view, here), *branches(view).values(), *view.kept()]


def every_record(view: View, here: Position) -> Iterator[Record]:
    return (record for node in nodes_of(every_tip(view, here)) for record in node.records)


def current_tip(view: View, here: Position) -> Node:
    """Return the tip at `here`, or the root if its branch is gone, so a session can leave it."""
    if isinstance(here, Node):
        return here
    return view.branch(here) or view.root


def _length_then_ids(node: Node) -> tuple[int, list[str]]:
    origins = node.origins()
    return len(origins), origins


def _listed(names: Iterable[str]) -> str:
    ordered = sorted(names)
    if not ordered:
        return "none"
    if len(ordered) > 10:
        ordered = [*ordered[:10], "…"]
    return ", ".join(ordered)
