"""The steps of a sync's plan. Refs are spelt as this clone has them.

A step is skipped if an earlier one has failed on one of its `refs`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from apeira import SessionError
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.reports import BranchChange


@dataclass(frozen=True)
class _OnOneRef:
    ref: str

    @property
    def refs(self) -> tuple[str, ...]:
        return (self.ref,)


@dataclass(frozen=True)
class Fail(_OnOneRef):
    error: SessionError


@dataclass(frozen=True)
class Report(_OnOneRef):
    """Say what was done to a branch as a whole, where that takes no step in this clone."""

    change: BranchChange
    new_ref: str | None = None


@dataclass(frozen=True)
class Delete(_OnOneRef):
    """Delete our branch, if it is still at `tip`."""

    tip: Oid


@dataclass(frozen=True)
class _OnTwoRefs:
    ref: str
    new_ref: str

    @property
    def refs(self) -> tuple[str, ...]:
        return self.ref, self.new_ref


@dataclass(frozen=True)
class Displace(_OnTwoRefs):
    """Rename our branch, to leave its name to another."""


@dataclass(frozen=True)
class DisplaceConversation(_OnOneRef):
    """Rename our conversation with this info ref, to leave its name to another."""


@dataclass(frozen=True)
class Merge(_OnTwoRefs):
    """Follow a rename to a name under which we have the same branch, by combining the two."""


@dataclass(frozen=True)
class Rename:
    """Follow renames of branches, and of conversations by their namespaces, all at once.

    `synced_tips` has the tips that count as synced under the new names.
    """

    branches: Mapping[str, str]
    conversations: Mapping[str, str] = field(default_factory=dict)
    synced_tips: Mapping[str, Oid | None] = field(default_factory=dict)

    @property
    def refs(self) -> tuple[str, ...]:
        return *self.branches, *self.branches.values()


@dataclass(frozen=True)
class Receive(_OnOneRef):
    """Rebase our ref onto `tip`. With `keep_order`, rebase `tip` onto our ref instead.

    `synced_ref` is the remote's branch for which `tip` is then recorded as the last synced.
    """

    tip: Oid
    keep_order: bool = False
    synced_ref: str | None = None

    @property
    def refs(self) -> tuple[str, ...]:
        return (self.ref, self.synced_ref) if self.synced_ref else (self.ref,)


@dataclass(frozen=True)
class Adopt(_OnOneRef):
    """Create a ref that never changes, such as one of kept work."""

    tip: Oid


@dataclass(frozen=True)
class UpdateInfo(_OnOneRef):
    """Update an info after renames: of its active branch, or of its conversation's namespace."""

    old_namespace: str | None = None


@dataclass(frozen=True)
class Send(_OnOneRef):
    """Push our ref over `theirs`. Unless `is_forced`, only if that is a fast-forward by then.

    `tip` is given for a ref that is not pushed under the name that it has here.
    """

    theirs: Oid | None
    is_forced: bool = False
    tip: Oid | None = None


@dataclass(frozen=True)
class RemoveFromRemote(_OnOneRef):
    """Take `theirs` off the remote, once `new_ref` is there, and push any ref of ours instead."""

    theirs: Oid
    new_ref: str | None = None


LocalStep = (
    Fail
    | Report
    | Delete
    | Displace
    | DisplaceConversation
    | Merge
    | Rename
    | Receive
    | Adopt
    | UpdateInfo
)
RemoteStep = Send | RemoveFromRemote
