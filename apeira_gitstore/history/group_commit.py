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
    """Finish the writes that only extend a branch, with one move of each. Leave the others."""
    repository = writes[0].history.repository
    writes[0].history.reader.refresh()
    with repository.writing():
        checked_out = repository.checked_out()
        updates: dict[str, RefUpdate] = {}
        done: list[tuple[str, _Write, Change]] = []
        held_up: set[str] = set()  # No write passes an earlier one of its conversation.
        for write in (each for each in writes if each.history.ref_names.folder not in held_up):
            view, change = write.history.view(), Change("append")
            view.values |= {ref: each.new for ref, each in updates.items()}
            with suppress(Exception):  # Alone, it will raise this again.
                change = write.rule(view)
            ref = write.history.appended_branch(change)
            if ref and ref not in checked_out and isinstance(tip := view.value(ref), bytes):
                change = change.stored(write.history.commit)
                assert change.tip
                old = updates[ref].old if ref in updates else tip
                updates[ref] = RefUpdate(ref, old, oid_of(change.tip))
                done.append((ref, write, change))
            else:
                held_up.add(write.history.ref_names.folder)
        errors = repository.publish_each(list(updates.values())) if updates else {}
        for ref, write, change in done:
            if ref not in errors:
                write.history.note_appended(updates[ref])
                write.result.set_result(change)
            elif not isinstance(errors[ref], RefMoved):
                write.result.set_exception(errors[ref])
