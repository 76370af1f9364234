"""Turning the names that a purge is given into its record: the entries that go with them."""

from collections.abc import Collection
from dataclasses import replace

from apeira_gitstore.erasure import cleanup
from apeira_gitstore.erasure.ref_contents import RefContents
from apeira_gitstore.erasure.selection import Coverage, refs_taken
from apeira_gitstore.format import files, root
from apeira_gitstore.format.erasure_record import (
    ErasureRecord,
    name_digest,
    names_covering,
    origin_digest,
)
from apeira_gitstore.history.commits import changes_in, entry_ids, names_in_logs, oldest_first
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import enclosing_namespaces, parse_ref
from apeira_gitstore.repo.inventory import Inventory
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.ref_snapshot import RefSnapshot

_OWN_KINDS = ("info", "log", "kept", "detached")
_DELETED_IF = (Coverage.WHOLE, Coverage.ADDED_TO, Coverage.UNLISTED)


class Selection:
    """The branches to purge under some names, deleted ones too, and the refs that go with them.

    `found` are those of the names that exist. `tips` are the refs that it has read: at first, only
    those in or around the named conversations.
    """

    def __init__(
        self, history: GitHistory, now: RefSnapshot, names: Collection[str], refs: dict[str, Oid]
    ) -> None:
        self._history = history
        self._now = now
        self._names = set(names)
        near, self._far = _split_refs(history, now, names, refs)
        self.tips = history.tips(now, near)
        self._contents = RefContents(history, now, self.tips)
        self.branches = {
            each
            for each in self._known_branches()
            if self._names.intersection(names_covering(each))
        }
        self.found = self._existing_names()
        self.going: dict[str, Oid] = {}  # Refs to delete.
        self.logged: list[Oid] = []  # Commits in their reflogs.

    def _known_branches(self) -> set[str]:
        """Name the branches among the tips, with those that were deleted here or on a remote."""
        history = self._history
        tips = self.tips
        known = {self._contents.name(ref) for ref in tips if parse_ref(ref).is_branch}
        known |= {each.name for each in map(parse_ref, tips) if each.kind == "trash"}
        former = self._names | {name for _, name in names_in_logs(history, tips)}
        return known | {each for each in former if history.ref_names.deleted(each) in tips}

    def _existing_names(self) -> set[str]:
        parts = [parse_ref(ref) for ref in self.tips]
        with_branches = {f"{each.namespace}/" for each in parts if each.is_branch}
        # A conversation whose branches are gone may still have a title, a log or kept work.
        with_other_refs = {
            f"{each.name}/" for each in parts if each.kind in _OWN_KINDS and each.name
        }
        existing = self.branches | (with_other_refs - with_branches)
        covering = {name for each in existing for name in names_covering(each)}
        return self._names & (covering | with_branches)

    def select(self, record: ErasureRecord, inventory: Inventory) -> ErasureRecord:
        """Choose the refs and reflog commits to drop. Return the record, filled in with them."""
        names = {ref: self._contents.name(ref) for ref in self.tips if parse_ref(ref).is_branch}
        alive = set(names.values()) - self.branches
        in_use = {folder for each in alive for folder in enclosing_namespaces(each)}
        # A namespace that loses its last branch loses its abandoned work too.
        emptied = {each.rpartition("/")[0] for each in self.found & self.branches} - in_use - {""}
        digests = {name_digest(record.id, each) for each in self.found | emptied}
        with_branches = {"", *(each.rpartition("/")[0] for each in alive)}
        for ref, name in names.items():
            if name.rpartition("/")[0] not in with_branches:  # Its whole conversation goes.
                digests.add(origin_digest(record.id, self._contents.origin(ref)))
        record = replace(record, names=frozenset(digests))
        filled = self._choose(record)
        if self._is_shared_further(inventory):
            inventory.settle(())
            self.tips |= self._history.tips(self._now, list(self._far))
            filled = self._choose(record)
        return filled

    def sharing(self) -> list[str]:
        """List branches that share history with the purged ones. A local one hides a remote's."""
        ancestry = self._history.ancestry
        heads = self._history.ref_names.heads
        shared = set(oldest_first(self._history, self.going.values())) - {root.COMMIT}
        beginnings = [each for each in shared if shared.isdisjoint(ancestry.parents(each))]
        names = []
        for ref, tip in self.tips.items():
            kind, name, remote = parse_ref(ref)
            if kind != "branch" or ref in self.going:
                continue
            if remote and heads + name in self.tips:
                continue
            if any(ancestry.contains(tip, each) for each in beginnings):
                names.append(f"{remote}/{name}" if remote else name)
        return sorted(names)

    def _choose(self, record: ErasureRecord) -> ErasureRecord:
        """Fill in `going` and `logged`, and return the record with the entries that go."""
        names = self._history.ref_names
        tips = self.tips
        contents = self._contents
        tombstones = {names.deleted(each): each for each in self.branches}
        # If the name is in use again, the work of its earlier branch stays, as kept work.
        outlived = {ref for ref, name in tombstones.items() if names.heads + name in tips}
        own = (self._taken(record) | (tombstones.keys() & tips)) - outlived
        logs = self._history.repository.common_dir / "logs"
        self.logged = cleanup.reflog_commits(self._history, (logs / ref for ref in own))
        spared = contents.entries_of(_visible(tips.keys() - own))
        entries = (contents.entries_of(own) | entry_ids(self._history, self.logged)) - spared
        # Kept work that grew from those entries goes with them.
        taken = self._taken(replace(record, entries=frozenset(entries)))
        entries |= contents.entries_of(taken - outlived) - spared
        self.going = {ref: tips[ref] for ref in own | taken | (outlived & tips.keys())}
        return replace(record, entries=frozenset(entries))

    def _taken(self, record: ErasureRecord) -> set[str]:
        coverage_of = refs_taken(record, self._contents, self.tips, _DELETED_IF, lambda _: True)
        return {ref for ref, coverage in coverage_of.items() if coverage in _DELETED_IF}

    def _is_shared_further(self, inventory: Inventory) -> bool:
        """Whether an unread ref may hold any of what goes. Git is quick to rule that out."""
        commits = set(oldest_first(self._history, [*self.going.values(), *self.logged]))
        objects = commits - {root.COMMIT}
        labels = set()
        for commit in commits - {root.COMMIT}:
            for path, _, new in changes_in(self._history, commit):
                if new:  # An entry keeps its label when it is moved or edited.
                    _, blob = new
                    objects.add(blob)
                    labels.add(files.label_in(path))
        listing = inventory.settle(self._far.values())
        has_label = not (labels - {b""}).isdisjoint(map(files.label_in, listing.values()))
        return has_label or any(each in listing for each in objects)


def _visible(refs: Collection[str]) -> list[str]:
    """Select the branches, the detached heads, and the infos of conversations with a branch."""
    parts = {ref: parse_ref(ref) for ref in refs}
    in_use = {(each.remote, each.namespace) for each in parts.values() if each.is_branch}
    return [
        ref
        for ref, (kind, name, remote) in parts.items()
        if kind in ("branch", "detached") or (kind == "info" and (remote, name) in in_use)
    ]


def _split_refs(
    history: GitHistory, now: RefSnapshot, names: Collection[str], tips: dict[str, Oid]
) -> tuple[list[str], dict[str, Oid]]:
    """List the refs of the named conversations and of the namespaces around them, and the rest."""
    refs = {ref: parse_ref(ref) for ref in tips}
    branches = {each.name for each in refs.values() if each.kind in ("branch", "trash")}
    branches |= {name for name in names if now.value(history.ref_names.deleted(name))}
    folders = set()
    for name in names:
        is_branch = "/" in name and name in branches
        folders.add(name.rpartition("/")[0] if is_branch else name.removesuffix("/"))
    around = {"", *(folder for each in folders for folder in enclosing_namespaces(each))}
    near = ["HEAD"]
    far = {}
    for ref, (_, name, _) in refs.items():
        if name in around or name in folders or not folders.isdisjoint(enclosing_namespaces(name)):
            near.append(ref)
        else:
            far[ref] = tips[ref]
    return near, far
