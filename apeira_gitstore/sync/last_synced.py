"""The tip of each branch that this clone last pulled from or pushed to one remote. Blocking I/O."""

from collections.abc import Mapping
from functools import cached_property, partial

from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import branch_digest
from apeira_gitstore.history.transaction import Transaction
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.sync.remote import Remote


class LastSyncedTips:
    """Reads and writes the tips by the branches' local refs. With no remote, there are none."""

    def __init__(self, history: GitHistory, remote: Remote | None) -> None:
        self._history = history
        self._heads = history.ref_names.heads
        name, url = (remote.name, remote.url) if remote else ("", "")
        self.file = history.sync_state.of(name, url)

    def get(self, ref: str) -> Oid | None:
        tip = self.file.read().get(self._key(ref))
        return str(tip).encode() if tip else None

    def confirmed(self, tips: Mapping[str, Oid]) -> dict[str, Oid]:
        """Select the branches that were last synced at these tips."""
        noted = self.file.read()
        return {
            ref: tip
            for ref, tip in tips.items()
            if ref.startswith(self._heads) and noted.get(self._key(ref)) == tip.decode()
        }

    def with_any_remote(self, ref: str) -> list[Oid]:
        """List a branch's last synced tips, with every remote that this clone has had."""
        key = self._key(ref)
        return [str(each[key]).encode() for each in self._of_all_remotes if key in each]

    def stage(self, transaction: Transaction, tips: Mapping[str, Oid | None]) -> None:
        """Note these tips, and forget those that are `None`, once a transaction has committed."""
        if values := self._changes(tips):
            transaction.afterwards(partial(self.file.update, values))

    def update(self, tips: Mapping[str, Oid | None]) -> None:
        if self._changes(tips):
            self._history.transact(partial(self.stage, tips=tips))

    def forget_all(self) -> None:
        """Treat the remote as a new one, in every namespace."""
        forget = partial(self.file.update, dict.fromkeys(self.file.read()))
        self._history.transact(lambda transaction: transaction.afterwards(forget))

    def _changes(self, tips: Mapping[str, Oid | None]) -> dict[str, str | None]:
        noted = self.file.read()
        values = {self._key(ref): tip.decode() if tip else None for ref, tip in tips.items()}
        return {key: value for key, value in values.items() if noted.get(key) != value}

    def _key(self, ref: str) -> str:
        return branch_digest(ref.removeprefix(self._heads))

    @cached_property
    def _of_all_remotes(self) -> list[Mapping[str, object]]:
        return [each.read() for each in self._history.sync_state.files()]
