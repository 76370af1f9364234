"""Which refs a purge takes: one pure function, for this clone, a remote and other clones alike."""

from collections.abc import Callable, Collection, Container, Iterable, Set
from enum import Enum, auto
from functools import cached_property
from typing import Protocol

from apeira_gitstore.format.erasure_record import ErasureRecord
from apeira_gitstore.history.ref_names import LOGS, RefNames, enclosing_namespaces, parse_ref


class Coverage(Enum):
    """How much of a ref's content a purge's record lists."""

    WHOLE = auto()  # Every entry that no other branch has.
    ADDED_TO = auto()  # Some: the ref has gained entries since.
    UNLISTED = auto()  # No entry: only its name is purged.
    MERGED = auto()  # Some, which it has merged from the purged conversation. Its name is not.


class Contents(Protocol):
    """The questions that the selection asks about refs, local and fetched."""

    @property
    def refs(self) -> Collection[str]: ...

    def entries(self, ref: str) -> Set[str]:
        """Return the ids of all entries that a ref has ever had. A log has none."""

    def name(self, ref: str) -> str:
        """Return a branch's full name, which for a fetched one may have changed here."""

    def origin(self, ref: str) -> str:
        """Return the origin of a branch's conversation."""


def refs_taken(
    record: ErasureRecord,
    contents: Contents,
    among: Collection[str],
    deleted_if: Container[Coverage],
    was_named: Callable[[str], bool],
) -> dict[str, Coverage]:
    """Find how much a purge covers of each ref in `among`, leaving out those it does not affect.

    The caller deletes the refs whose coverage is in `deleted_if`. A conversation that this leaves
    with no branch loses its other refs too. A ref with no entry of its own counts only if
    `was_named` says that the purge meant it, and not a later one under the same name.
    """
    selector = _Selector(record, contents, among, was_named)
    of_branches = selector.of_branches()
    return of_branches | selector.of_other_refs(of_branches, deleted_if)


class _Selector:
    def __init__(
        self,
        record: ErasureRecord,
        contents: Contents,
        among: Collection[str],
        was_named: Callable[[str], bool],
    ) -> None:
        self._record = record
        self._contents = contents
        self._among = among
        self._was_named = was_named
        self._branches = [ref for ref in contents.refs if parse_ref(ref).is_branch]

    def of_branches(self) -> dict[str, Coverage]:
        found: dict[str, Coverage] = {}
        for ref in self._branches:
            if ref not in self._among:
                continue
            if not self._is_purged_branch(ref):
                if self._has_listed_entries(ref):
                    found[ref] = Coverage.MERGED
            elif self._has_unlisted_entries(ref):
                found[ref] = (
                    Coverage.ADDED_TO if self._has_listed_entries(ref) else Coverage.UNLISTED
                )
            elif self._has_listed_entries(ref) or self._was_named(ref):
                found[ref] = Coverage.WHOLE
        return found

    def of_other_refs(
        self, of_branches: dict[str, Coverage], deleted_if: Container[Coverage]
    ) -> dict[str, Coverage]:
        """Classify infos, logs, kept work and the like, given what becomes of the branches."""
        record = self._record
        contents = self._contents
        going = [ref for ref, coverage in of_branches.items() if coverage in deleted_if]
        merged = [ref for ref, coverage in of_branches.items() if coverage is Coverage.MERGED]
        in_use = _InUse(contents, set(self._branches).difference(going))
        losing_a_branch = {parse_ref(ref).namespace for ref in going}
        companions = _companion_refs(going)

        found: dict[str, Coverage] = {}
        for ref in self._among:
            parts = parse_ref(ref)
            if parts.is_branch:
                continue
            has_lost_a_branch = parts.namespace in losing_a_branch
            is_orphan = (
                parts.name
                and in_use.is_orphan(record, ref, has_lost_a_branch)
                and (has_lost_a_branch or self._was_named(ref))
            )
            listed = set(filter(record.names_entry, contents.entries(ref)))
            if ref in companions or (is_orphan and parts.kind in ("info", *LOGS)):
                # Whoever set it, a title does not outlive its conversation.
                found[ref] = Coverage.WHOLE
            elif parts.kind == "replaced" and going and self._shares_lost_entries(ref, going):
                found[ref] = Coverage.WHOLE  # It is only an earlier order of a branch that goes.
            elif is_orphan or (ref != "HEAD" and listed.difference(*map(contents.entries, merged))):
                found[ref] = (
                    Coverage.ADDED_TO if self._has_unlisted_entries(ref) else Coverage.WHOLE
                )
            elif listed:
                found[ref] = Coverage.MERGED
        return found

    def _is_purged_branch(self, ref: str) -> bool:
        """Whether the purge names a branch, or the conversation that it was renamed from."""
        if self._record.covers(self._contents.name(ref)):
            return True
        return (
            ref in self._among
            and self._has_listed_entries(ref)
            and self._record.took(self._contents.origin(ref))
        )

    def _has_listed_entries(self, ref: str) -> bool:
        return any(map(self._record.names_entry, self._contents.entries(ref)))

    def _has_unlisted_entries(self, ref: str) -> bool:
        """Whether a ref has entries that neither the record lists nor a surviving branch has."""
        unlisted = [id for id in self._contents.entries(ref) if not self._record.names_entry(id)]
        return bool(unlisted) and not self._surviving_entries.issuperset(unlisted)

    def _shares_lost_entries(self, ref: str, going: list[str]) -> bool:
        """Whether a ref has entries of the `going` branches that no surviving branch has."""
        entries = self._contents.entries
        shared = set[str]().union(*(entries(branch) & entries(ref) for branch in going))
        return bool(shared) and not shared <= self._surviving_entries

    @cached_property
    def _surviving_entries(self) -> set[str]:
        surviving = (ref for ref in self._branches if not self._is_purged_branch(ref))
        return set[str]().union(*map(self._contents.entries, surviving))


def _companion_refs(branches: list[str]) -> set[str]:
    """Return the refs that hold these branches' deleted tips and deferred pulls."""
    ref_names = RefNames(None)
    names = [parse_ref(ref).name for ref in branches]
    return {*map(ref_names.deleted, names), *map(ref_names.incoming, names)}


class _InUse:
    """The branches that stay. A fetched ref belongs with its remote's, and a local one with any."""

    def __init__(self, contents: Contents, branches: Iterable[str]) -> None:
        self._names: set[tuple[str | None, str]] = set()
        for ref in branches:
            _, name, remote = parse_ref(ref)
            self._names.add((None, contents.name(ref)))
            if remote:
                self._names.add((remote, name))
        self._direct = {(side, name.rpartition("/")[0]) for side, name in self._names}
        self._around = {
            (side, each) for side, name in self._names for each in enclosing_namespaces(name)
        }

    def is_orphan(self, record: ErasureRecord, ref: str, has_lost_a_branch: bool) -> bool:
        """Whether a ref is named after something that a purge took, and that has no branch."""
        kind, name, side = parse_ref(ref)
        is_in_use = (side, name) in self._names or (side, name) in self._around
        if kind in ("trash", "erased"):  # These may be named after a branch.
            return not is_in_use and record.covers(name)
        if record.expired(name):  # The conversations inside it may stay.
            return (side, name) not in self._direct
        return not is_in_use and (has_lost_a_branch or record.covers(f"{name}/"))
