"""What a push, a pull or a sync has to say."""

from dataclasses import dataclass, field
from typing import Literal

Action = Literal["none", "pulled", "pushed", "synced", "deferred", "failed"]
State = Literal["in_step", "ahead", "behind", "diverged", "deleted"]


@dataclass(frozen=True, slots=True)
class BranchReport:
    """What happened to a branch, and how it stands now. The counts are entries, less events."""

    action: Action
    state: State
    received: int = 0
    sent: int = 0
    ahead: int = 0
    behind: int = 0
    error: str | None = None


@dataclass(frozen=True, slots=True)
class SyncReport:
    """`detached` has a commit for each head with work on no branch, which was not sent."""

    remote: str | None
    branches: dict[str, BranchReport] = field(default_factory=dict)
    detached: tuple[str, ...] = ()
