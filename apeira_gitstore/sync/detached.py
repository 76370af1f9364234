"""Finding work on a detached head, and giving it a branch so that it is pushed. Blocking I/O."""

from collections.abc import Iterable
from typing import NamedTuple

from apeira.backend import DETACHED, Change, Node, Position, View, control
from apeira_gitstore.history.changes import apply_rule
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.reader import oid_of
from apeira_gitstore.history.ref_names import DELETED, name_for_detached


class DetachedWork(NamedTuple):
    history: GitHistory
    tip: Node


def create_branch_at(history: GitHistory, tip: Node) -> None:
    """Create a branch at a detached tip, unless a turn is running.

    Sessions at the tip find the branch by its name, and switch to it.
    """
    name = name_for_detached(tip)

    def rule(view: View) -> Change:
        if view.branch(name) or _is_only_visited(history, tip):
            return Change("fork")
        head = view.head()
        is_head = isinstance(head, Node) and head.key == tip.key
        return Change("fork", {name: tip}, position=name if is_head else None)

    if release := history.claim(DETACHED):
        try:
            apply_rule(history, rule)
        finally:
            release()


def detached_work(history: GitHistory, sessions: Iterable[Position | None]) -> list[DetachedWork]:
    """Find entries on no branch: at the recorded head, inner namespaces' heads and sessions."""
    heads = [(history, position) for position in (history.view().head(), *sessions)]
    nested = map(history.within, history.conversation().nested_with_detached_heads())
    heads += ((inner, inner.view().head()) for inner in nested)
    found = {tip.key: DetachedWork(owner, tip) for owner, tip in heads if isinstance(tip, Node)}
    return [work for work in found.values() if _has_entries_of_its_own(work.history, work.tip)]


def _is_only_visited(history: GitHistory, tip: Node) -> bool:
    """Whether a tip was only checked out and not added to, and so is still abandoned work."""
    last = history.view().operations().last(control.CHECKOUT)
    checkout = last.value if last else {}
    return checkout.get("operation") == "checkout" and checkout["target"].get("id") == tip.target_id


def _has_entries_of_its_own(history: GitHistory, tip: Node) -> bool:
    non_events = (
        node for node in tip.ancestry() if not all(each.is_event for each in node.records)
    )
    last = next(non_events, None)
    if last is None:
        return False
    commit = oid_of(last if last.key else tip)
    return not any(
        history.reader.is_conversation(branch) and history.ancestry.contains(branch, commit)
        for prefix in (history.ref_names.branches, history.ref_names.replaced, DELETED)
        for branch in history.tips_under(prefix).values()
    )
