"""Reading each ref once, so that a write can check that none has moved since."""

from functools import cached_property

from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.refs import Refs, Value


class RefSnapshot:
    """The refs, each as it was when first asked for. `live` reads them as they are now."""

    def __init__(self, refs: Refs) -> None:
        self.live = refs
        self.values: dict[str, Value | None] = {}
        self._renames: dict[str, dict[str, list[str]]] = {}

    def value(self, ref: str) -> Value | None:
        if ref not in self.values:
            self.values[ref] = self.live.read(ref)
        return self.values[ref]

    def commit(self, ref: str) -> Oid | None:
        return self.live.resolve(self.value(ref))

    @cached_property
    def remotes(self) -> list[str]:
        """The remotes that have remote-tracking refs, `origin` first."""
        return sorted(self.live.remotes(), key=lambda remote: remote != "origin")

    def renames(self, heads: str) -> dict[str, list[str]]:
        """Map each former ref of a branch in `heads` to the branches that had it, latest first."""
        if heads not in self._renames:
            self._renames[heads] = self.live.renames(heads)
        return self._renames[heads]
