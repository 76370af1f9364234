"""Applying a fetched tip to one local branch, which a turn may be running on. Blocking I/O."""

from itertools import takewhile
from typing import NamedTuple

from apeira import SessionError
from apeira.backend import Change, Node, check_name, is_approval
from apeira_gitstore.history.changes import stage_change
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.reader import oid_of
from apeira_gitstore.history.replay import rebase_onto
from apeira_gitstore.history.transaction import Transaction
from apeira_gitstore.repo.objects import Oid

_TURN_ENDS = ("turn.done", "turn.failed", "turn.aborted")


class Received(NamedTuple):
    """A branch's tips around a pull. If it `is_deferred`, it moves when its turn ends."""

    before: Oid | None
    after: Oid
    is_deferred: bool = False


def receive(history: GitHistory, branch: str, theirs: Oid, *, keep_order: bool) -> Received:
    """Rebase a branch onto `theirs`. With `keep_order`, its own history comes first instead."""
    received = history.transact(
        lambda transaction: stage_pull(history, transaction, branch, theirs, keep_order)
    )
    # The turn may have ended just before the deferred tip was written, and so have missed it.
    if received.is_deferred and apply_deferred(history, branch):
        return received._replace(is_deferred=False)
    return received


def apply_deferred(history: GitHistory, branch: str) -> bool:
    """Apply a deferred pull. Return false if there is none, or the branch is busy again."""
    incoming = history.ref_names.incoming(branch)

    def plan(transaction: Transaction) -> bool:
        theirs = transaction.before.commit(incoming)
        if theirs is None or not transaction.claim(history.ref_names.folder + branch):
            return False
        stage_pull(history, transaction, branch, theirs, keep_order=False)
        return True

    if history.snapshot().value(incoming) is None:
        return False
    return history.transact(plan)


def tip_to_push(history: GitHistory, branch: str) -> Oid | None:
    """Return a branch's tip without any running turn, so that a turn is pushed whole.

    Otherwise another machine's entries could land in the middle of it. An approval in that turn is
    pushed at once, since its tool waits for the remote to have it.
    """
    ref = history.ref_names.branches + branch

    def plan(transaction: Transaction) -> Oid | None:
        tip = transaction.before.commit(ref)
        is_free = transaction.claim(history.ref_names.folder + branch)
        if is_free or tip is None:
            return tip
        return _up_to_an_approval(history.reader.load(tip))

    tip = history.snapshot().commit(ref)
    # Loading it raises if it is unreadable, so that it is not pushed.
    if tip is None or _before_open_turn(history.reader.load(tip)) == tip:
        return tip
    return history.transact(plan)


def stage_pull(
    history: GitHistory, transaction: Transaction, branch: str, theirs: Oid, keep_order: bool
) -> Received:
    """Stage the pull of a branch. If a turn is running, park the result in its incoming ref."""
    ref_names = history.ref_names
    reader = history.reader
    # Claimed inside the writers' lock, so that one pull never mistakes another for a turn.
    is_free = transaction.claim(ref_names.folder + branch)
    ours = transaction.before.commit(ref_names.branches + branch)
    if not reader.is_conversation(theirs):
        raise SessionError(
            "conflict",
            "The remote's branch of this name is not a conversation. Use an empty repository, "
            "without a README, or a namespace.",
        )
    tip = theirs
    if ours:
        node = reader.load(ours)
        if not is_free:
            ours = _before_open_turn(node)
        if keep_order:
            tip = rebase_onto(history, theirs, ours)
        else:
            tip = rebase_onto(history, ours, theirs)

    if not is_free:
        if tip != ours:
            transaction.set(ref_names.incoming(branch), tip)
        return Received(ours, tip, is_deferred=tip != ours)
    if ours and reader.contains(tip, ours):
        transaction.set(ref_names.branches + branch, tip)
    else:
        check_name(branch)
        if ours:
            transaction.set(ref_names.replaced + ours.decode(), ours)
        stage_change(history, transaction, Change("pull", {branch: reader.load(tip)}))
    if not ours:
        transaction.set(ref_names.deleted(branch), None)
    transaction.set(ref_names.incoming(branch), None)
    return Received(ours, tip)


def _up_to_an_approval(tip: Node) -> Oid:
    """Return the last commit with an approval in the open turn, else the last before that turn."""
    before = _before_open_turn(tip)
    in_the_turn = takewhile(lambda node: node.key != before.decode(), tip.ancestry())
    approving = (each for each in in_the_turn if each.key and any(map(is_approval, each.records)))
    return next(map(oid_of, approving), before)


def _before_open_turn(tip: Node) -> Oid:
    """Return the last commit before a turn that has not ended, or `tip` if there is none."""
    for node in tip.ancestry():
        events = [record.value for record in node.records if record.is_event]
        types = [event.get("type") for event in events if isinstance(event, dict)]
        if any(each in _TURN_ENDS for each in types):
            break
        if "turn.start" in types and node.parent:
            return oid_of(next(each for each in node.parent.ancestry() if each.key))
    return oid_of(tip)
