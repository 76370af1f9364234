"""The reports that push, pull, sync and status return."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from apeira import SessionError
from apeira_gitstore.erasure.listing import Erasure

Action = Literal["none", "pulled", "pushed", "synced", "deferred", "failed"]
BranchState = Literal["in_step", "ahead", "behind", "diverged", "deleted", "gone"]
BranchChange = Literal["deleted", "renamed", "kept", "displaced", "split", "erased", "activated"]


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


@dataclass
class Tally:
    """A branch's running totals during a sync, from which its `BranchReport` is made."""

    pulled: bool = False
    pushed: bool = False
    deferred: bool = False
    received: int = 0
    sent: int = 0
    error: SessionError | None = None
    change: BranchChange | None = None
    new_name: str | None = None

    @property
    def action(self) -> Action:
        if self.error or self.deferred:
            return "failed" if self.error else "deferred"
        if self.pulled:
            return "synced" if self.pushed else "pulled"
        return "pushed" if self.pushed else "none"

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Record an error instead of raising it, so that the other branches can go on."""
        try:
            yield
        except SessionError as error:
            self.error = error

    def fail(self, reason: str) -> None:
        self.error = SessionError("conflict", reason)


Tallies = dict[str, Tally]
