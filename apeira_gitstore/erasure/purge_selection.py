"""Choosing the branches, refs and entries that a purge destroys."""

import os
from collections.abc import Collection
from dataclasses import replace

from apeira_gitstore.erasure import cleanup
from apeira_gitstore.erasure.purge_rewrite import refs_named_after
from apeira_gitstore.format import files, root
from apeira_gitstore.format.erasure_record import ErasureRecord, name_digest, names_covering
from apeira_gitstore.history.commits import changes_in, entry_ids, names_in_logs, oldest_first
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import LOGS, branch_names, enclosing_namespaces, parse_ref
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.pruning import list_objects
from apeira_gitstore.repo.ref_snapshot import RefSnapshot

_OWN_KINDS = ("info", "log", "kept", "detached")


class Selection:
    """The branches to purge under some names, deleted ones too, and the refs that go with them.

    `tips` are the refs that it has read: at first, only those that the names bear on.
    """

    def __init__(self, history: GitHistory, now: RefSnapshot, names: Collection[str]) -> None:
        self._history, self._refs, self._names = history, now, set(names)
        self._near, self._far = _split_refs(history, now, names)
        self.tips = tips = history.tips(now, self._near)
        known = {each.name for each in map(parse_ref, tips) if each.kind in ("branch", "trash")}
        former = {*names, *(each for _, each in names_in_logs(history, tips))}
        known |= {each for each in former if history.ref_names.deleted(each) in tips}
        self.branches = {each for each in known if self._names.intersection(names_covering(each))}
        # A conversation whose branches are gone may still have a title, a log or kept work.
        remains = {f"{i.name}/" for i in map(parse_ref, tips) if i.kind in _OWN_KINDS and i.name}
        covering = (name for each in self.branches | remains for name in names_covering(each))
        self.found = self._names.intersection(covering)
        self.going: dict[str, Oid] = {}  # Refs to delete.
        self.logged: list[Oid] = []  # Commits in their reflogs.

    def select(self, record: ErasureRecord) -> ErasureRecord:
        """Choose the refs and reflog commits to drop. Return the record, filled in with them."""
        alive = branch_names(self.tips) - self.branches
        in_use = {folder for each in alive for folder in enclosing_namespaces(each)}
        # A namespace that loses its last branch loses its abandoned work too.
        emptied = {each.rpartition("/")[0] for each in self.found & self.branches} - in_use - {""}
        digests = (name_digest(record.id, each) for each in self.found | emptied)
        record = replace(record, names=frozenset(digests))
        entries = self._choose(record, alive)
        if self._is_shared_further():
            self.tips = self._history.tips(self._refs, self._near + self._far)
            entries = self._choose(record, alive)
        return replace(record, entries=frozenset(entries))

    def _choose(self, record: ErasureRecord, alive: set[str]) -> set[str]:
        """Fill in `going` and `logged`, and return the ids of the entries that go."""
        names, tips = self._history.ref_names, self.tips
        own = {ref for ref in tips if branch_names([ref]) & self.branches}
        own |= refs_named_after(record, tips, alive)
        own |= {names.incoming(each) for each in self.branches} & tips.keys()
        tombstones = {names.deleted(each): each for each in self.branches}
        # If the name is in use again, the work of its earlier branch stays, as kept work.
        own |= {
            ref for ref in tombstones.keys() & tips if names.heads + tombstones[ref] not in tips
        }
        logs = self._history.repository.common_dir / "logs"
        self.logged = cleanup.reflog_commits(self._history, (logs / ref for ref in own))

        others = {ref: tip for ref, tip in tips.items() if ref not in own}
        spared = entry_ids(self._history, (tip for ref, tip in others.items() if _is_visible(ref)))
        own_tips = [tips[ref] for ref in own if parse_ref(ref).kind not in LOGS]
        entries = entry_ids(self._history, [*own_tips, *self.logged]) - spared
        derived = {
            ref
            for ref, tip in others.items()
            if not _is_visible(ref) and not entries.isdisjoint(entry_ids(self._history, [tip]))
        }
        entries |= entry_ids(self._history, (tips[ref] for ref in derived)) - spared
        self.going = {ref: tips[ref] for ref in own | derived | tombstones.keys() & tips}
        return entries

    def _is_shared_further(self) -> bool:
        """Whether an unread ref may hold any of what goes. Git is quick to rule that out."""
        if not self._far:
            return False
        commits = set(oldest_first(self._history, [*self.going.values(), *self.logged]))
        signs = {each.decode() for each in commits - {root.COMMIT}}
        for commit in commits - {root.COMMIT}:
            for path, _, new in changes_in(self._history, commit):
                if new:  # An entry keeps its label when it is moved or edited.
                    signs |= {new[1].decode(), os.fsdecode(files.label_in(path))}
        signs.discard("")
        listing = list_objects(self._history.repository, "--ignore-missing", revisions=self._far)
        return any(
            line[:40] in signs or line.partition("-")[2] in signs for line in listing.split("\n")
        )

    def sharing(self) -> list[str]:
        """List branches that share history with the purged ones. A local one hides a remote's."""
        ancestry, heads = self._history.ancestry, self._history.ref_names.heads
        shared = set(oldest_first(self._history, self.going.values())) - {root.COMMIT}
        beginnings = [each for each in shared if shared.isdisjoint(ancestry.parents(each))]
        return sorted(
            f"{info.remote}/{info.name}" if info.remote else info.name
            for ref, tip in self.tips.items()
            if (info := parse_ref(ref)).kind == "branch" and ref not in self.going
            if not info.remote or heads + info.name not in self.tips
            if any(ancestry.contains(tip, each) for each in beginnings)
        )


def _is_visible(ref: str) -> bool:
    return parse_ref(ref).kind in ("branch", "detached")


def _split_refs(
    history: GitHistory, now: RefSnapshot, names: Collection[str]
) -> tuple[list[str], list[str]]:
    """List the refs of the named conversations and of the namespaces around them, and the rest."""
    refs = {ref: parse_ref(ref) for ref in history.refs()}
    branches = {each.name for each in refs.values() if each.kind in ("branch", "trash")}
    branches |= {name for name in names if now.value(history.ref_names.deleted(name))}
    folders = {
        name.rpartition("/")[0] if "/" in name and name in branches else name.removesuffix("/")
        for name in names
    }
    around = {"", *(folder for each in folders for folder in enclosing_namespaces(each))}
    near: list[str] = []
    far: list[str] = []
    for ref, (_, name, _) in refs.items():
        is_near = (
            name in around or name in folders or not folders.isdisjoint(enclosing_namespaces(name))
        )
        (near if is_near else far).append(ref)
    return near, far
