"""What a fetched tip does to one branch. Everything here blocks."""

from typing import NamedTuple

from apeira.errors import SessionError
from apeira.session.history import Change
from apeira.session.names import check_name
from apeira.session.nodes import Node
from apeira_gitstore.history.git_history import GitHistory, Targets, oid_of
from apeira_gitstore.history.view import GitView
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.sync.replay import combined

_TURN_ENDS = ("turn.done", "turn.failed", "turn.aborted")


class Landing(NamedTuple):
    """`after` is fit to push. With `deferred`, the branch itself gets there after a turn."""

    before: Oid | None
    after: Oid
    deferred: bool = False


def land(history: GitHistory, branch: str, theirs: Oid | None) -> Landing:
    """Give a branch the history of `theirs`, then its own. `None` only finds what to push."""
    # Claimed inside the writers' lock, so that one pull never takes another for a turn.
    with history.repository.writing(), history.claimed(branch) as is_free:
        landing = history.publish(lambda view: _plan(history, view, branch, theirs, is_free))
    # The turn may have ended, and found nothing to apply, just before that was written.
    if landing.deferred and catch_up(history, branch):
        return landing._replace(deferred=False)
    return landing


def catch_up(history: GitHistory, branch: str) -> bool:
    """Apply a deferred pull. False if there is none, or the branch is held again."""
    incoming = history.ref_names.incoming(branch)

    def plan(view: GitView) -> tuple[Targets, bool]:
        theirs = view.commit(incoming)
        targets = _plan(history, view, branch, theirs, is_free=True)[0] if theirs else {}
        return targets, theirs is not None

    if history.view().value(incoming) is None:
        return False
    with history.repository.writing(), history.claimed(branch) as is_free:
        return is_free and history.publish(plan)


def _plan(
    history: GitHistory, view: GitView, branch: str, theirs: Oid | None, is_free: bool
) -> tuple[Targets, Landing]:
    ref_names, reader = history.ref_names, history.reader
    ours = view.commit(ref_names.branches + branch)
    if ours:
        reader.load(ours)  # What cannot be read is not sent.
    if theirs and not reader.is_conversation(theirs):
        raise SessionError(
            "conflict",
            "The remote's branch of this name holds other work. Use an empty repository, "
            "without a README, or a namespace.",
        )
    if ours and not is_free:
        # Half a turn is not pushed: another machine's turn could land inside it.
        ours = oid_of(_before_live_turn(reader.load(ours)))
    tip = combined(history, ours, theirs) if ours and theirs else ours or theirs
    if tip is None:
        raise SessionError("not_found", f"The branch {branch!r} has just been deleted.")

    targets: Targets = {}
    if not is_free:
        if tip != ours:
            targets[ref_names.incoming(branch)] = tip
        return targets, Landing(ours, tip, deferred=tip != ours)
    if ours and reader.ancestry.contains(tip, ours):
        if tip != ours:
            targets[ref_names.branches + branch] = tip
    else:
        check_name(branch)
        if ours:
            targets[ref_names.replaced + ours.decode()] = ours
        targets |= history.ref_targets(view, Change("pull", {branch: reader.load(tip)}))
    if theirs and view.value(ref_names.incoming(branch)):
        targets[ref_names.incoming(branch)] = None
    return targets, Landing(ours, tip)


def _before_live_turn(tip: Node) -> Node:
    for node in tip.ancestry():
        events = [record.value for record in node.records if record.is_event]
        types = [event.get("type") for event in events if isinstance(event, dict)]
        if any(each in _TURN_ENDS for each in types):
            break
        if "turn.start" in types and node.parent:
            return next(each for each in node.parent.ancestry() if each.key)
    return tip
