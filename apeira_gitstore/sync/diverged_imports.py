"""Splitting a branch that two clones filled from different forks of one chat. Blocking I/O.

Putting one side after the other would make a conversation that never took place, such as an answer
followed by the one that replaced it. So ours becomes a branch of its own. This holds for imports,
and for a framework's conversation that went on in both.
"""

from itertools import chain, count, takewhile

from apeira import SessionError
from apeira.backend import Change, Node
from apeira_gitstore.format.imported import framework_of, imported_from, side_branch_name
from apeira_gitstore.history.changes import stage_change
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.transaction import Transaction
from apeira_gitstore.repo.objects import Oid


def split_off_our_import(history: GitHistory, branch: str, theirs: Oid) -> str | None:
    """Move our side to a new branch, which is returned, and take theirs. `None` if they combine."""
    ref_names = history.ref_names
    reader = history.reader
    ours = history.snapshot().commit(ref_names.branches + branch)
    if not ours:
        return None
    first = _first_diverging_node(history, branch, ours, theirs)
    if not first:
        return None

    def plan(transaction: Transaction) -> str:
        is_free = transaction.claim(ref_names.folder + branch)
        if not is_free or transaction.before.commit(ref_names.branches + branch) != ours:
            raise SessionError("busy", "The branch is busy. Sync again afterwards.")
        conversation, own_name = history.conversation(transaction.before).owner_of(branch)
        tip = reader.load(ours)
        taken = conversation.branches()
        base = side_branch_name(_own_id(first))
        names = chain([base], (f"{base}-{number}" for number in count(2)))
        name = next(each for each in names if each not in taken or _has_all(taken[each], tip))
        # The side that was written last becomes the active branch.
        is_ours_later = _last_time(tip) > _last_time(reader.load(theirs))
        moved = {name: taken.get(name, tip), own_name: reader.load(theirs)}
        inner = history.within(conversation.namespace)
        transaction.set(ref_names.replaced + ours.decode(), ours)
        change = Change("pull", moved, new_head=name if is_ours_later else None)
        stage_change(inner, transaction, change)
        return branch.removesuffix(own_name) + name

    return history.transact(plan)


def _last_time(tip: Node) -> int:
    return max((each.timestamp for each in tip.records), default=0)


def _first_diverging_node(history: GitHistory, branch: str, ours: Oid, theirs: Oid) -> Node | None:
    """Return the first imported node that only we have, if each side has some of its own."""
    only_ours, only_theirs = history.ancestry.exclusive_commits(ours, theirs)
    if not (only_ours and only_theirs and history.reader.is_conversation(theirs)):
        return None
    here = _imported_in(history, branch, ours, only_ours)
    there = _imported_in(history, branch, theirs, only_theirs)
    only_here = [node for id, node in here.items() if id not in there]
    only_there = there.keys() - here.keys()
    return only_here[-1] if only_here and only_there else None


def _imported_in(history: GitHistory, branch: str, tip: Oid, commits: set[Oid]) -> dict[str, Node]:
    """Map the ids of the entries that `commits` imported to their nodes, newest first."""
    nodes = history.reader.load(tip).ancestry()
    conversation, _ = history.conversation().owner_of(branch)
    sources = conversation.import_marks
    return {
        record.id: node
        for node in takewhile(lambda node: not node.key or node.key.encode() in commits, nodes)
        for record in node.records
        if framework_of(record) or imported_from(record) in sources
    }


def _has_all(other: Node, tip: Node) -> bool:
    wanted = {each.origin for each in tip.all_records()}
    return wanted <= {each.origin for each in other.all_records()}


def _own_id(node: Node) -> str:
    """Return the id of a node's entry, or of its event if it has nothing else."""
    return min(node.records, key=lambda record: record.is_event).id
