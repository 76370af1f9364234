"""Turning a session's `Change` into the commits and ref updates of a transaction. Blocking I/O."""

from collections.abc import Callable
from functools import partial

from apeira import SessionError, entry
from apeira.backend import Change, Node, Record, View, control
from apeira_gitstore.format import root
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.info_changes import stage_active_branch
from apeira_gitstore.history.reader import oid_of
from apeira_gitstore.history.renames import stage_branch_rename
from apeira_gitstore.history.transaction import Transaction


def apply_rule(history: GitHistory, rule: Callable[[View], Change]) -> Change:
    """Run a branch rule in a transaction of its own, and return its change as stored."""

    def plan(transaction: Transaction) -> Change:
        change = stage_change(history, transaction, rule(history.view(transaction.before)))
        if change.is_empty:  # It may be the retry of a write that failed at its last fsync.
            for ref, value in transaction.before.values.items():
                if value:
                    history.repository.refs.sync(ref)
        return change

    history.check_may_write()
    return history.transact(plan)


def stage_change(history: GitHistory, transaction: Transaction, change: Change) -> Change:
    """Add a change to a transaction, and return it as it will be stored.

    The refs are set in such an order that stopping partway loses nothing.
    """
    if change.is_empty:
        return change
    change = change.stored(partial(history.commit, transaction))
    view = history.view(transaction.before)
    ref_names = history.ref_names
    for tip in change.keep:
        if tip is not view.root:
            transaction.set(f"{ref_names.kept}{tip.key}", oid_of(tip))

    if change.operation == "rename":
        new_name, name = change.branches
        _check_new_branch(history, transaction, new_name)
        stage_branch_rename(history, transaction, name, new_name)
    else:
        _stage_branches(history, transaction, change)
        _stage_head(history, transaction, change)

    if change.operation != "append" or (change.head is not None and view.head() is None):
        stage_log_entries(history, transaction, change)
    if change.superseded_tip:
        transaction.set(f"{ref_names.kept}{change.superseded_tip.key}", None)
    return change


def stage_log_entries(history: GitHistory, transaction: Transaction, change: Change) -> None:
    """Record a branch operation in the namespace's log."""
    controls = [control.for_branch(name, tip) for name, tip in change.branches.items()]
    if change.head is not None:
        controls.append(control.for_head(change.head))
    if not controls:
        controls.append((control.KEEP, {}))
    records = [
        Record.of(entry(type, {**data, "operation": change.operation})) for type, data in controls
    ]
    ref = history.ref_names.operations
    parent = transaction.after.commit(ref) or root.COMMIT
    transaction.set(ref, history.writer.add(parent, records))


def appended_branch(history: GitHistory, change: Change) -> str | None:
    """Return a branch's ref, if the change only appends to that branch."""
    if change.operation != "append" or change.keep or change.head is not None:
        return None
    if len(change.branches) != 1:
        return None
    return history.ref_names.branches + next(iter(change.branches))


def _stage_branches(history: GitHistory, transaction: Transaction, change: Change) -> None:
    ref_names = history.ref_names
    moved = dict(change.branches)
    if isinstance(change.head, str) and change.head not in moved:
        # A remote's branch becomes a local one.
        moved[change.head] = history.view(transaction.after).branch(change.head)
    for name, new in moved.items():
        ref = ref_names.branches + name
        old = transaction.after.commit(ref)
        if new is None:
            transaction.update({ref_names.deleted(name): old, ref_names.incoming(name): None})
        elif old is None or (change.operation in ("fork", "clone") and name in change.branches):
            _check_new_branch(history, transaction, name)
            if change.operation != "pull":
                _adopt_fetched_info(history, transaction, name)
        transaction.set(ref, oid_of(new) if new else None)
        if old and new and ref == appended_branch(history, change):
            transaction.afterwards(partial(history.reader.note_appended, old, oid_of(new)))


def _stage_head(history: GitHistory, transaction: Transaction, change: Change) -> None:
    ref_names = history.ref_names
    head = change.head
    if isinstance(head, Node):
        transaction.set(ref_names.head, oid_of(head))
    elif head is not None and not ref_names.namespace:
        transaction.set(ref_names.head, ref_names.branches + head)
    elif head is not None and "/" not in head:
        stage_active_branch(history, transaction, head)


def _adopt_fetched_info(history: GitHistory, transaction: Transaction, branch: str) -> None:
    """Copy a fetched conversation's info to its local ref, as it gets its first local branch."""
    conversation, _ = history.conversation(transaction.before).owner_of(branch)
    ref = conversation.ref_names.info
    if not transaction.after.value(ref) and conversation.info_tip.parent:
        transaction.set(ref, oid_of(conversation.info_tip))


def _check_new_branch(history: GitHistory, transaction: Transaction, name: str) -> None:
    if history.is_alone and "/" in name:
        raise SessionError(
            "invalid_ref", f"In a conversation, {name!r} cannot name a branch. Use '-' for '/'."
        )
    ref = history.ref_names.branches + name
    if transaction.before.value(ref):
        raise SessionError("exists", f"{ref} exists, and is no conversation. Choose another name.")
    history.check_branch_is_free(name)
