"""The pure rule that merges an imported conversation into a history."""

from collections.abc import Mapping

from apeira.backend import Change, Node, Record, View, branches, nodes_of
from apeira_gitstore.format.imported import SIDE_BRANCH_PREFIX, imported_from, side_branch_name
from apeira_gitstore.format.redaction import is_redacted
from apeira_gitstore.transcripts.conversation import MAIN, Conversation


def merge_import(
    view: View, conversation: Conversation, deleted: Mapping[str, Node], is_shared: bool
) -> Change:
    """Compute the change that adds the entries that the history lacks.

    Where the source has diverged from the history, both sides become branches. `main` follows
    the source, unless it was continued here or `is_shared` with a remote. `deleted` holds the
    tips of deleted branches, which come back only if the source has added to them.
    """
    return _ImportMerge(view, conversation, deleted, is_shared).change()


class _ImportMerge:
    def __init__(
        self, view: View, conversation: Conversation, deleted: Mapping[str, Node], is_shared: bool
    ) -> None:
        self._conversation = conversation
        self._deleted = deleted
        self._is_shared = is_shared
        self._existing, head = branches(view), view.head()
        for name in conversation.branches:
            if name not in self._existing and (remote := view.branch(name)):
                self._existing[name] = remote
        tips = [*self._existing.values(), *view.kept(), *([head] if isinstance(head, Node) else [])]
        self._is_first = not tips
        self._known = _ids(nodes_of([*tips, *deleted.values()])).union(*(t.removed for t in tips))
        loose = [e for e in (*conversation.kept, conversation.head) if isinstance(e, Node)]
        nodes = nodes_of([*conversation.branches.values(), *loose])
        self._copies = _attached_to_history(view, nodes, tips)
        self._source_ids = _ids(nodes)
        self._imported_ids = {name: self._imported(tip) for name, tip in self._existing.items()}
        self._moved: dict[str, Node] = {}
        self._keep = [self._copies[tip] for tip in loose if not _ids(tip.path()) <= self._known]

    def change(self) -> Change:
        for name, tip in self._conversation.branches.items():
            self._add(name, tip)
        head = self._conversation.head
        position = self._copies[head] if isinstance(head, Node) else head
        if self._is_first:
            return Change("clone", self._moved, tuple(self._keep), position=position)
        return Change("merge", self._moved, tuple(self._keep))

    def _add(self, name: str, tip: Node) -> None:
        path, is_native = tip.path(), self._conversation.is_native
        ids = [record.id for node in path for record in node.records]
        first_new = next((node for node in path if not _ids([node]) <= self._known), None)
        if not (first_new or is_native):
            return
        auto_named = (n for n in self._existing if n == MAIN or n.startswith(SIDE_BRANCH_PREFIX))
        candidates = [name] if is_native else [name, *auto_named]
        extended = [each for each in candidates if self._is_extended_by(each, ids)]
        if name == MAIN and MAIN not in extended and self._may_move_main(ids):
            self._move_main(tip, set(ids))
        elif extended:
            self._extend(max(extended, key=lambda each: len(self._imported_ids[each])), tip)
        elif name not in self._existing and (first_new or name not in self._deleted):
            self._moved[name] = self._copies[tip]
        elif first_new:
            self._moved[side_branch_name(first_new)] = self._copies[tip]

    def _is_extended_by(self, name: str, ids: list[str]) -> bool:
        """Whether the source only appended to a branch, ignoring entries that were added here."""
        if (imported := self._imported_ids.get(name)) is None:
            return False
        tip = self._existing[name]
        ids = [id for id in ids if id not in tip.removed] if tip.removed else ids
        return ids[: len(imported)] == imported and bool(
            imported or tip.removed or not tip.target_id
        )

    def _extend(self, name: str, tip: Node) -> None:
        old, copy = self._existing[name], self._copies[tip]
        had = old.removed.union(self._imported_ids.pop(name))
        new = (tuple(r for r in node.records if r.id not in had) for node in tip.path())
        if groups := [group for group in new if group]:
            fast_forwards = not old.removed and any(each is old for each in copy.ancestry())
            self._moved[name] = copy if fast_forwards else old.extended(groups)

    def _may_move_main(self, ids: list[str]) -> bool:
        if self._is_shared or self._conversation.is_native or MAIN not in self._imported_ids:
            return False
        imported, old = self._imported_ids[MAIN], self._existing[MAIN]
        is_untouched = len(imported) == len(old.all_records()) and not old.removed
        return is_untouched and not set(imported).isdisjoint(ids)

    def _move_main(self, tip: Node, ids: set[str]) -> None:
        """Move `main` to `tip`, keeping its old tip as another branch or as kept work."""
        old, imported = self._existing[MAIN], self._imported_ids.pop(MAIN)
        first_own = next((node for node in old.path() if not _ids([node]) <= ids), None)
        if first_own and (name := side_branch_name(first_own)) not in self._existing:
            self._moved[name] = self._existing[name] = old
            self._imported_ids[name] = imported
        else:
            self._keep.append(old)
        self._moved[MAIN] = self._copies[tip]

    def _imported(self, tip: Node) -> list[str]:
        return [record.id for record in tip.all_records() if self._is_imported(record)]

    def _is_imported(self, record: Record) -> bool:
        """Whether a record came from this file, or from another of the same conversation."""
        return record.id in self._source_ids or imported_from(record) == self._conversation.ending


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
