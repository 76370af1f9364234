"""Listing the tips of a store's history, and walking the nodes that they reach."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from apeira.backend import Node, nodes_of, rules
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import NAMESPACES, parse_ref
from apeira_gitstore.progress import Progress, counted
from apeira_gitstore.repo.lanes import yield_to_sessions


class NamedTip(NamedTuple):
    """A tip with a name that works as a target: its branch, or else an abbreviated commit id."""

    name: str
    tip: Node
    is_branch: bool
    is_head: bool
    namespace: str = ""  # Within the store's own.


def named_tips(
    history: GitHistory, progress: Progress | None = None, nested: bool = True
) -> list[NamedTip]:
    """List the head, the other branches, then kept work. `nested` includes those of namespaces."""
    view, folder = history.view(), history.ref_names.folder
    head = view.head()
    tips, kept = [], list[tuple[Node, str]]()
    listed = [
        (conversation, own_name)
        for conversation in view.conversation.with_nested()
        for own_name in sorted(conversation.listed_names - {"HEAD"})
    ]
    for conversation, own_name in counted(listed, progress):
        name = (conversation.ref_names.folder + own_name).removeprefix(folder)
        with view.skipping_unreadable(name):
            if conversation.has_branch(own_name) and (tip := view.branch(name)):
                history.reader.checkpoint(tip)
                namespace = history.ref_names.relative(conversation.namespace)
                tips.append(NamedTip(name, tip, True, name == head, namespace))
    for each in _histories_with_kept_work(history):
        namespace = history.ref_names.relative(each.ref_names.namespace or "")
        kept += ((tip, namespace) for tip in rules.dangling_tips(each.view()))
    if isinstance(head, Node) and head.target_id:
        tips.append(NamedTip(str(head.key)[:12], head, False, True))
    tips += (
        NamedTip(str(tip.key)[:12], tip, False, False, n) for tip, n in kept if tip is not head
    )
    tips = [named for named in tips if nested or not named.namespace]
    return sorted(
        tips, key=lambda named: (not named.is_head, not named.is_branch, named.name != "main")
    )


def each_node(tips: Iterable[NamedTip]) -> Iterator[tuple[NamedTip, Node]]:
    """Yield each node once, parents first, with the first tip that reaches it."""
    seen: set[Node] = set()
    for named in tips:
        for node in nodes_of([named.tip], seen):
            yield_to_sessions()
            yield named, node


def _histories_with_kept_work(history: GitHistory) -> Iterator[GitHistory]:
    if history.names_under(history.ref_names.kept):
        yield history
    stem = NAMESPACES + history.ref_names.nested_stem
    refs = (NAMESPACES + name for name in history.names_under(NAMESPACES))
    found = (parse_ref(ref) for ref in refs if ref.startswith(stem))
    yield from map(history.within, sorted({each.name for each in found if each.kind == "kept"}))
