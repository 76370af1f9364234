"""The branch rules: pure functions from a history and a position to a change."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from apeira.core.errors import SessionError
from apeira.core.records import Record, without_repeats
from apeira.core.state_updates import with_updates_applied
from apeira.session.history import Change, Operation, Position, View
from apeira.session.names import check_free, check_name
from apeira.session.nodes import Group, Node, grouped, nodes_of
from apeira.session.targets import branches, point_before, resolve, resolve_tip, tip_of

Refs = Literal["active", "all"] | Sequence[str]


def starting_position(view: View, default_ref: str | None) -> Position | None:
    """Return where a new session starts, or `None` if `default_ref` has to be created first."""
    head = view.head()
    if head is not None:
        return head
    # A namespace's head is not cloned with its branches.
    name = default_ref or "main"
    if view.tip_key(name) is not None or view.branch(name):
        return name
    return None if default_ref else view.root


def start(view: View, name: str) -> Change:
    """Create a session's default branch, unless another session has just done so."""
    if view.branch(name):
        return Change("open")
    return Change("open", {name: view.root}, position=name, records_head=view.head() is None)


def append(view: View, here: Position, records: Sequence[Record]) -> Change:
    """Add records at `here`, skipping any that its branch has already."""
    tip = tip_of(view, here)
    on_path: dict[str, Record] = {}  # By id and by origin. Filled only if a repeat is possible.
    if any(view.may_hold(record.origin) or view.may_hold(record.id) for record in records):
        on_path = {
            key: record for record in tip.all_records() for key in (record.id, record.origin)
        }
    records = with_updates_applied(records, tip.latest_first(), on_path)
    fresh = without_repeats(
        map(view.prepare_for_storage, records),
        lambda record: on_path.get(record.id) or on_path.get(record.origin),
    )
    if not fresh:
        return Change("append")
    return _advance(view, here, "append", tip.extended(grouped(fresh)))


def check_head(view: View, here: Position, expected_id: str | None) -> None:
    """Raise `conflict` unless the last entry, events aside, is the expected one."""
    found = tip_of(view, here).target_id
    if found != expected_id:
        raise SessionError(
            "conflict",
            f"The branch has moved: its last entry is {found!r}, not {expected_id!r}. "
            "Nothing was stored. Read it again first.",
        )


def checkout(view: View, here: Position, target: str | None) -> Change:
    """Move the session to a target, or with `None` to an empty detached head."""
    position = view.root if target is None else resolve(view, here, target)
    # A point inside a squash or a merge has no commit yet, so store it as kept work.
    if isinstance(position, Node) and position.key is None:
        return Change("checkout", keep=(position,), position=position)
    return Change("checkout", position=position)


def fork(
    view: View, here: Position, name: str, from_: str | None, before: str | None, checkout: bool
) -> Change:
    """Create a branch at `from_`, or just before the entry `before`."""
    check_name(name)
    check_free(name, view.names())
    tip = resolve_tip(view, here, from_)
    if before is not None:
        tip = point_before(view, here if from_ is None else tip, before)
    # A later sync would mix the remote branch's entries into this one.
    remote = view.branch(name)
    if remote and not set(remote.origins()) <= set(tip.origins()):
        raise SessionError(
            "exists", f"A remote has a branch {name!r}. Check that out, or choose another name."
        )
    return Change("fork", {name: tip}, position=name if checkout else None)


def rebase(view: View, here: Position, name: str, onto: str) -> Change:
    """Replay on top of `onto` the entries of the branch `name` that `onto` lacks."""
    tip = tip_of(view, name)
    base = resolve_tip(view, here, onto)
    base_origins = base.origins()
    if tip.origins()[: len(base_origins)] == base_origins:
        return Change("rebase")
    keep = () if base.descends_from(tip) else (tip,)
    return Change("rebase", {name: base.extended(_missing_from(view, base, tip))}, keep)


def merge(view: View, here: Position, name: str) -> Change:
    """Add at `here` the entries of `name` that it lacks, as a fast-forward where possible."""
    ours = tip_of(view, here)
    theirs = resolve_tip(view, here, name)
    if set(theirs.origins()) <= ours.removed.union(ours.origins()):
        return Change("merge")
    if theirs.descends_from(ours):
        return _advance(view, here, "merge", theirs)
    return _advance(view, here, "merge", ours.extended(_missing_from(view, ours, theirs)))


def delete(view: View, here: Position, name: str) -> Change:
    """Remove a branch, and keep its entries reachable."""
    tip = _local_tip(view, name)
    if name in (here, view.head()):
        raise SessionError(
            "conflict", f"The branch {name!r} is checked out. Check out another one first."
        )
    return Change("delete", {name: None}, keep=(tip,))


def rename(view: View, here: Position, name: str, new_name: str) -> Change:
    """Rename a branch. The session and the recorded head follow if they are on it."""
    tip = _local_tip(view, name)
    check_name(new_name)
    check_free(new_name, view.names())
    return Change(
        "rename",
        {new_name: tip, name: None},
        position=new_name if here == name else None,
        records_head=False,
        new_head=new_name if view.head() == name else None,
    )


@dataclass(frozen=True)
class Selection:
    """The part of a history to clone."""

    branches: dict[str, Node]
    detached: Node | None
    position: Position


def select(
    view: View, here: Position, refs: Refs, from_: str | None, checkout: str | None
) -> Selection:
    """Choose what to clone: some branches, the path to `from_`, and where the clone starts."""
    if refs == "all":
        chosen = branches(view)
    elif refs == "active":
        chosen = {here: tip_of(view, here)} if isinstance(here, str) else {}
    elif isinstance(refs, str):
        raise SessionError("invalid_ref", 'refs is "active", "all" or a list of branch names.')
    else:
        chosen = {name: tip_of(view, name) for name in refs}

    def position_in_clone(target: str | None) -> Position:
        """Resolve a target. A branch that is not cloned becomes a detached head at its tip."""
        position = here if target is None else resolve(view, here, target)
        return position if position in chosen else tip_of(view, position)

    start = position_in_clone(from_)
    position = start if checkout is None else position_in_clone(checkout)
    detached = [each for each in (start, position) if isinstance(each, Node)]
    copies = _copied_with_authors(view, [*chosen.values(), *detached])
    return Selection(
        {name: copies[tip] for name, tip in chosen.items()},
        copies[start] if isinstance(start, Node) else None,
        copies[position] if isinstance(position, Node) else position,
    )


def clone(view: View, selection: Selection) -> Change:
    """Copy a selection into an empty history."""
    if view.names() or view.head() is not None or any(True for _ in view.kept()):
        raise SessionError("exists", "The destination holds a history. Clone into an empty one.")
    detached = [tip for tip in (selection.detached, selection.position) if isinstance(tip, Node)]
    copies: dict[Node, Node] = {}
    shared: dict[tuple[Node, Group], Node] = {}
    for node in nodes_of([*selection.branches.values(), *detached]):
        parent = copies[node.parent] if node.parent else view.root
        copy = shared.setdefault((parent, node.records), Node(parent, node.records))
        copies[node] = copy if node.records else parent
    position = selection.position
    return Change(
        "clone",
        {name: copies[tip] for name, tip in selection.branches.items()},
        keep=tuple(dict.fromkeys(copies[tip] for tip in detached)),
        position=position if isinstance(position, str) else copies[position],
    )


def dangling_tips(view: View) -> list[Node]:
    """List the kept tips that are not reachable from a branch or from another kept tip."""
    kept = list(view.kept())
    other_tips = [*branches(view).values(), *(tip.parent for tip in kept if tip.parent)]
    reachable_keys = {node.key for node in nodes_of(other_tips)}
    return [tip for tip in kept if tip.key not in reachable_keys and tip.target_id]


def _advance(view: View, here: Position, operation: Operation, tip: Node) -> Change:
    """Move the session's branch, or its detached head, to `tip`."""
    if isinstance(here, str):
        return Change(operation, {here: tip})
    head = view.head()
    is_head = head is None or (isinstance(head, Node) and head.key == here.key)
    return Change(operation, keep=(tip,), superseded_tip=here, position=tip, records_head=is_head)


def _local_tip(view: View, name: str) -> Node:
    tip = tip_of(view, name)
    if view.tip_key(name) is None:
        raise SessionError(
            "not_found",
            f"Only a remote has the branch {name!r}. Check it out to create a local one.",
        )
    return tip


def _missing_from(view: View, base: Node, other: Node) -> list[Group]:
    """List, in order, the records of `other` that `base` neither has nor has removed."""
    present = base.removed.union(record.origin for record in base.all_records())
    nodes = [node for node in other.path() if any(r.origin not in present for r in node.records)]
    groups = view.with_authors(other, nodes)
    return [tuple(record for record in group if record.origin not in present) for group in groups]


def _copied_with_authors(view: View, tips: list[Node]) -> dict[Node, Node]:
    copies: dict[Node, Node] = {}
    for tip in tips:
        nodes = [node for node in tip.path() if node not in copies]
        for node, records in zip(nodes, view.with_authors(tip, nodes), strict=True):
            parent = copies[node.parent] if node.parent else None
            copies[node] = Node(parent, records)
    return copies
