"""Changing a conversation's info: its title, metadata and active branch. Blocking I/O."""

import uuid
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from apeira import entry
from apeira.backend import Node, Record
from apeira_gitstore.format import info, root
from apeira_gitstore.format.info import branch_key
from apeira_gitstore.history.gate import redacted
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.reader import oid_of
from apeira_gitstore.history.ref_names import DEFAULT_BRANCH
from apeira_gitstore.history.transaction import Transaction


def update_info(history: GitHistory, changes: Mapping[str, Any]) -> None:
    """Commit the changes that differ from what is stored. A new conversation gets a branch too."""

    def plan(transaction: Transaction) -> None:
        conversation = history.conversation(transaction.before)
        stage_info(history, transaction, changes)
        if not (conversation.exists or conversation.head()):
            history.check_branch_is_free(DEFAULT_BRANCH)
            start = conversation.tip(DEFAULT_BRANCH) or root.COMMIT
            transaction.set(history.ref_names.branches + DEFAULT_BRANCH, start)

    history.check_may_write()
    history.transact(plan)


def stage_info(
    history: GitHistory,
    transaction: Transaction,
    changes: Mapping[str, Any],
    imported_at: int | None = None,
) -> None:
    """Add a commit of the changes that differ from the conversation's info.

    An import's changes get the source's time, and an id that is the same on every machine.
    """
    record = Record.of(entry(info.TYPE, dict(changes)))
    if imported_at is not None:
        record = redacted(record, history.erasures.gate(transaction.before).texts)
    tip = _info_tip(history, transaction)
    differing = info.info_from(tip.all_records()).differing(record.value)
    if not differing:
        return
    change = entry(info.TYPE, differing)
    if imported_at is not None:
        identity = ascii([history.ref_names.namespace, tip.target_id, imported_at, differing])
        id = str(uuid.uuid5(uuid.NAMESPACE_OID, identity))
        change = replace(change, id=id, timestamp=imported_at)
    elif differing.keys().isdisjoint(("title", "meta")):  # It must not count as activity.
        change = replace(change, timestamp=0)
    record = history.view(transaction.before).prepare_for_storage(Record.of(change))
    committed = history.commit(transaction, tip, Node(tip, (record,)))
    transaction.set(history.ref_names.info, oid_of(committed))


def stage_active_branch(history: GitHistory, transaction: Transaction, branch: str) -> None:
    """Record the conversation's active branch. One that has never left `main` needs no record."""
    stored = info.info_from(_info_tip(history, transaction).all_records())
    if branch_key(branch) != (stored.active_key or branch_key(DEFAULT_BRANCH)):
        stage_info(history, transaction, {"active": branch_key(branch)})


def _info_tip(history: GitHistory, transaction: Transaction) -> Node:
    is_staged = history.ref_names.info in transaction.targets
    return history.conversation(transaction.after if is_staged else transaction.before).info_tip
