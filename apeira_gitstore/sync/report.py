"""What a push, a pull or a sync has to say."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from apeira import SessionError
from apeira_gitstore.erasure.listing import Erasure

Action = Literal["none", "pulled", "pushed", "synced", "deferred", "failed"]
BranchState = Literal["in_step", "ahead", "behind", "diverged", "deleted", "gone"]
BranchChange = Literal["deleted", "renamed", "kept", "displaced", "erased", "activated"]


@dataclass(frozen=True, slots=True)
class BranchReport:
    """What happened to a branch, and how it stands now. The counts are entries, less events.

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
    """`detached` has a commit for each head with work on no branch, which was not sent.

    `erasures` are those that are news, or that leave the user something to do.
    """

    remote: str | None
    branches: dict[str, BranchReport] = field(default_factory=dict)
    detached: tuple[str, ...] = ()
    erasures: tuple[Erasure, ...] = ()


@dataclass
class Tally:
    """What has happened to a branch so far."""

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
        """Note an error, so that the other branches can go on."""
        try:
            yield
        except SessionError as error:
            self.error = error

    def fail(self, reason: str) -> None:
        self.error = SessionError("conflict", reason)


Tallies = dict[str, Tally]
