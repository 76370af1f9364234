"""Applying fetched erasures. Old copies move to hidden refs, and nothing is destroyed."""

from collections.abc import Iterable, Mapping
from functools import partial

from apeira_gitstore.erasure.local_record import digests
from apeira_gitstore.erasure.purge_rewrite import PurgeRewrite, sync_state_keys
from apeira_gitstore.erasure.ref_contents import RefContents, kind_and_name
from apeira_gitstore.erasure.replacement import Replacement
from apeira_gitstore.erasure.selection import Coverage, refs_taken
from apeira_gitstore.format import root
from apeira_gitstore.format.erasure_record import ErasureIndex, ErasureRecord
from apeira_gitstore.format.fingerprint import Fingerprint
from apeira_gitstore.format.redaction import marks_in
from apeira_gitstore.history.commits import commits_beyond, versions_in
from apeira_gitstore.history.erasure_records import Records, in_force, write_record
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import (
    ERASURES,
    LOGS,
    branch_names,
    old_copy,
    parse_ref,
    tracking_ref,
)
from apeira_gitstore.history.transaction import Targets, Transaction
from apeira_gitstore.repo.objects import Oid

_DELETED_IF = (Coverage.WHOLE, Coverage.ADDED_TO)


def apply_erasures(
    history: GitHistory,
    remote: str,
    published: Records,
    differing: Iterable[tuple[Oid, Oid | None]],
) -> tuple[set[str], set[str]]:
    """Apply a remote's new or unfinished erasures. Return their ids, and the refs that moved.

    `differing` has our tip and the remote's, of each branch and info that is not the same on both.
    """
    known = history.erasures.own()
    history = history.within(None)
    undone_here = {id for id, each in known.items() if each.restored_by}
    new_records = [
        each
        for id, each in published.items()
        if id not in undone_here and (id not in known or each.restored_by)
    ]
    records = [each for each in in_force(published) if each.id not in undone_here]
    applied_before = [each for each in records if each.id in known]
    unfinished = _still_to_apply(history, applied_before, differing)
    due = [each for each in records if each.id in unfinished or each.id not in known]
    if not (due or new_records):
        return set(), set()

    def plan(transaction: Transaction) -> set[str]:
        hiding = _Hiding(history, transaction, remote)
        for record in due:
            if record.kind == "purge":
                hiding.purge(record, is_new=record.id not in known)
        if any(each.kind == "redaction" for each in due):
            # All at once: the remote's entries have been through them all.
            hiding.redact([each for each in records if each.kind == "redaction"])
        _stage_records(history, transaction, remote, new_records)
        return hiding.moved

    changed = history.transact(plan)
    ids = {each.id for each in new_records}
    if changed:
        ids.update(each.id for each in due)
    return ids, changed


def stage_hidden(
    history: GitHistory, transaction: Transaction, record: ErasureRecord, tips: Mapping[str, Oid]
) -> None:
    """Store these tips under hidden refs, as an erasure's old copies."""
    tips = {ref: tip for ref, tip in tips.items() if tip != root.COMMIT}
    if not tips:
        return
    notes = history.erasures.notes
    transaction.update({old_copy(record.id, ref, tip): tip for ref, tip in tips.items()})
    approved = notes.of(record.id, transaction.after).approved
    approved |= digests(record, branch_names(tips))
    notes.stage(transaction, {record.id: {"approved": approved, "is_clean": False}})


def _stage_records(
    history: GitHistory, transaction: Transaction, remote: str, records: list[ErasureRecord]
) -> None:
    """Take in fetched records as their authors committed them, signed or not."""
    fetched = history.erasures.on(remote)
    for record in records:
        ref = ERASURES + record.id
        if fetched.get(record.id) == record:
            transaction.set(ref, transaction.before.commit(tracking_ref(ref, remote)))
        else:  # Release 0.2 wrote it on the branches.
            transaction.update(write_record(history.writer, record))
    notes = {each.id: {"fingerprint": None} if each.restored_by else {} for each in records}
    history.erasures.notes.stage(transaction, notes, always=True)


def _still_to_apply(
    history: GitHistory, records: list[ErasureRecord], differing: Iterable[tuple[Oid, Oid | None]]
) -> set[str]:
    """Find the erasures that explain part of a difference between a branch and the remote's."""
    if not records:
        return set()
    found: set[str] = set()
    index = ErasureIndex(records)
    for ours, theirs in differing:
        only_ours = commits_beyond(history, ours, theirs)
        for _, _, content, id in versions_in(history, only_ours):
            found.update(each.id for each in index.of_old_copy(id, content))
        if theirs and only_ours:
            for version in versions_in(history, commits_beyond(history, theirs, ours)):
                found |= marks_in(version.content)
    return found


class _Hiding:
    """Stages erasures one after another, each on our refs as those before it leave them."""

    def __init__(self, history: GitHistory, transaction: Transaction, remote: str) -> None:
        self.moved: set[str] = set()
        self._history = history
        self._transaction = transaction
        self._ours: dict[str, Oid] = {}
        self._fetched: dict[str, Oid] = {}
        for ref, tip in history.tips(transaction.before).items():
            parts = parse_ref(ref)
            if parts.remote == remote and parts.kind in ("branch", "info"):
                self._fetched[ref] = tip
            elif not parts.is_fetched and parts.kind != "erased":
                self._ours[ref] = tip
        self._on_remote = {kind_and_name(ref): ref for ref in self._fetched}
        self._tips = self._ours | self._fetched
        self._contents = RefContents(history, transaction.before, self._tips)

    def redact(self, records: list[ErasureRecord]) -> None:
        """Take the remote's redacted entries, and hide the old tips."""
        history = self._history
        transaction = self._transaction
        rewrite = Replacement(history, records, self._fetched.values(), self._ours.values())
        moving = {}
        for ref, tip in self._ours.items():
            theirs = self._theirs(ref)
            # Leave a branch alone while the remote's own version of it still has old copies.
            if theirs and rewrite.changes(self._fetched[theirs]):
                continue
            if rewrite.changes(tip):
                moving[ref] = tip
        erasures = {ref: rewrite.erasures_in(tip) for ref, tip in moving.items()}
        for record in records:
            own = {ref: tip for ref, tip in moving.items() if record.id in erasures[ref]}
            stage_hidden(history, transaction, record, own)
            notes = history.erasures.notes
            texts = rewrite.texts[record.id]
            if texts and not notes.of(record.id, transaction.after).fingerprint:
                notes.stage(transaction, {record.id: {"fingerprint": Fingerprint.of(texts)}})
        self._move(rewrite.ref_updates(moving))

    def purge(self, record: ErasureRecord, is_new: bool) -> None:
        """Hide a purged conversation, and drop its name from the logs."""
        history = self._history
        transaction = self._transaction
        contents = self._contents
        among = contents.suspects(record, self._ours)

        def was_named(ref: str) -> bool:
            return is_new and self._is_gone_there(ref)

        def find_going() -> set[str]:
            coverage_of = refs_taken(record, contents, among, _DELETED_IF, was_named)
            return {ref for ref, coverage in coverage_of.items() if coverage in _DELETED_IF}

        going = find_going()
        if waiting := {ref for ref in going if self._has_to_wait(record, ref)}:
            among -= waiting
            going = find_going()
        logs = {ref: self._ours[ref] for ref in among - going if parse_ref(ref).kind in LOGS}
        alive = branch_names(self._tips.keys() - going) if logs else ()
        staying = logs | {history.ref_names.heads + name: root.COMMIT for name in alive}
        moved = PurgeRewrite(history, record, (), staying).ref_updates(logs)
        old = {ref: self._ours[ref] for ref in going | (moved.keys() & self._ours)}
        stage_hidden(history, transaction, record, old)
        keys = sync_state_keys(branch_names(going), going)
        transaction.afterwards(partial(history.sync_state.forget, keys))
        history.detach_head_if_on(transaction, going, root.COMMIT)
        self._move(moved | dict.fromkeys(going))

    def _has_to_wait(self, record: ErasureRecord, ref: str) -> bool:
        """Whether a turn is running on a branch, or the purge has yet to reach the remote's."""
        parts = parse_ref(ref)
        if not parts.is_branch:
            return False
        theirs = self._theirs(ref)
        if theirs and any(map(record.names_entry, self._contents.entries(theirs))):
            return True
        return self._history.has_running_turn(parts.name)

    def _is_gone_there(self, ref: str) -> bool:
        """Whether the remote lacks a ref, or has only emptied it, as its default branch."""
        theirs = self._theirs(ref)
        if theirs is None:
            return True
        has_info = ("info", parse_ref(ref).namespace) in self._on_remote
        return self._fetched[theirs] == root.COMMIT and not has_info

    def _theirs(self, ref: str) -> str | None:
        return self._on_remote.get(kind_and_name(ref))

    def _move(self, targets: Targets) -> None:
        for ref, tip in targets.items():
            self._transaction.set(ref, tip)
            for tips in (self._ours, self._tips):
                tips.pop(ref, None)
                if isinstance(tip, bytes):
                    tips[ref] = tip
        self.moved.update(targets)
