"""The pure rule that merges one of Apeira's own logs into a history, branch by named branch."""

from collections.abc import Mapping

from apeira.backend import Change, Node, Record, View, branches, nodes_of
from apeira_gitstore.format.imported import side_branch_name
from apeira_gitstore.format.redaction import is_redacted
from apeira_gitstore.sources.common.conversation import Log


def merge_log(view: View, log: Log, deleted: Mapping[str, Node]) -> Change:
    """Compute the change that adds the entries that the history lacks.

    Where a branch has diverged, the log's side gets a new one. `deleted` holds the tips of deleted
    branches, which come back only if the log has added to them.
    """
    existing = branches(view)
    for name in log.branches.keys() - existing:  # One that was only fetched is not listed.
        fetched = view.branch(name)
        if fetched:
            existing[name] = fetched
    tips = [*existing.values(), *view.kept()]
    head = view.head()
    if isinstance(head, Node):
        tips.append(head)
    known = _ids(nodes_of([*tips, *deleted.values()])).union(*(tip.removed for tip in tips))
    loose = [each for each in (*log.kept, log.head) if isinstance(each, Node)]
    nodes = nodes_of([*log.branches.values(), *loose])
    copies = _attached_to_history(view, nodes, tips)
    in_log = _ids(nodes)

    moved: dict[str, Node] = {}
    for name, tip in log.branches.items():
        first_new = next((node for node in tip.path() if not _ids([node]) <= known), None)
        extended = _extended(existing[name], copies[tip], in_log) if name in existing else None
        if extended:
            if extended is not existing[name]:
                moved[name] = extended
        elif name not in existing and (first_new or name not in deleted):
            moved[name] = copies[tip]
        elif first_new:
            moved[side_branch_name(str(first_new.target_id))] = copies[tip]
    keep = tuple(copies[tip] for tip in loose if not _ids(tip.path()) <= known)
    if tips:
        return Change("merge", moved, keep)
    position = copies[log.head] if isinstance(log.head, Node) else log.head
    return Change("clone", moved, keep, position=position)


def _extended(old: Node, new: Node, in_log: set[str]) -> Node | None:
    """Append what the log has appended to a branch, after any entries that were added here."""
    had = [record.id for record in old.all_records() if record.id in in_log]
    ids = [record.id for record in new.all_records() if record.id not in old.removed]
    is_unrelated = old.target_id and not (had or old.removed)
    if is_unrelated or ids[: len(had)] != had:
        return None
    skipped = old.removed.union(had)
    rest = (tuple(r for r in node.records if r.id not in skipped) for node in new.path())
    groups = [group for group in rest if group]
    fast_forwards = groups and not old.removed and any(each is old for each in new.ancestry())
    return new if fast_forwards else old.extended(groups)


def _attached_to_history(view: View, nodes: list[Node], tips: list[Node]) -> dict[Node, Node]:
    """Map each node to a copy on the history's root, reusing stored nodes where they match."""
    stored: dict[tuple[Node | None, tuple[str, ...]], Node] = {}
    same: dict[Node | None, Node | None] = {None: None}  # Skips commits that have no entries.
    redacted: dict[str, Record] = {}
    for node in nodes_of(tips):
        redacted |= {record.id: record for record in node.records if is_redacted(record)}
        same[node] = node if node.records or not node.parent else same[node.parent]
        stored.setdefault((same[node.parent], tuple(r.id for r in node.records)), node)
    copies: dict[Node, Node] = {}
    for node in nodes:
        parent = copies[node.parent] if node.parent else view.root
        twin = stored.get((parent, tuple(record.id for record in node.records)))
        records = tuple(redacted.get(record.id, record) for record in node.records)
        copies[node] = (twin or Node(parent, records)) if records else parent
    return copies


def _ids(nodes: list[Node]) -> set[str]:
    return {record.id for node in nodes for record in node.records}
