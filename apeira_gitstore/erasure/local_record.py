"""Storing an erasure's record, with this clone's note on it."""

import os
import time
from collections.abc import Iterable
from itertools import count
from typing import Any

from apeira_gitstore.erasure.erase import ErasureOptions
from apeira_gitstore.erasure.replacement import EntryVersions
from apeira_gitstore.erasure.rewrite import Rewrite
from apeira_gitstore.format.erasure_record import ErasureRecord, Kind, name_digest
from apeira_gitstore.format.fingerprint import Fingerprint
from apeira_gitstore.history.erasure_records import write_record
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import enclosing_namespaces, parse_ref
from apeira_gitstore.history.transaction import Transaction
from apeira_gitstore.repo.objects import Oid


def new_record(history: GitHistory, kind: Kind, options: ErasureOptions) -> ErasureRecord:
    """Create an empty record. Its id is random, so that it reveals nothing about the text."""
    taken = history.erasures.known()
    ids = (os.urandom(3).hex() for _ in count())
    id = options.previewed.id if options.previewed else next(ids)
    while id in taken:
        id = next(ids)
    author = history.writer.committer.decode()
    return ErasureRecord(id, kind, author, time.time_ns() // 1_000_000, frozenset())


def stage_record(
    history: GitHistory, transaction: Transaction, record: ErasureRecord, **note: Any
) -> None:
    """Write a new or changed record, and these fields of its note."""
    transaction.update(write_record(history.writer, record))
    history.erasures.notes.stage(transaction, {record.id: note}, always=True)


def stage_own_erasure(
    history: GitHistory,
    transaction: Transaction,
    record: ErasureRecord,
    branches: Iterable[str],
    never_sent_to: frozenset[str],
    fingerprint: Fingerprint | None = None,
) -> None:
    """Store an erasure that is made here, with the full names of the branches in its preview."""
    scopes = digests(record, enclosing_namespaces(history.ref_names.folder))
    note = {"fingerprint": fingerprint, "scopes": scopes, "approved": digests(record, branches)}
    stage_record(history, transaction, record, made_here=True, never_sent_to=never_sent_to, **note)


def remotes_without(rewrite: Rewrite, going: Iterable[str] = ()) -> frozenset[str]:
    """List the remotes that, as of the last sync, have nothing that an erasure removes.

    `going` are the refs that it deletes.
    """
    history = rewrite.history.within(None)
    fetched = {ref: tip for ref, tip in history.ref_values().items() if parse_ref(ref).remote}
    changed = (ref for ref, tip in fetched.items() if rewrite.commits.get(tip, tip) != tip)
    having = {parse_ref(ref).remote for ref in (*changed, *going)}
    return frozenset(each for each in history.conversation_remotes() if each not in having)


def stage_approval(
    history: GitHistory, transaction: Transaction, record: ErasureRecord, branches: Iterable[str]
) -> None:
    """Let `push --redacted` replace these branches too. Each remote must then be seen again."""
    if new := digests(record, branches):
        notes = history.erasures.notes
        approved = notes.of(record.id, transaction.after).approved | new
        unseen = dict.fromkeys(("seen_on", "never_sent_to"), frozenset[str]())
        notes.stage(transaction, {record.id: {"approved": approved} | unseen})


def unapproved_branches(history: GitHistory, record: ErasureRecord) -> list[str]:
    """List the fetched branches that took in an erasure's entries after its preview."""
    note = history.erasures.notes.of(record.id)
    copies = EntryVersions(history, [record])
    names = []
    for ref, tip in history.within(None).ref_values().items():
        parts = parse_ref(ref)
        if not (parts.is_branch and parts.remote) or parts.remote in note.seen_on:
            continue
        is_approved = name_digest(record.id, parts.name) in note.approved
        if not is_approved and history.is_ours(tip) and copies.of(tip):
            names.append(parts.name)
    return names


def at_tip(ref: str, tip: Oid) -> str:
    """Name a branch together with its previewed tip.

    A push deletes a branch that has no purged entry only if it is still at that tip.
    """
    return f"{parse_ref(ref).name} {tip.decode()}"


def digests(record: ErasureRecord, names: Iterable[str]) -> frozenset[str]:
    return frozenset(name_digest(record.id, name) for name in names)
