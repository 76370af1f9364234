"""Committing the appends that wait at the same time together, with one pack for all of them."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

from apeira.backend import Change, View
from apeira_gitstore.history.changes import appended_branch, apply_rule, stage_change
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.transaction import Transaction
from apeira_gitstore.repo.refs import RefMoved
from apeira_gitstore.repo.repository import Repository

_LARGEST_GROUP = 64  # Each member holds a descriptor, and waits for all the others.


class _Write(NamedTuple):
    history: GitHistory
    rule: Callable[[View], Change]
    result: Future[Change]


_waiting: WeakKeyDictionary[Repository, deque[_Write]] = WeakKeyDictionary()


def submit(history: GitHistory, rule: Callable[[View], Change]) -> Future[Change]:
    """Queue a write for the repository's thread. It succeeds or fails apart from the others."""
    queue = _waiting.setdefault(history.repository, deque())
    write = _Write(history, rule, Future())
    queue.append(write)
    history.repository.thread.submit(_write_waiting, queue)
    return write.result


def _write_waiting(queue: deque[_Write]) -> None:
    taken = [queue.popleft() for _ in range(min(len(queue), _LARGEST_GROUP))]
    writes = [each for each in taken if each.result.set_running_or_notify_cancel()]
    if len(writes) > 1:
        with suppress(Exception):  # No ref has moved, and each write will now be tried alone.
            _append_together(writes)
    for history, rule, result in writes:
        if not result.done():
            try:
                history.reader.refresh()
                result.set_result(apply_rule(history, rule))
            except BaseException as error:
                result.set_exception(error)


def _append_together(writes: list[_Write]) -> None:
    """Commit the writes that only extend a branch, moving each branch once. Leave the others."""
    writes[0].history.reader.refresh()
    staged: list[tuple[str, _Write, Change]] = []
    with Transaction(writes[0].history.repository, is_atomic=False) as transaction:
        transaction.lock()
        held_up: set[str] = set()  # No write may overtake an earlier one of its conversation.
        for write in writes:
            folder = write.history.ref_names.folder
            if folder in held_up:
                continue
            if append := _stage_append(transaction, write):
                ref, change = append
                staged.append((ref, write, change))
            else:
                held_up.add(folder)
        transaction.commit()
    for ref, write, change in staged:
        error = transaction.failures.get(ref)
        if error is None:
            write.result.set_result(change)
        elif not isinstance(error, RefMoved):
            write.result.set_exception(error)


def _stage_append(transaction: Transaction, write: _Write) -> tuple[str, Change] | None:
    """Stage a write, and return its ref and change, if it extends a branch not checked out."""
    history = write.history
    try:
        history.check_may_write()
        change = write.rule(history.view(transaction.after))
    except Exception:
        return None  # It will raise this again when it is tried alone.
    ref = appended_branch(history, change)
    if ref is None or ref in history.repository.checked_out():
        return None
    if not isinstance(transaction.after.value(ref), bytes):
        return None
    return ref, stage_change(history, transaction, change)
