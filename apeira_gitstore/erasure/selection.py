"""Which refs a purge takes: one pure function, for this clone, a remote and other clones alike."""

from collections.abc import Callable, Collection, Container, Iterable, Set
from enum import Enum, auto
from functools import cache
from typing import Protocol

from apeira_gitstore.format.erasure_record import ErasureRecord
from apeira_gitstore.history.ref_names import LOGS, RefNames, enclosing_namespaces, parse_ref


class Share(Enum):
    """How much of a ref a purge has listed."""

    WHOLE = auto()  # All that no other branch has.
    ADDED_TO = auto()  # Some: it has gained entries since.
    UNLISTED = auto()  # Nothing but its name.
    MERGED = auto()  # Some entries, which it has taken in from the purged conversation.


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
    goes: Container[Share],
    was_named: Callable[[str], bool],
) -> dict[str, Share]:
    """Find a purge's share of each ref, among some, that it bears on.

    The caller deletes those whose share is in `goes`. A conversation that this leaves with no
    branch loses its other refs too. A ref with nothing of its own counts only if it `was_named`,
    and is not a later one under the same name.
    """

    def is_listed(ref: str) -> bool:
        return any(map(record.names_entry, contents.entries(ref)))

    def is_covered(ref: str) -> bool:
        if record.covers(contents.name(ref)):
            return True
        return ref in among and is_listed(ref) and record.took(contents.origin(ref))

    branches = [ref for ref in contents.refs if parse_ref(ref).is_branch]

    @cache
    def elsewhere() -> set[str]:
        return set[str]().union(*(contents.entries(e) for e in branches if not is_covered(e)))

    def has_more(ref: str) -> bool:
        unlisted = [id for id in contents.entries(ref) if not record.names_entry(id)]
        return bool(unlisted) and not elsewhere().issuperset(unlisted)

    shares: dict[str, Share] = {}
    for ref in (each for each in branches if each in among):
        if not is_covered(ref):
            shares |= {ref: Share.MERGED} if is_listed(ref) else {}
        elif has_more(ref):
            shares[ref] = Share.ADDED_TO if is_listed(ref) else Share.UNLISTED
        elif is_listed(ref) or was_named(ref):
            shares[ref] = Share.WHOLE

    going = [ref for ref, share in shares.items() if share in goes]

    def is_lost(ref: str) -> bool:
        shared = set[str]().union(*(contents.entries(e) & contents.entries(ref) for e in going))
        return bool(shared) and not shared <= elsewhere()

    merged = [ref for ref, share in shares.items() if share is Share.MERGED]
    in_use = _InUse(contents, set(branches).difference(going))
    left = {parse_ref(ref).namespace for ref in going}
    names = RefNames(None)
    by_digest = {f(parse_ref(ref).name) for ref in going for f in (names.deleted, names.incoming)}
    for ref in (each for each in among if not parse_ref(each).is_branch):
        kind, name, _ = parts = parse_ref(ref)
        is_left = parts.namespace in left
        is_orphan = name and in_use.is_orphan(record, ref, is_left) and (is_left or was_named(ref))
        listed = set(filter(record.names_entry, contents.entries(ref)))
        if ref in by_digest or (is_orphan and kind in ("info", *LOGS)):
            shares[ref] = Share.WHOLE  # Whoever set it, a title does not outlive its conversation.
        elif kind == "replaced" and going and is_lost(ref):
            shares[ref] = Share.WHOLE  # It is only an earlier order of a branch that goes.
        elif is_orphan or (ref != "HEAD" and listed.difference(*map(contents.entries, merged))):
            shares[ref] = Share.ADDED_TO if has_more(ref) else Share.WHOLE
        elif listed:
            shares[ref] = Share.MERGED
    return shares


class _InUse:
    """The branches that stay. A fetched ref belongs with its remote's, and a local one with any."""

    def __init__(self, contents: Contents, branches: Iterable[str]) -> None:
        self._names: set[tuple[str | None, str]] = set()
        for ref in branches:
            _, name, remote = parse_ref(ref)
            self._names |= {(None, contents.name(ref))} | ({(remote, name)} if remote else set())
        self._direct = {(side, name.rpartition("/")[0]) for side, name in self._names}
        self._around = {(side, e) for side, name in self._names for e in enclosing_namespaces(name)}

    def is_orphan(self, record: ErasureRecord, ref: str, has_lost_a_branch: bool) -> bool:
        """Whether a ref is named after something that a purge took, and that has no branch."""
        kind, name, side = parse_ref(ref)
        is_in_use = (side, name) in self._names or (side, name) in self._around
        if kind in ("trash", "erased"):  # These may be named after a branch.
            return not is_in_use and record.covers(name)
        if record.expired(name):  # The conversations inside it may stay.
            return (side, name) not in self._direct
        return not is_in_use and (has_lost_a_branch or record.covers(f"{name}/"))
