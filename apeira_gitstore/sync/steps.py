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
class MakeWay(_OnOneRef):
    """Rename our conversation with this info ref, to leave its name to another."""


@dataclass(frozen=True)
class Merge(_OnTwoRefs):
    """Follow a rename to a name that we have the same branch under: combine the two there."""


@dataclass(frozen=True)
class Rename:
    """Follow renames of branches, and of conversations by their namespaces, all at once.

    `agreed` has the tips that count as synced under the new names.
    """

    branches: Mapping[str, str]
    conversations: Mapping[str, str] = field(default_factory=dict)
    agreed: Mapping[str, Oid | None] = field(default_factory=dict)

    @property
    def refs(self) -> tuple[str, ...]:
        return *self.branches, *self.branches.values()


@dataclass(frozen=True)
class Receive(_OnOneRef):
    """Give our ref the entries of `tip`, then its own. With `keep_order`, its own come first.

    `agrees_on` is the remote's branch that `tip` then counts as synced for.
    """

    tip: Oid
    keep_order: bool = False
    agrees_on: str | None = None

    @property
    def refs(self) -> tuple[str, ...]:
        return (self.ref, self.agrees_on) if self.agrees_on else (self.ref,)


@dataclass(frozen=True)
class Adopt(_OnOneRef):
    """Create a ref that never changes, such as one of kept work."""

    tip: Oid


@dataclass(frozen=True)
class UpdateInfo(_OnOneRef):
    """Bring an info up to date with renames: of its active branch, and from the namespace `was`."""

    was: str | None = None


@dataclass(frozen=True)
class Send(_OnOneRef):
    """Push our ref over `theirs`. Unless `is_forced`, only if it has come to contain that.

    `tip` is given for a ref that is not pushed under the name that it has here.
    """

    theirs: Oid | None
    is_forced: bool = False
    tip: Oid | None = None


@dataclass(frozen=True)
class Retire(_OnOneRef):
    """Take `theirs` off the remote, once `new_ref` is there, and push any ref of ours instead."""

    theirs: Oid
    new_ref: str | None = None


LocalStep = (
    Fail | Report | Delete | Displace | MakeWay | Merge | Rename | Receive | Adopt | UpdateInfo
)
RemoteStep = Send | Retire
