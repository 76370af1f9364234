"""Committing the writes that wait at the same time in one transaction, and so in one push."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

from apeira.backend import Change, Node, is_approval
from apeira_gitstore.history.changes import stage_change, stage_log_entries
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.transaction import Transaction
from apeira_gitstore.history.view import GitView
from apeira_gitstore.replicas.origin import Refused

_LARGEST_GROUP = 100


class Write(NamedTuple):
    history: GitHistory
    rule: Callable[[GitView], Change]
    result: Future[Change]


def write_waiting(queue: deque[Write]) -> None:
    """Take the first write of each conversation from the queue, and commit those together."""
    group: list[Write] = []
    later: list[Write] = []
    for _ in range(len(queue)):
        write = queue.popleft()
        if len(group) == _LARGEST_GROUP or any(_overlap(write, each) for each in (*group, *later)):
            later.append(write)
        elif write.result.set_running_or_notify_cancel():
            group.append(write)
    queue.extendleft(reversed(later))
    if group:
        _commit(group)


def _commit(group: list[Write]) -> None:
    def plan(transaction: Transaction) -> list[Change | Exception]:
        return [_stage(transaction, each) for each in group]

    history = group[0].history
    try:
        history.reader.refresh()
        outcomes = history.transact(plan)
    except Exception as error:
        if isinstance(error, Refused) and len(group) > 1:  # The host may object to only one.
            for each in group:
                _commit([each])
            return
        outcomes = [error] * len(group)
    for write, outcome in zip(group, outcomes, strict=True):
        if isinstance(outcome, Exception):
            write.result.set_exception(outcome)
        else:
            write.result.set_result(outcome)


def _stage(transaction: Transaction, write: Write) -> Change | Exception:
    history = write.history
    staged_before = dict(transaction.targets)
    try:
        change = write.rule(history.view(transaction.before))
        stored = stage_change(history, transaction, change)
        if _approves_a_call(change):
            # Approvals on two branches must meet at one ref, so that only one of them is taken.
            stage_log_entries(history, transaction, Change("append"))
        return stored
    except Exception as error:
        transaction.targets.clear()
        transaction.targets.update(staged_before)
        return error


def _approves_a_call(change: Change) -> bool:
    node: Node | None = change.tip if change.operation == "append" else None
    while node and node.key is None:
        if any(map(is_approval, node.records)):
            return True
        node = node.parent
    return False


def _overlap(first: Write, second: Write) -> bool:
    ours, theirs = first.history.ref_names.folder, second.history.ref_names.folder
    return ours.startswith(theirs) or theirs.startswith(ours)
