"""The rule for an import: add to a history what a conversation has and it lacks. Pure."""

from collections.abc import Mapping

from apeira.session.history import Change, View
from apeira.session.nodes import Node, nodes_of
from apeira.session.targets import branches
from apeira_gitstore.transcripts.conversation import DERIVED, MAIN, Conversation, derived_name


def graft(view: View, conversation: Conversation, deleted: Mapping[str, Node]) -> Change:
    """No branch is ever rewound: where the source took another way, that is a new branch."""
    existing, head = branches(view), view.head()
    for name in conversation.branches:
        if name not in existing and (remote := view.branch(name)):
            existing[name] = remote
    tips = [*existing.values(), *view.kept(), *([head] if isinstance(head, Node) else [])]
    known = {record.id for node in nodes_of([*tips, *deleted.values()]) for record in node.records}
    known.update(*(tip.removed for tip in tips))
    loose = [each for each in (*conversation.kept, conversation.head) if isinstance(each, Node)]
    nodes = nodes_of([*conversation.branches.values(), *loose])
    copies = _placed(view, nodes, tips)
    theirs = {record.id for node in nodes for record in node.records}
    reached = {name: _ids(tip, theirs) | (tip.removed & theirs) for name, tip in existing.items()}

    moved: dict[str, Node] = {}
    for name, tip in conversation.branches.items():
        path = tip.path()
        ids = {record.id for node in path for record in node.records}
        names = (
            [name]
            if conversation.is_ours
            else [name, MAIN, *(n for n in existing if n.startswith(DERIVED))]
        )
        # A branch that the source has only added to, whatever was said here meanwhile.
        extended = [
            n
            for n in names
            if n in reached and reached[n] <= ids and (reached[n] or not existing[n].target_id)
        ]
        if not conversation.is_ours and ids <= known:
            continue
        if grown := max(extended, key=lambda each: len(reached[each]), default=None):
            had = reached.pop(grown)
            new = (tuple(r for r in node.records if r.id not in had) for node in path)
            if groups := [group for group in new if group]:
                is_untouched = (
                    all(r.id in theirs for r in existing[grown].all_records())
                    and not existing[grown].removed
                )
                follows = is_untouched and any(
                    each is existing[grown] for each in copies[tip].ancestry()
                )
                moved[grown] = copies[tip] if follows else existing[grown].extended(groups)
        elif not ids <= known or not (name in existing or name in deleted):
            first = next((n for n in path if any(r.id not in known for r in n.records)), tip)
            moved[derived_name(first) if name in existing else name] = copies[tip]

    keep = tuple(copies[tip] for tip in loose if not _ids(tip, theirs) <= known)
    position = (
        copies[conversation.head] if isinstance(conversation.head, Node) else conversation.head
    )
    return Change(
        "clone" if not tips else "merge", moved, keep, position=None if tips else position
    )


def _placed(view: View, nodes: list[Node], tips: list[Node]) -> dict[Node, Node]:
    """The conversation's nodes on the history's root, using the stored ones as far as they go."""
    stored: dict[tuple[Node | None, tuple[str, ...]], Node] = {}
    same: dict[Node | None, Node | None] = {None: None}  # Commits without entries are passed over.
    for node in nodes_of(tips):
        same[node] = node if node.records or not node.parent else same[node.parent]
        stored.setdefault((same[node.parent], tuple(r.id for r in node.records)), node)
    copies: dict[Node, Node] = {}
    for node in nodes:
        parent = copies[node.parent] if node.parent else view.root
        twin = stored.get((parent, tuple(record.id for record in node.records)))
        copies[node] = (twin or Node(parent, node.records)) if node.records else parent
    return copies


def _ids(tip: Node, among: set[str]) -> set[str]:
    return {record.id for record in tip.all_records() if record.id in among}
