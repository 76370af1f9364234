"""Detecting branches that were deleted or renamed on either side. Blocking I/O.

The clone that does it puts the branch's last tip in the remote's trash, then deletes the branch
there under a lease. The trash tells other clones that the deletion was deliberate.
"""

from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from apeira import SessionError
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import RefNames
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.sync.branch_status import BranchTips, Trashed, trash_of
from apeira_gitstore.sync.remote import Remote


class Removal(NamedTuple):
    """A branch's deletion or rename. `can_apply` is false if the other side has added to it."""

    new_name: str | None = None
    can_apply: bool = True


class Deletions:
    """Finds the deletions and renames on each side. Make it after a fetch."""

    def __init__(
        self, history: GitHistory, remote: Remote, branches: dict[str, BranchTips]
    ) -> None:
        self._history, self._remote, self._branches = history, remote, branches
        self._adds_nothing = history.reader.adds_nothing

    def made_here(self, name: str) -> Removal | None:
        """Return this clone's deletion or rename of a branch that the remote still has, if any."""
        ours, theirs, agreed = self._branches[name]
        if not (theirs and agreed) or self._still_has(ours, agreed):
            return None
        names, view = self._history.ref_names, self._history.view()
        if (last := view.commit(names.deleted(name))) and self._adds_nothing(agreed, to=last):
            return Removal(can_apply=self._adds_nothing(theirs, to=last))
        ref = self._renames.get(names.branches + name, "")
        if ref.startswith(names.branches) and (last := view.commit(ref)):
            new_name = ref.removeprefix(names.branches)
            if new_name != name and self._adds_nothing(agreed, to=last):
                return Removal(new_name)
        return None

    def made_elsewhere(self, name: str) -> Removal | None:
        """Return another clone's deletion or rename of a branch that we still have, if any."""
        ours, theirs, agreed = self._branches[name]
        if not (ours and agreed) or self._still_has(theirs, agreed):
            return None
        trashed = [each for each in self._trash[name] if self._adds_nothing(agreed, to=each.tip)]
        if not trashed:
            return None
        last = max(trashed, key=lambda each: self._history.ancestry.depth(each.tip))
        new_name = self._final_name(last, {name})
        return Removal(new_name, bool(new_name) or self._adds_nothing(ours, to=last.tip))

    def is_name_taken_on_remote(self, name: str, new_name: str) -> bool:
        """Whether the remote has another branch under the name that ours was renamed to."""
        ours, theirs, _ = self._branches[new_name]
        agreed = self._branches[name].agreed
        if not (theirs and agreed) or self._still_has(ours, theirs):
            return False
        return not self._adds_nothing(agreed, to=theirs)

    def _final_name(self, trashed: Trashed, visited: set[str]) -> str | None:
        """Follow a chain of renames to the remote branch that it ends at."""
        if (name := self._by_digest.get(trashed.new_name)) is None or name in visited:
            return None
        theirs = self._branches[name].theirs if name in self._branches else None
        with suppress(SessionError):
            if theirs and self._adds_nothing(trashed.tip, to=theirs):
                return name
        later = (each for each in self._trash[name] if self._adds_nothing(trashed.tip, to=each.tip))
        return next(
            filter(None, (self._final_name(each, visited | {name}) for each in later)), None
        )

    def _still_has(self, tip: Oid | None, agreed: Oid) -> bool:
        return tip is not None and self._history.ancestry.contains(tip, agreed)

    @cached_property
    def _trash(self) -> dict[str, list[Trashed]]:
        return trash_of(self._history, self._remote)

    @cached_property
    def _by_digest(self) -> dict[str, str]:
        return {
            self._history.ref_names.digest(name): name for name in (*self._branches, *self._trash)
        }

    @cached_property
    def _renames(self) -> dict[str, str]:
        return self._history.repository.refs.renames(self._history.ref_names.heads)


def trash_ref(names: RefNames, name: str, tip: Oid, new_name: str | None) -> str:
    """Name the trash ref for a branch's last tip. After a rename, it ends in the name's digest."""
    renamed = f"-{names.digest(new_name)}" if new_name else ""
    return f"{names.trash}{name}/{tip.decode()}{renamed}"
