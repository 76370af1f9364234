"""The reports that push, pull, sync and status return."""

from dataclasses import dataclass, field
from typing import Literal

Action = Literal["none", "pulled", "pushed", "synced", "deferred", "failed"]
BranchState = Literal["in_step", "ahead", "behind", "diverged", "deleted", "gone"]
BranchChange = Literal["deleted", "renamed", "kept", "displaced", "split", "erased", "activated"]
ErasureState = Literal["unpushed", "incoming", "received", "done", "restored"]


@dataclass(frozen=True, slots=True)
class Erasure:
    """A redaction or a purge. `time` is in milliseconds, and `entries` are ids.

    `branches` have old copies here. In a `SyncReport`, `remaining` lists remote branches that do.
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


@dataclass(frozen=True, slots=True)
class BranchReport:
    """What happened to a branch, and its state now. The counts are of entries, without events.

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
    `erasures` lists those that this sync sent or found undone, or that need the user's attention.
    `info` has, by conversation, each title and metadata that moved or that have yet to.
    """

    remote: str | None
    branches: dict[str, BranchReport] = field(default_factory=dict)
    detached: tuple[str, ...] = ()
    erasures: tuple[Erasure, ...] = ()
    info: dict[str, BranchReport] = field(default_factory=dict)
