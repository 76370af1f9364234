"""Applying a fetched tip to one local branch. Blocking I/O."""

from typing import NamedTuple

from apeira import SessionError
from apeira.backend import Change, Node, check_name
from apeira_gitstore.history.git_history import GitHistory, Targets, oid_of
from apeira_gitstore.history.view import GitView
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.sync.branch_status import entries_gained
from apeira_gitstore.sync.replay import rebase_onto
from apeira_gitstore.sync.report import Tally

_TURN_ENDS = ("turn.done", "turn.failed", "turn.aborted")


class Applied(NamedTuple):
    """A branch's tips around a pull. With `deferred`, it moves to `after` when its turn ends."""

    before: Oid | None
    after: Oid
    deferred: bool = False


def apply_tip(
    history: GitHistory, branch: str, theirs: Oid | None, *, keep_order: bool = False
) -> Applied:
    """Rebase a branch onto `theirs`. With `None`, only find the tip that is safe to push.

    With `keep_order`, its own history comes first, then what `theirs` adds.
    """
    # Claimed inside the writers' lock, so that one pull never mistakes another for a turn.
    with history.writing(), history.claimed(branch) as is_free:
        applied = history.publish(
            lambda view: _plan(history, view, branch, theirs, is_free, keep_order)
        )
    # The turn may have ended just before the deferred tip was written, and so have missed it.
    if applied.deferred and apply_deferred(history, branch):
        return applied._replace(deferred=False)
    return applied


def receive(
    history: GitHistory, branch: str, theirs: Oid | None, tally: Tally, *, keep_order: bool
) -> Oid:
    """Apply a fetched tip, count the entries received, and return the tip that is safe to push."""
    before, after, tally.deferred = apply_tip(history, branch, theirs, keep_order=keep_order)
    if after != before:
        tally.pulled = True
        tally.received += entries_gained(history, before, after)
    return after


def apply_deferred(history: GitHistory, branch: str) -> bool:
    """Apply a deferred pull. Return false if there is none, or the branch is busy again."""
    incoming = history.ref_names.incoming(branch)

    def plan(view: GitView) -> tuple[Targets, bool]:
        theirs = view.commit(incoming)
        targets = _plan(history, view, branch, theirs, is_free=True)[0] if theirs else {}
        return targets, theirs is not None

    if history.view().value(incoming) is None:
        return False
    with history.writing(), history.claimed(branch) as is_free:
        return is_free and history.publish(plan)


def _plan(
    history: GitHistory,
    view: GitView,
    branch: str,
    theirs: Oid | None,
    is_free: bool,
    keep_order: bool = False,
) -> tuple[Targets, Applied]:
    ref_names, reader = history.ref_names, history.reader
    ours = view.commit(ref_names.branches + branch)
    if ours:
        reader.load(ours)  # Raises if it is unreadable, so that it is not pushed.
    if theirs and not reader.is_conversation(theirs):
        raise SessionError(
            "conflict",
            "The remote's branch of this name is not a conversation. Use an empty repository, "
            "without a README, or a namespace.",
        )
    if ours and not is_free:
        # Half a turn is not pushed: another machine's turn could land inside it.
        ours = oid_of(_before_live_turn(reader.load(ours)))
    tip = ours or theirs
    if ours and theirs:
        tip = rebase_onto(history, *((theirs, ours) if keep_order else (ours, theirs)))
    if tip is None:
        raise SessionError("not_found", f"The branch {branch!r} has just been deleted.")

    targets: Targets = {}
    if not is_free:
        if tip != ours:
            targets[ref_names.incoming(branch)] = tip
        return targets, Applied(ours, tip, deferred=tip != ours)
    if ours and reader.ancestry.contains(tip, ours):
        if tip != ours:
            targets[ref_names.branches + branch] = tip
    else:
        check_name(branch)
        if ours:
            targets[ref_names.replaced + ours.decode()] = ours
        targets |= history.ref_targets(view, Change("pull", {branch: reader.load(tip)}))
    if not ours:
        targets[ref_names.deleted(branch)] = None
    if theirs and view.value(ref_names.incoming(branch)):
        targets[ref_names.incoming(branch)] = None
    return targets, Applied(ours, tip)


def _before_live_turn(tip: Node) -> Node:
    """Return the last commit before the running turn, or `tip` if no turn is open."""
    for node in tip.ancestry():
        events = [record.value for record in node.records if record.is_event]
        types = [event.get("type") for event in events if isinstance(event, dict)]
        if any(each in _TURN_ENDS for each in types):
            break
        if "turn.start" in types and node.parent:
            return next(each for each in node.parent.ancestry() if each.key)
    return tip
