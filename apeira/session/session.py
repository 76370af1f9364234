"""Sessions: named branches over a storage."""

from collections.abc import Callable
from dataclasses import dataclass

from apeira.core.entries import AgentEntry, AgentState
from apeira.core.errors import SessionError
from apeira.core.inputs import AgentInput
from apeira.core.state_updates import current_state
from apeira.session import rules, targets
from apeira.session.adapters import BranchStorage, SessionPlugin
from apeira.session.cursor import Cursor, Rule
from apeira.session.flat import flat_history
from apeira.session.history import Change, History, Position, SharedHistory, Store, T, View
from apeira.session.names import check_name
from apeira.session.nodes import Node
from apeira.session.paging import page
from apeira.storage.memory import NoStorage
from apeira.storage.protocols import AgentStorage

SessionStorage = AgentStorage | Store


@dataclass(frozen=True, slots=True)
class Head:
    """Where a session is. `ref` is `None` when detached, `target_id` when there are no entries."""

    ref: str | None
    target_id: str | None


@dataclass(frozen=True, slots=True)
class MovedEntry:
    """An entry's id before and after a rebase or merge, which may have had to copy it."""

    old_id: str
    new_id: str


@dataclass(frozen=True, slots=True)
class MoveResult:
    """What `rebase` or `merge` did. `entries` leaves out events."""

    entries: tuple[MovedEntry, ...]
    old_head_id: str | None
    new_head_id: str | None
    changed: bool


def create_session(
    session_storage: SessionStorage, default_ref: str | None = None, *, watch: bool = False
) -> "Session":
    """Open a session on a Git store or any storage. A new history starts on `default_ref`.

    With `watch`, the session's plugin follows changes that other processes make to its branch.
    """
    if watch and not isinstance(_history_of(session_storage), SharedHistory):
        raise SessionError("storage", "Only a Git store can be watched. Leave out `watch`.")
    if default_ref is not None:
        check_name(default_ref)
    return Session(session_storage, default_ref, watch)


class Session:
    """Branch operations over a storage, from one head. Made by `create_session`.

    A target of `None` means the head, unless stated otherwise.
    """

    def __init__(
        self, session_storage: SessionStorage, default_ref: str | None, watch: bool
    ) -> None:
        self.session_storage = session_storage
        self._cursor = Cursor(_history_of(session_storage), default_ref)
        self.storage = BranchStorage(self._cursor)
        self.plugin = SessionPlugin(self._cursor, watch)

    async def head(self) -> Head:
        """Return the current branch, if any, and the id of its last entry."""

        def look(view: View, here: Position) -> Head:
            ref = here if isinstance(here, str) else None
            return Head(ref, targets.tip_of(view, here).target_id)

        return await self._query(look)

    async def refs(self) -> dict[str, str | None]:
        """Map each branch to the id of its last entry."""
        tips = await self._query(lambda view, _: targets.branches(view))
        return {name: tip.target_id for name, tip in tips.items()}

    async def kept(self) -> list[str]:
        """List the tips of kept work, which no branch leads to, as targets for `checkout`."""
        tips = await self._query(lambda view, _: rules.dangling_tips(view))
        return [tip.key for tip in tips if tip.key]

    async def path(
        self, target: str | None = None, *, limit: int | None = None, before: str | None = None
    ) -> list[AgentEntry]:
        """Return the entries up to the target, events included.

        `before` stops short of the entry with that id. `limit` keeps only the last so many.
        """
        if limit is None and before is None:
            return await self._at(target, self._cursor.read_cache.entries)
        if limit is not None and limit < 0:
            raise ValueError("The limit must be 0 or more.")
        return await self._query(
            lambda view, here: page(targets.latest_first(view, here, target), limit, before)
        )

    async def build_input(self, target: str | None = None) -> list[AgentInput]:
        """Return the messages and other model inputs up to the target."""
        return await self._at(target, self._cursor.read_cache.inputs)

    async def build_state(self, target: str | None = None) -> AgentState:
        """Return the agent's state as it was at the target."""
        return await self._at(target, lambda tip: current_state(tip.latest_first()) or {})

    async def checkout(self, target: str | None = None) -> None:
        """Move to a branch, detach at an entry, or with no target detach at an empty history."""
        await self._cursor.move(lambda view, here: rules.checkout(view, here, target))

    async def fork(
        self,
        name: str,
        from_: str | None = None,
        checkout: bool = True,
        *,
        before: str | None = None,
    ) -> None:
        """Create a branch at `from_`, or just before the entry `before`, and check it out."""
        await self._cursor.move(
            lambda view, here: rules.fork(view, here, name, from_, before, checkout)
        )

    async def rebase(self, name: str, onto: str) -> MoveResult:
        """Replay on top of `onto` the entries of the branch `name` that `onto` lacks."""
        return await self._combine(
            lambda view, here: rules.rebase(view, here, name, onto), name, base=onto, source=name
        )

    async def merge(self, name: str) -> MoveResult:
        """Add the entries of `name` that the head lacks."""
        return await self._combine(
            lambda view, here: rules.merge(view, here, name), None, base=None, source=name
        )

    async def delete(self, name: str) -> None:
        """Remove a branch. Its entries can still be checked out by id."""
        await self._cursor.move(
            lambda view, here: rules.delete(view, here, name), claims=lambda _: name
        )

    async def rename(self, name: str, new_name: str) -> None:
        """Rename a branch. Sessions that are on it follow the rename."""
        await self._cursor.move(
            lambda view, here: rules.rename(view, here, name, new_name), claims=lambda _: name
        )

    async def clone(
        self,
        session_storage: SessionStorage,
        refs: rules.Refs = "active",
        from_: str | None = None,
        checkout: str | None = None,
    ) -> "Session":
        """Copy `refs` and the path to `from_` into an empty storage, and open it at `checkout`."""
        destination = _history_of(session_storage)
        chosen = await self._query(
            lambda view, here: rules.select(view, here, refs, from_, checkout)
        )
        await destination.update(lambda view: rules.clone(view, chosen))
        return create_session(session_storage)

    async def _query(self, look: Callable[[View, Position], T]) -> T:
        await self._cursor.finish_writes()
        return await self._cursor.query(look)

    async def _at(self, target: str | None, read: Callable[[Node], T]) -> T:
        return await self._query(lambda view, here: read(targets.resolve_tip(view, here, target)))

    async def _combine(
        self, rule: Rule, branch: str | None, *, base: str | None, source: str
    ) -> MoveResult:
        """Run a rebase or merge, which puts `source` on top of `base`, and report what moved."""
        before: list[Node] = []  # The three tips, as the rule's last run saw them.

        def rule_noting_tips(view: View, here: Position) -> Change:
            change = rule(view, here)
            before[:] = (targets.resolve_tip(view, here, each) for each in (branch, base, source))
            return change

        change = await self._cursor.move(rule_noting_tips, claims=lambda here: branch or here)
        old_tip, base_tip, source_tip = before
        new_tip = change.tip
        if new_tip is None:
            return MoveResult((), old_tip.target_id, old_tip.target_id, changed=False)
        old_ids = {record.origin: record.id for record in source_tip.all_records()}
        added = new_tip.all_records()[len(base_tip.all_records()) :]
        moved = (MovedEntry(old_ids[each.origin], each.id) for each in added if not each.is_event)
        return MoveResult(tuple(moved), old_tip.target_id, new_tip.target_id, changed=True)


def _history_of(storage: SessionStorage) -> History:
    if isinstance(storage, Store):
        return storage.backend
    if isinstance(storage, AgentStorage) and not isinstance(storage, (BranchStorage, NoStorage)):
        return flat_history(storage)
    raise SessionError(
        "storage",
        f"A {type(storage).__name__} cannot hold a session. "
        "Pass git_storage(path), jsonl(path), mem() or a storage of your own.",
    )
