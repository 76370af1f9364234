"""Choosing what a page shows of one conversation. Blocking I/O."""

from collections.abc import Sequence, Set
from functools import cached_property
from typing import Any, NamedTuple

from apeira import SessionError
from apeira.backend import Node, nodes_of
from apeira_gitstore.catalog.edits import successful_edits
from apeira_gitstore.catalog.section import Contents, Tip
from apeira_gitstore.checks.personal_context import PersonalContext
from apeira_gitstore.format.copies import converted
from apeira_gitstore.history.conversation import first_prompt
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.turns import EntryInContext, in_context


class Part(NamedTuple):
    """What is to be shared: a conversation's branches or one of them, with their subagents.

    It has no kept work. `personal` takes personal context out of it. A subagent's branch ends
    before the first entry whose origin is in `ends_before`.
    """

    namespace: str
    branch: str | None = None
    personal: PersonalContext | None = None
    ends_before: Set[str] = frozenset()


class Selection:
    """All of the conversation in a namespace, or with a `part` only that.

    `known` are full namespaces that include all those inside it. They save listing the refs again.
    """

    def __init__(
        self,
        history: GitHistory,
        namespace: str,
        part: Part | None = None,
        known: Sequence[str] | None = None,
    ) -> None:
        self.history, self.namespace, self.part = history, namespace, part
        self._known = known
        self.contents = Contents(history.inside(namespace))

    @property
    def meta(self) -> dict[str, Any]:
        return self.contents.conversation.info.meta

    @property
    def folder(self) -> str:
        return str(self.meta.get("folder") or "")

    @property
    def is_one_branch(self) -> bool:
        return self.part is not None and self.part.branch is not None

    @property
    def errors(self) -> dict[str, SessionError]:
        """The branches that could not be read so far, by their full names."""
        return self.contents.errors

    @cached_property
    def tips(self) -> list[Tip]:
        """Its branches and other work, with the active one first."""
        if self.part is None:
            return self._all_tips()
        tips = [each for each in self.contents.branches if self.part.branch in (None, each.name)]
        if self.part.ends_before:
            tips = [e._replace(node=_before_any(e.node, self.part.ends_before)) for e in tips]
        if self.part.personal is None:
            return tips
        copies = converted((each.node for each in tips), self.part.personal.left_out_of)
        return [each._replace(node=copies[each.node]) for each in tips]

    @cached_property
    def nodes(self) -> list[Node]:
        return list(nodes_of(each.node for each in self.tips))

    @cached_property
    def entries(self) -> list[EntryInContext]:
        return in_context(self.nodes) if self.part else self.contents.entries

    @cached_property
    def edits(self) -> list[tuple[str, str]]:
        """The origin of the call, and the path as it gave it, for each edit that succeeded."""
        return [(call.entry.origin, edit.path) for call, edit in successful_edits(self.entries)]

    @property
    def title(self) -> str:
        """A single branch goes by its own first prompt, since the title may be of another."""
        stored = self.contents.conversation.info.title
        if stored is not None and not self.is_one_branch:
            return stored
        return first_prompt(self.tips[0].node.all_records()) if self.tips else ""

    @cached_property
    def family(self) -> list[str]:
        """Its full namespace, and then those inside it. The store's own branches have none."""
        conversation = self.contents.conversation
        if not self.namespace:
            return [conversation.namespace]
        known = conversation.nested_namespaces() if self._known is None else self._known
        folder = f"{conversation.namespace}/"
        return [conversation.namespace, *(each for each in known if each.startswith(folder))]

    @cached_property
    def nested(self) -> list["Selection"]:
        """The conversations inside this one, at any depth."""
        return [self._inner(self.history.ref_names.relative(each)) for each in self.family[1:]]

    def ending_before(self, origins: Set[str]) -> "Selection":
        """Return this part of a subagent, up to the first of some entries."""
        part = self.part and self.part._replace(ends_before=origins)
        return Selection(self.history, self.namespace, part, self._known)

    def _inner(self, namespace: str) -> "Selection":
        part = self.part and Part(namespace, None, self.part.personal)
        return Selection(self.history, namespace, part, self.family)

    def _all_tips(self) -> list[Tip]:
        head = self.contents.view.head()
        detached = []
        if isinstance(head, Node) and head.target_id:
            detached = [Tip(str(head.key)[:12], head, False)]
        kept = (each for each in self.contents.owners.values() if not each.is_branch)
        tips = dict.fromkeys([*detached, *self.contents.branches, *kept])
        return [each for each in tips if each.is_branch or each.node.target_id]


def _before_any(tip: Node, origins: Set[str]) -> Node:
    for node in tip.path():
        if any(each.origin in origins for each in node.records):
            return node.parent or node
    return tip


def parent_of(namespace: str, meta: dict[str, Any]) -> str | None:
    """Return the namespace of the conversation that started a subagent, which is inside it."""
    if meta.get("parent") and "/" in namespace:
        return namespace.rpartition("/")[0]
    return None
