"""Every line of work in a store, and each entry in them once."""

from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import NamedTuple

from apeira.session import rules
from apeira.session.nodes import Node
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import NAMESPACES, describe
from apeira_gitstore.progress import Progress, counted


class Line(NamedTuple):
    """`name` is a branch, or for work that has none a commit. Either is a target."""

    name: str
    tip: Node
    is_branch: bool
    is_head: bool


def lines_of(history: GitHistory, progress: Progress | None = None) -> list[Line]:
    """The head first, then the other branches, then kept work, that of namespaces within too."""
    view = history.view()
    head = view.head()
    lines = []
    for name in counted(view.names(), progress):
        if tip := view.branch(name):
            history.reader.checkpoint(tip)
            lines.append(Line(name, tip, True, name == head))
    kept = [tip for each in _with_kept_work(history) for tip in rules.unnamed_tips(each.view())]
    if isinstance(head, Node) and head.target_id:
        lines.append(Line(str(head.key)[:12], head, False, True))
    lines += (Line(str(tip.key)[:12], tip, False, False) for tip in kept if tip is not head)
    return sorted(
        lines, key=lambda line: (not line.is_head, not line.is_branch, line.name != "main")
    )


def each_node(lines: Iterable[Line]) -> Iterator[tuple[Line, Node]]:
    """Parents first, each with the first line that leads through it."""
    seen: set[Node] = set()
    for line in lines:
        new = list(takewhile(lambda node: node not in seen, line.tip.ancestry()))
        seen.update(new)
        yield from ((line, node) for node in reversed(new))


def _with_kept_work(history: GitHistory) -> Iterator[GitHistory]:
    refs = history.repository.refs
    if refs.names(history.ref_names.kept):
        yield history
    if not history.ref_names.namespace:
        found = (describe(NAMESPACES + name) for name in refs.names(NAMESPACES))
        yield from map(history.within, sorted({each.name for each in found if each.kind == "kept"}))
