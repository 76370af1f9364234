"""The interface between the branch rules and a storage."""

from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol, TypeVar, runtime_checkable

from apeira.core.records import Record
from apeira.session.nodes import Group, Node

T = TypeVar("T")

Position = str | Node
"""Where a session is: on a branch, or detached at a node."""

DETACHED = "HEAD"
"""The name that a turn on a detached head passes to `claim`. No branch can have it."""

Operation = Literal[
    "open",
    "append",
    "checkout",
    "fork",
    "rebase",
    "merge",
    "delete",
    "rename",
    "clone",
    "pull",
    "import",
]


class View(Protocol):
    """A read-only snapshot of a history, valid only inside the function that receives it."""

    @property
    def root(self) -> Node:
        """The empty conversation."""

    def head(self) -> Position | None:
        """Return the recorded head, where the next session starts."""

    def names(self) -> list[str]:
        """List the local branches."""

    def own_names(self) -> list[str]:
        """List one conversation's branches: those with no `/`, on Git even if remote-only."""

    def branch(self, name: str) -> Node | None:
        """Return a branch's tip. On Git this finds remote-only branches too, unlike `names`."""

    def tip_key(self, name: str) -> str | None:
        """Return the key of a branch's tip without loading it. `None` if it is not local."""

    def latest_first(self, name: str) -> Iterator[Record]:
        """Yield a local branch's records from its end, loading no more than is asked for."""

    def follow_renames(self, position: Position, last_key: str | None = None) -> Position:
        """Follow a position through renames. `last_key` is the last known tip of its branch."""

    def with_authors(self, tip: Node, nodes: Sequence[Node]) -> list[Group]:
        """Return the records of `nodes`, ancestors of `tip`, with authors set for copying."""

    def prepare_for_storage(self, record: Record) -> Record:
        """Return a new record as it would be stored: on Git, possibly with text redacted."""

    def kept(self) -> Iterable[Node]:
        """Return the tips that stay reachable without a branch. Some may also be on a branch."""

    def revisions(self, text: str) -> list[Node]:
        """Return the nodes that `text` names as a revision: on Git, a tag or a commit prefix."""

    def may_hold(self, origin: str) -> bool:
        """Whether a node loaded so far may contain this entry. `False` saves a search."""


@dataclass(frozen=True)
class Change:
    """The updates to branches and head that an operation makes. Its nodes may be unstored."""

    operation: Operation
    branches: Mapping[str, Node | None] = field(default_factory=dict)  # None deletes.
    keep: tuple[Node, ...] = ()  # Tips that must stay reachable without a branch.
    superseded_tip: Node | None = None  # An ancestor of the kept tip that no longer needs keeping.
    position: Position | None = None  # Where the session goes.
    records_head: bool = True  # Whether that is also where the next session starts.
    new_head: str | None = None  # Where the next session starts, if this one goes elsewhere.

    @property
    def head(self) -> Position | None:
        """Where the next session starts, or `None` if the change leaves that as it is."""
        if self.new_head:
            return self.new_head
        return self.position if self.records_head else None

    @property
    def tip(self) -> Node | None:
        """The new tip after an append, a rebase or a merge."""
        tips = self.branches.values() if self.branches else self.keep
        return next(iter(tips), None)

    @property
    def is_empty(self) -> bool:
        """Whether the change leaves the history as it is."""
        return not self.branches and not self.keep and self.head is None

    def stored(self, write: Callable[[Node, Node], Node]) -> "Change":
        """Store each keyless node with `write(stored_parent, node)`; return the updated change."""
        done: dict[Node, Node] = {}

        def store(tip: Node) -> Node:
            new = []
            while tip.key is None and tip not in done:
                new.append(tip)
                assert tip.parent, "a root always has a key"
                tip = tip.parent
            tip = done.get(tip, tip)
            for node in reversed(new):
                if node.records:
                    tip = write(tip, node)
                done[node] = tip
            return tip

        # Store the position first, so that it keeps its ids if a flat log has to copy entries.
        position = self.position
        if isinstance(position, Node):
            position = store(position)
        elif position is not None:
            own_tip = self.branches.get(position)
            if own_tip:
                store(own_tip)
        branches = {name: store(tip) if tip else None for name, tip in self.branches.items()}
        return replace(
            self, branches=branches, keep=tuple(map(store, self.keep)), position=position
        )


class History(Protocol):
    """A store's back end: consistent reads, atomic updates and branch locks."""

    async def query(self, look: Callable[[View], T]) -> T:
        """Call `look` with a consistent snapshot, and return its result."""

    async def update(self, rule: Callable[[View], Change]) -> Change:
        """Apply a rule with no other writer in between, and return its change as stored.

        The rule may be run more than once.
        """

    async def claim(self, branch: str) -> Callable[[], None] | None:
        """Lock a branch. Return a function that unlocks it, or `None` if it is already locked."""


@runtime_checkable
class Store(Protocol):
    """A storage that exposes its `History` as `backend`, apart from its user-facing methods."""

    @property
    def backend(self) -> History:
        """The history that sessions on this store read and change."""


class Follower(Protocol):
    """A session, as seen by a history that notifies it of outside changes."""

    @property
    def position(self) -> Position | None:
        """Where the session is, or `None` before its first read or write."""

    async def finish_writes(self) -> None:
        """Finish the writes that are under way in the background."""

    async def follow(self) -> None:
        """Catch up with changes that others have made to the session's branch."""


@runtime_checkable
class SharedHistory(Protocol):
    """A history that pulls and other processes can change, and that can be watched."""

    def attach(self, follower: Follower) -> None:
        """Register a session, to be told when a pull changes its branch."""

    def conversation_name(self, folder: str) -> str:
        """Return the whole name of the conversation whose branches are in a folder, or in none."""

    async def apply_deferred_pull(self, branch: str) -> None:
        """Apply a pull that waited for a turn on this branch to end."""

    def wakeups(self) -> AsyncGenerator[None, None]:
        """Yield once watching has begun, then whenever a branch or the head may have moved."""
