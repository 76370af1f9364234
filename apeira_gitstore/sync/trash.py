"""A remote's trash, which tells other clones that a branch was deleted or renamed on purpose.

The clone that does it pushes the branch's last tip to the trash. It then deletes the branch on the
remote, unless someone has pushed to it since.
"""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from apeira import SessionError
from apeira_gitstore.history.conversation import Departure
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import TRASH, branch_digest, parse_ref, tracking_ref
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.sync.remote import Remote

OUT_OF_SCOPE = "?"
"""Stands for the new ref of a branch that was renamed to outside the namespace that is synced."""


class _Trashed(NamedTuple):
    tip: Oid
    new_name: str  # A digest, or empty if the branch was deleted.


def trash_ref(ref: str, tip: Oid, new_ref: str | None) -> str:
    """Name the trash ref for a branch's last tip. After a rename, it ends in the name's digest."""
    name = f"{TRASH}{parse_ref(ref).name}/{tip.decode()}"
    return f"{name}-{branch_digest(parse_ref(new_ref).name)}" if new_ref else name


class Trash:
    """The trash of a namespace, as last fetched. Branches go by their local refs. Blocking I/O."""

    def __init__(
        self, history: GitHistory, remote: Remote | None, theirs: Mapping[str, Oid]
    ) -> None:
        self._history = history
        self._theirs = theirs
        self._trashed: defaultdict[str, list[_Trashed]] = defaultdict(list)
        names = history.ref_names
        tips = history.tips_under(tracking_ref(names.trash, remote.name)) if remote else {}
        for name, tip in tips.items():
            branch, _, last_part = name.rpartition("/")
            _, _, new_name = last_part.partition("-")
            self._trashed[names.branches + branch].append(_Trashed(tip, new_name))

    def has(self, ref: str) -> bool:
        return bool(self._of(ref))

    def departures(self, ref: str) -> tuple[Departure, ...]:
        """List what became of the branches that have had this name there, the longest first."""
        depth = self._history.ancestry.depth
        trashed = sorted(self._of(ref), key=lambda each: -depth(each.tip))
        return tuple(Departure(each.tip, self._final_ref(each, {ref})) for each in trashed)

    def _of(self, ref: str) -> list[_Trashed]:
        return [each for each in self._trashed.get(ref, ()) if self._history.is_ours(each.tip)]

    def _final_ref(self, trashed: _Trashed, visited: set[str]) -> str | None:
        """Follow a chain of renames to the remote's branch that it ends at."""
        ref = self._by_digest.get(trashed.new_name) if trashed.new_name else None
        if ref is None and trashed.new_name and self._history.ref_names.namespace:
            return OUT_OF_SCOPE
        if ref is None or ref in visited:
            return None
        has_all = self._history.reader.has_all_entries
        with suppress(SessionError):
            if ref in self._theirs and has_all(self._theirs[ref], of=trashed.tip):
                return ref
            for later in self._of(ref):
                if has_all(later.tip, of=trashed.tip):
                    final = self._final_ref(later, visited | {ref})
                    if final:
                        return final
        return None

    @cached_property
    def _by_digest(self) -> dict[str, str]:
        heads = self._history.ref_names.heads
        refs = (each for each in (*self._theirs, *self._trashed) if each.startswith(heads))
        return {branch_digest(ref.removeprefix(heads)): ref for ref in refs}
