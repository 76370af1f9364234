"""Splitting a branch that two clones filled from different forks of one chat. Blocking I/O.

Putting one side after the other would make a conversation that never took place, such as an answer
followed by the one that replaced it. So ours becomes a branch of its own. This holds for imports,
and for a framework's conversation that went on in both.
"""

from itertools import count, takewhile

from apeira import SessionError
from apeira.backend import Change, Node, tip_of
from apeira_gitstore.format.imported import framework_of, imported_from, side_branch_name
from apeira_gitstore.history.git_history import GitHistory, Targets
from apeira_gitstore.history.view import GitView
from apeira_gitstore.repo.objects import Oid


def split_off_our_import(history: GitHistory, branch: str, ours: Oid, theirs: Oid) -> str | None:
    """Move our side to a new branch, which is returned, and take theirs. `None` if they combine."""
    ref_names, reader = history.ref_names, history.reader
    if not (first := _first_diverging_node(history, branch, ours, theirs)):
        return None

    def plan(view: GitView) -> tuple[Targets, str]:
        if not is_free or view.commit(ref_names.branches + branch) != ours:
            raise SessionError("busy", "The branch is busy. Sync again afterwards.")
        tip, base = (
            reader.load(ours),
            branch[: branch.rfind("/") + 1] + side_branch_name(_own_id(first)),
        )
        names = (base + f"-{number}" * (number > 1) for number in count(1))
        taken = view.names()
        name = next(each for each in names if each not in taken or _has_all(view, each, tip))
        moved = {} if name in taken else {name: tip}
        targets: Targets = {ref_names.replaced + ours.decode(): ours}
        targets |= history.ref_targets(view, Change("pull", moved | {branch: reader.load(theirs)}))
        return targets, name

    with history.writing(), history.claimed(branch) as is_free:
        side_branch = history.publish(plan)
    # The conversation goes on from the line that was written last.
    if _last_time(reader.load(ours)) > _last_time(reader.load(theirs)):
        namespace, _, name = (ref_names.folder + side_branch).rpartition("/")
        history.within(namespace or None).update(lambda _: Change("pull", new_head=name))
    return side_branch


def _last_time(tip: Node) -> int:
    return max((each.timestamp for each in tip.records), default=0)


def _first_diverging_node(history: GitHistory, branch: str, ours: Oid, theirs: Oid) -> Node | None:
    """Return the first imported node that only we have, if each side has some of its own."""
    only_ours, only_theirs = history.ancestry.exclusive_commits(ours, theirs)
    if not (only_ours and only_theirs and history.reader.is_conversation(theirs)):
        return None
    here = _imported_in(history, branch, ours, only_ours)
    there = _imported_in(history, branch, theirs, only_theirs)
    own = [node for id, node in here.items() if id not in there]
    return own[-1] if own and there.keys() - here.keys() else None


def _imported_in(history: GitHistory, branch: str, tip: Oid, commits: set[Oid]) -> dict[str, Node]:
    """Map the ids of the entries that `commits` imported to their nodes, newest first."""
    nodes = history.reader.load(tip).ancestry()
    return {
        record.id: node
        for node in takewhile(lambda node: not node.key or node.key.encode() in commits, nodes)
        for record in node.records
        if framework_of(record)
        or ((ending := imported_from(record)) and ending in history.ref_names.branches + branch)
    }


def _has_all(view: GitView, branch: str, tip: Node) -> bool:
    ours, theirs = ({each.origin for each in n.all_records()} for n in (tip, tip_of(view, branch)))
    return ours <= theirs


def _own_id(node: Node) -> str:
    """Return the id of a node's entry, or of its event if it has nothing else."""
    return min(node.records, key=lambda record: record.is_event).id
