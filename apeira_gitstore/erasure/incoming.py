"""Applying fetched erasures. Old copies move to hidden refs, and nothing is destroyed."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

from apeira_gitstore.erasure.cleanup import reflog_commits
from apeira_gitstore.erasure.purge_rewrite import PurgeRewrite, agreement_keys, refs_named_after
from apeira_gitstore.erasure.replacement import EntryVersions, Replacement
from apeira_gitstore.format import root
from apeira_gitstore.format.erasure_record import ErasureRecord, name_digest
from apeira_gitstore.format.fingerprint import Fingerprint
from apeira_gitstore.format.redaction import marks_in
from apeira_gitstore.history.commits import commits_beyond, entry_ids, oldest_first, versions_in
from apeira_gitstore.history.erasure_records import Records, in_force, write_record
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import (
    INFO,
    LOGS,
    branch_names,
    old_copy,
    parse_ref,
    tracking_ref,
)
from apeira_gitstore.history.transaction import Targets, Transaction
from apeira_gitstore.repo.objects import Oid


class Sides(NamedTuple):
    """Our tips by ref, the remote's by full branch name, and synced branches that it has lost.

    `their_info` has the remote's titles and metadata, by namespace.
    """

    ours: dict[str, Oid]
    theirs: dict[str, Oid]
    dropped: set[str]
    their_info: dict[str, Oid]


def apply_erasures(history: GitHistory, remote: str, published: Records) -> set[str]:
    """Apply a remote's new or unfinished erasures. Return the branches that this changes."""
    known, changed = history.erasures.own(), set[str]()
    for record in published.values():
        if record.restored_by and not (record.id in known and known[record.id].restored_by):
            history.transact(partial(_stage_restored, history, record=record))
    records = [e for e in in_force(published) if not (e.id in known and known[e.id].restored_by)]
    new = [each for each in records if each.id not in known]
    due = records and [
        *new,
        *_still_to_apply(history, remote, [e for e in records if e not in new]),
    ]
    batches = [[each] for each in due if each.kind == "purge"]
    # If any redaction is due, apply all at once: the remote's entries have been through them all.
    batches += [[e for e in records if e.kind == "redaction"]] * (len(due) > len(batches))
    everything = history.within(None)
    for batch in batches:
        changed |= history.transact(
            partial(_stage, everything, remote=remote, batch=batch, new=new)
        )
        if arrived := [each for each in batch if each in new]:
            history.transact(partial(_stage_arrived, everything, records=arrived))
    return changed


def _stage_restored(history: GitHistory, transaction: Transaction, record: ErasureRecord) -> None:
    history.erasure_log.forget_text(record.id)
    _stage_published(history, transaction, record)


def _stage_arrived(
    history: GitHistory, transaction: Transaction, records: list[ErasureRecord]
) -> None:
    _note_copies_in_reflogs(history, records)
    for record in records:
        _stage_published(history, transaction, record)


def _note_copies_in_reflogs(history: GitHistory, records: list[ErasureRecord]) -> None:
    """Note old copies that only a reflog reaches, as after a plain `git pull --rebase`."""
    current = set(oldest_first(history, history.tips().values()))
    for each in versions_in(history, oldest_first(history, reflog_commits(history), current)):
        for record in records:
            if record.is_old_copy(each.entry_id, each.content):
                with history.erasure_log.changing(record.id) as note:
                    note.has_old_copies = True


def _stage_published(history: GitHistory, transaction: Transaction, record: ErasureRecord) -> None:
    with history.erasure_log.changing(record.id) as note:
        note.is_published = True
    transaction.update(write_record(history.writer, record))


def _still_to_apply(
    history: GitHistory, remote: str, records: list[ErasureRecord]
) -> list[ErasureRecord]:
    """Select the erasures that explain part of a difference between a branch and the remote's."""
    found = set[str]()
    for ours, theirs in _pairs(history, remote) if records else ():
        if theirs == ours or not history.is_ours(ours):
            continue
        only_ours = commits_beyond(history, ours, theirs)
        for _, _, content, id in versions_in(history, only_ours):
            found.update(each.id for each in records if each.is_old_copy(id, content))
        only_theirs = commits_beyond(history, theirs, ours) if theirs and only_ours else ()
        found.update(*(marks_in(each.content) for each in versions_in(history, only_theirs)))
    return [each for each in records if each.id in found]


def _pairs(history: GitHistory, remote: str) -> Iterator[tuple[Oid, Oid | None]]:
    """Yield the tip of each local branch and info ref, with the remote's."""
    for folder in (history.ref_names.branches, INFO + history.ref_names.folder):
        theirs = history.tips_under(tracking_ref(folder, remote))
        yield from ((tip, theirs.get(name)) for name, tip in history.tips_under(folder).items())


def _stage(
    history: GitHistory,
    transaction: Transaction,
    remote: str,
    batch: list[ErasureRecord],
    new: list[ErasureRecord],
) -> set[str]:
    refs = history.tips(transaction.before)
    ours = {
        r: t
        for r, t in refs.items()
        if not parse_ref(r).is_fetched and parse_ref(r).kind != "erased"
    }
    fetched = {info: t for r, t in refs.items() if (info := parse_ref(r)).remote == remote}
    theirs, their_info = (
        {info.name: tip for info, tip in fetched.items() if info.kind == kind}
        for kind in ("branch", "info")
    )
    url = history.settings.get("remote", remote, "url") or ""
    synced = history.sync_state.of(remote, url).read()
    dropped = branch_names(ours) - theirs.keys()
    dropped = {each for each in dropped if history.ref_names.digest(each) in synced}
    sides = Sides(ours, theirs, dropped, their_info)
    if batch[0].kind == "purge":
        targets = _hide_purged(history, transaction, batch[0], sides, batch[0] in new)
    else:
        targets = _replace_redacted(history, batch, sides)
    transaction.update(targets)
    return branch_names(ref for ref in targets if ref in ours)


def _replace_redacted(history: GitHistory, records: list[ErasureRecord], sides: Sides) -> Targets:
    """Return the ref updates that take the remote's redacted entries and hide the old tips."""
    sources = [*sides.theirs.values(), *sides.their_info.values()]
    rewrite = Replacement(history, records, sources, sides.ours.values())
    moving = {
        ref: tip
        for ref, tip in sides.ours.items()
        # Leave a branch alone while the remote's own version of it still has old copies.
        if not ((theirs := _remote_tip(ref, sides)) and rewrite.changes(theirs))
        if rewrite.changes(tip)
    }
    erasures = {ref: rewrite.erasures_in(tip) for ref, tip in moving.items()}
    hidden: Targets = {}
    for record in records:
        own = {ref: tip for ref, tip in moving.items() if record.id in erasures[ref]}
        hidden |= hide(history, record, own)
        with history.erasure_log.changing(record.id) as note:
            if (texts := rewrite.texts[record.id]) and not note.fingerprint:
                note.fingerprint = Fingerprint.of(texts)
            if not note.is_accepted:
                note.has_old_copies |= any(
                    rewrite.copies.has_old_copies(t, record) for t in sides.ours.values()
                )
    return hidden | rewrite.ref_updates(moving)


def _hide_purged(
    history: GitHistory,
    transaction: Transaction,
    record: ErasureRecord,
    sides: Sides,
    is_new: bool,
) -> Targets:
    """Return the ref updates that hide a purged conversation and drop its name from the logs."""
    copies, ours = EntryVersions(history, [record]), sides.ours
    branches = {ref: parse_ref(ref).name for ref in ours if parse_ref(ref).is_branch}
    covered = {ref for ref, name in branches.items() if record.covers(name)}

    def ids(refs: set[str]) -> set[str]:
        return entry_ids(history, map(ours.__getitem__, refs))

    elsewhere, going = ids(branches.keys() - covered), set[str]()
    for ref in covered:
        theirs = _remote_tip(ref, sides)
        # A branch that was never synced and has no purged entry may be a new conversation.
        is_dropped = branches[ref] in sides.dropped or (theirs is None and ids({ref}) <= elsewhere)
        is_purged = (is_new and is_dropped) or (
            copies.has_old_copies(ours[ref], record) and not copies.has_old_copies(theirs, record)
        )
        if is_purged and transaction.claim(branches[ref]):
            going.add(ref)
    alive = branch_names(branches.keys() - going) | sides.theirs.keys()
    visible = {id for ref in branches.keys() - going for id in copies.of(ours[ref])}
    going |= {history.ref_names.deleted(branches[ref]) for ref in going} & ours.keys()
    going |= refs_named_after(record, ours, alive)
    going |= {
        ref
        for ref in ours.keys() - branches.keys() - {"HEAD"}
        if copies.of(ours[ref]).keys() - visible
    }
    logs = {r: t for r, t in ours.items() if r not in going and parse_ref(r).kind in LOGS}
    staying = logs | {history.ref_names.heads + name: root.COMMIT for name in alive}
    moved = PurgeRewrite(history, record, (), staying).ref_updates(logs)
    targets = hide(history, record, {ref: ours[ref] for ref in going | moved.keys() & ours})
    with history.erasure_log.changing(record.id) as note:
        note.has_old_copies |= bool(visible) and not note.is_accepted
    history.sync_state.forget(agreement_keys(branch_names(going), going))
    transaction.update(targets)
    history.detach_head_if_on(transaction, going, root.COMMIT)
    return moved | dict.fromkeys(going)


def hide(history: GitHistory, record: ErasureRecord, tips: Mapping[str, Oid]) -> Targets:
    """Note these tips as old copies, and return the hidden refs to keep them under."""
    with history.erasure_log.changing(record.id) as note:
        if tips:
            note.has_old_copies, note.is_accepted = True, False
        note.previewed = sorted(
            {*note.previewed, *(name_digest(record.id, name) for name in branch_names(tips))}
        )
    return {old_copy(record.id, ref, tip): tip for ref, tip in tips.items()}


def _remote_tip(ref: str, sides: Sides) -> Oid | None:
    info = parse_ref(ref)
    return {"branch": sides.theirs, "info": sides.their_info}.get(info.kind, {}).get(info.name)
