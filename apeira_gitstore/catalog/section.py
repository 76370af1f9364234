"""A section of the catalog: one kind of answer, kept for each conversation."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from apeira import SessionError
from apeira.backend import Node, nodes_of
from apeira_gitstore.catalog.database import packed
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import DEFAULT_BRANCH
from apeira_gitstore.repo.lanes import yield_to_sessions
from apeira_gitstore.repo.refs import Value

if TYPE_CHECKING:
    from apeira_gitstore.history.turns import EntryInContext

SHARDS = 32
SUMMARY = "summary"


class Tip(NamedTuple):
    """A branch by its name in its conversation, or other work by its abbreviated commit."""

    name: str
    node: Node
    is_branch: bool


class Contents:
    """One conversation, as its sections read it. `errors` has the branches that are unreadable."""

    def __init__(self, history: GitHistory) -> None:
        self.errors: dict[str, SessionError] = {}
        history = history.alone()
        history.unreadable = self.errors
        self.view = history.view()
        self.conversation = self.view.conversation

    @cached_property
    def branches(self) -> list[Tip]:
        """Its branches, the active one first."""
        conversation = self.conversation
        found = []
        for name in sorted(conversation.listed_names - {"HEAD"}):
            with self.view.skipping_unreadable(name):
                tip = self.view.branch(name) if conversation.has_branch(name) else None
                if tip:
                    found.append(Tip(name, tip, True))
        active = None
        if len(found) > 1 and not self.errors:
            active = conversation.active_branch()
        return sorted(found, key=lambda each: (each.name != active, each.name != DEFAULT_BRANCH))

    @cached_property
    def owners(self) -> dict[Node, Tip]:
        """Map each node, parents first, to the first tip that reaches it. Branches come first."""
        from apeira.backend import rules

        head = self.view.head()
        loose = [head] if isinstance(head, Node) else []
        loose += rules.dangling_tips(self.view)
        tips = [*self.branches, *(Tip(str(each.key)[:12], each, False) for each in loose)]
        seen: set[Node] = set()
        return {node: tip for tip in tips for node in nodes_of([tip.node], seen)}

    @cached_property
    def current_nodes(self) -> set[Node]:
        """The nodes of its branches and its head, without the work that was deleted or left."""
        head = self.view.head()
        tips = [each.node for each in self.branches]
        if isinstance(head, Node):
            tips.append(head)
        return set(nodes_of(tips))

    @cached_property
    def entries(self) -> list["EntryInContext"]:
        # Imported late, since listing conversations does not need it.
        from apeira_gitstore.history.turns import in_context

        return in_context(self._nodes())

    def _nodes(self) -> Iterator[Node]:
        for node in self.owners:
            yield_to_sessions()
            yield node


class Section(NamedTuple):
    """One kind of answer that the catalog stores for each conversation.

    `build` returns plain data, and must be a module-level function so that it can be pickled.
    Changing `version` has the stored values rebuilt. Only one section may be sharded: its value is
    `SHARDS` strings of bytes, which can be read separately.
    """

    name: str
    build: Callable[[Contents], Any]
    version: str = "1"
    is_sharded: bool = False


class Built(NamedTuple):
    """A conversation's packed sections, with the value of each ref that they were built from.

    `updated` is set if they include the summary of a conversation that exists.
    """

    namespace: str
    parts: dict[str, bytes]
    refs: dict[str, Value | None]
    errors: dict[str, SessionError]
    updated: int | None
    has_fetched: bool
    is_worth_keeping: bool


def build_parts(
    history: GitHistory, namespaces: Sequence[str], sections: Sequence[Section]
) -> list[Built]:
    return [_build(history.within(each), sections) for each in namespaces]


def _build(history: GitHistory, sections: Sequence[Section]) -> Built:
    history.reader.refresh()
    contents = Contents(history)
    conversation = contents.conversation
    namespace = history.ref_names.namespace or ""
    parts = {}
    updated = None
    for section in sections:
        value = None
        try:
            value = section.build(contents)
        except SessionError as error:
            if not contents.errors:
                contents.errors[namespace] = error
        parts[section.name] = packed(value, namespace, section.name)
        if section.name == SUMMARY and value:
            updated = value["updated"]
    names = conversation.listed_names - {"HEAD"}
    has_fetched = not contents.errors and not all(map(conversation.is_local, names))
    # Merely asking about a purged conversation must not put its name back on the disk.
    is_worth_keeping = not contents.errors and (conversation.has_refs or not namespace)
    refs = conversation.refs.values
    return Built(namespace, parts, refs, contents.errors, updated, has_fetched, is_worth_keeping)
