"""Committing the appends that wait at the same time together, with one pack for all of them."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

from apeira.backend import Change, View
from apeira_gitstore.history.git_history import GitHistory, oid_of
from apeira_gitstore.repo.refs import RefMoved, RefUpdate
from apeira_gitstore.repo.repository import Repository

_LARGEST_GROUP = 64  # Each member holds a descriptor, and waits for all the others.


class _Write(NamedTuple):
    history: GitHistory
    rule: Callable[[View], Change]
    result: Future[Change]


_waiting: WeakKeyDictionary[Repository, deque[_Write]] = WeakKeyDictionary()


def submit(history: GitHistory, rule: Callable[[View], Change]) -> Future[Change]:
    """Queue a write for the repository's thread. Its result, or its failure, is its own."""
    queue = _waiting.setdefault(history.repository, deque())
    queue.append(write := _Write(history, rule, Future()))
    history.repository.thread.submit(_write_waiting, queue)
    return write.result


def _write_waiting(queue: deque[_Write]) -> None:
    taken = [queue.popleft() for _ in range(min(len(queue), _LARGEST_GROUP))]
    writes = [each for each in taken if each.result.set_running_or_notify_cancel()]
    if writes[1:]:
        with suppress(Exception):  # No ref has moved, and each write will now be tried alone.
            _append_together(writes)
    for history, rule, result in writes:
        if not result.done():
            try:
                history.reader.refresh()
                result.set_result(history.update(rule))
            except BaseException as error:
                result.set_exception(error)


def _append_together(writes: list[_Write]) -> None:
    """Finish the writes that only extend a branch, one for each branch. Leave the others."""
    repository = writes[0].history.repository
    writes[0].history.reader.refresh()
    with repository.writing():
        taken = repository.checked_out()
        group: dict[RefUpdate, tuple[_Write, Change]] = {}
        for write in writes:
            view, change = write.history.view(), Change("append")
            with suppress(Exception):  # Alone, it will raise this again.
                change = write.rule(view)
            ref = write.history.appended_branch(change)
            if ref and ref not in taken and isinstance(old := view.value(ref), bytes):
                taken.add(ref)
                change = change.stored(write.history.commit)
                assert change.tip
                group[RefUpdate(ref, old, oid_of(change.tip))] = write, change
        errors = repository.publish_each(list(group)) if group else {}
        for update, (write, change) in group.items():
            if update.name not in errors:
                write.history.note_appended(update)
                write.result.set_result(change)
            elif not isinstance(errors[update.name], RefMoved):
                write.result.set_exception(errors[update.name])
