"""The reports that push, pull, sync and status return."""

from dataclasses import dataclass, field
from typing import Literal

Action = Literal["none", "pulled", "pushed", "synced", "deferred", "failed"]
BranchState = Literal["in_step", "ahead", "behind", "diverged", "deleted", "gone"]
BranchChange = Literal["deleted", "renamed", "kept", "displaced", "split", "erased", "activated"]
ErasureState = Literal["unpushed", "incoming", "received", "unfinished", "done", "restored"]


@dataclass(frozen=True, slots=True)
class Leftover:
    """Something that still holds what was erased, and the command that deals with it.

    `place` is `remote` for a remote, `objects` for what `erasures accept` destroys, and `other`
    for anything else in this clone.
    """

    holder: str
    command: str
    place: Literal["remote", "objects", "other"] = "other"

    def __str__(self) -> str:
        return f"{self.holder} may still hold what was erased. Run:\n  {self.command}"


@dataclass(frozen=True, slots=True)
class Erasure:
    """A redaction or a purge that this clone knows of, and how far it has got.

    `time` is in milliseconds, and `entries` are ids. `branches` are those of which this clone
    keeps old copies. `leftovers` say how to finish the erasure.

    In a `SyncReport`, `remaining` lists the remote's branches that still have old copies, or that
    have older entries under a purged name.
    """

    id: str
    kind: Literal["redaction", "purge"]
    author: str
    time: int
    entries: list[str]
    made_here: bool
    state: ErasureState
    branches: list[str]
    restored_by: str | None = None
    remaining: tuple[str, ...] = ()
    leftovers: tuple[Leftover, ...] = ()


@dataclass(frozen=True, slots=True)
class BranchReport:
    """What a sync did to one branch, and how it compares with the remote's now.

    `received`, `sent`, `ahead` and `behind` count entries, without events.

    `change` is what one side did to the branch as a whole. `docs/sync.md` lists the values.
    """

    action: Action
    state: BranchState
    received: int = 0
    sent: int = 0
    ahead: int = 0
    behind: int = 0
    error: str | None = None
    change: BranchChange | None = None
    new_name: str | None = None


@dataclass(frozen=True, slots=True)
class SyncReport:
    """The result of a push, pull, sync or status.

    `detached` lists the commit of each detached head whose work is on no branch, and was not sent.
    `erasures` lists those that this sync sent or received, or that need the user's attention.
    `info` reports, by conversation, on titles and metadata that were synced or still differ.
    `notices` are messages for the user, such as what the host keeps of an erasure's entries.
    """

    remote: str | None
    branches: dict[str, BranchReport] = field(default_factory=dict)
    detached: tuple[str, ...] = ()
    erasures: tuple[Erasure, ...] = ()
    info: dict[str, BranchReport] = field(default_factory=dict)
    notices: tuple[str, ...] = ()
