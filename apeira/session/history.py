"""All that the branch rules need from a storage."""

from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol, TypeVar, runtime_checkable

from apeira.core.records import Record
from apeira.session.nodes import Group, Node

T = TypeVar("T")

Position = str | Node
"""Where a session is: on a branch, or detached at a node."""

DETACHED = "HEAD"
"""What a turn on a detached head claims. No branch has this name."""

Operation = Literal[
    "open", "append", "checkout", "fork", "rebase", "merge", "delete", "rename", "clone", "pull"
]


class View(Protocol):
    """A history as it is now. Only good inside the function that it was handed to."""

    @property
    def root(self) -> Node:
        """The empty conversation."""

    def head(self) -> Position | None:
        """The position that was recorded last."""

    def names(self) -> list[str]: ...

    def branch(self, name: str) -> Node | None:
        """On Git this also finds a branch that only a remote has, which `names` leaves out."""

    def tip_key(self, name: str) -> str | None:
        """The key of a branch's tip, without reading it. `None` if only a remote has it."""

    def successor(self, position: Position, last_key: str | None = None) -> Position:
        """Follow a position through renames. `last_key` is where its branch was last seen."""

    def with_authors(self, tip: Node, nodes: Sequence[Node]) -> list[Group]:
        """The records of some nodes on the way to `tip`, with their authors, for copying."""

    def storable(self, record: Record) -> Record:
        """A new record as it would be stored."""

    def kept(self) -> Iterable[Node]:
        """Tips that are reachable without a branch. Some may lie on a branch too."""

    def revisions(self, text: str) -> list[Node]:
        """What else the storage knows by this name: on Git, a tag or commits."""

    def may_hold(self, origin: str) -> bool:
        """False only if no node that was handed out holds this entry. Saves a search."""


@dataclass(frozen=True)
class Change:
    """What an operation does. Its nodes need not be stored yet."""

    operation: Operation
    branches: Mapping[str, Node | None] = field(default_factory=dict)  # None deletes.
    keep: tuple[Node, ...] = ()  # Tips that must stay reachable, though no branch has them.
    outgrown: Node | None = None  # An earlier tip that the kept one now leads through.
    position: Position | None = None  # Where the session goes.
    records_head: bool = True  # Whether that is also where the next session starts.
    new_head: str | None = None  # Where the next session starts, if this one goes elsewhere.

    @property
    def head(self) -> Position | None:
        return self.new_head or (self.position if self.records_head else None)

    @property
    def tip(self) -> Node | None:
        """Where an append, a rebase or a merge now ends."""
        return next(iter(self.branches.values() or self.keep), None)

    @property
    def is_empty(self) -> bool:
        return not self.branches and not self.keep and self.head is None

    def stored(self, write: Callable[[Node, Node], Node]) -> "Change":
        """This change, after `write(stored_parent, node)` has stored each node without a key."""
        done: dict[Node, Node] = {}

        def store(tip: Node) -> Node:
            new = []
            while tip.key is None and tip not in done:
                new.append(tip)
                assert tip.parent, "a root always has a key"
                tip = tip.parent
            tip = done.get(tip, tip)
            for node in reversed(new):
                tip = done[node] = write(tip, node) if node.records else tip
            return tip

        # The position comes first, so where a flat log must give new ids, others get them.
        here = self.branches.get(self.position) if isinstance(self.position, str) else self.position
        here = here and store(here)
        return replace(
            self,
            branches={name: tip and store(tip) for name, tip in self.branches.items()},
            keep=tuple(map(store, self.keep)),
            position=here if isinstance(self.position, Node) else self.position,
        )


class History(Protocol):
    async def query(self, look: Callable[[View], T]) -> T: ...

    async def update(self, rule: Callable[[View], Change]) -> Change:
        """Apply a rule with no other writer in between, and return its change as stored.

        The rule may be run more than once.
        """

    async def claim(self, branch: str) -> Callable[[], None] | None:
        """Reserve a branch until the returned function is called. `None` if it is taken."""


@runtime_checkable
class Store(Protocol):
    """A storage that keeps its `History` apart from the methods that its users call."""

    @property
    def backend(self) -> History: ...


class Follower(Protocol):
    """A session, as a history that changes under it sees it."""

    @property
    def position(self) -> Position | None: ...

    async def finish_writes(self) -> None:
        """Finish the writes that are under way in the background."""

    async def follow(self) -> None:
        """Take notice of what others have done to its branch."""


@runtime_checkable
class SharedHistory(Protocol):
    """A history that is pulled into, and can be watched."""

    def attach(self, follower: Follower) -> None: ...

    async def apply_deferred_pull(self, branch: str) -> None:
        """Apply a pull that waited for a turn on this branch to end."""

    def wakeups(self) -> AsyncGenerator[None, None]:
        """Yields once it is watching, and then whenever a branch or the head may have moved."""
