"""Bringing what earlier releases stored into today's form. Each migration runs once. Blocking I/O.

| Release | Stored | Migrated |
|---|---|---|
| 0.2 | Beside code, conversations under `refs/heads/` | When the store is opened |
| 0.2 | Notes of its erasures in `erasures.json` | When the store is opened |
| 0.2 | Erasure records as entries of the remote's branches | At the first sync |
| 0.3 | Notes of its erasures in `erasure-notes.json` and `rewritten.json` | When it is opened |
| 0.3 | The active branch in a local log, and under `refs/apeira/active/` | At the first sync |
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from apeira import SessionError
from apeira.backend import Node, control, is_valid_name
from apeira_gitstore.format import erasure_record, files
from apeira_gitstore.format.erasure_record import ErasureRecord, name_digest
from apeira_gitstore.format.fingerprint import Fingerprint
from apeira_gitstore.format.info import branch_key
from apeira_gitstore.format.redaction import marks_in
from apeira_gitstore.history.commits import commits_beyond, names_in_logs, oldest_first, versions_in
from apeira_gitstore.history.erasure_records import Records, write_record
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.info_changes import stage_info
from apeira_gitstore.history.preloading import preload
from apeira_gitstore.history.ref_names import (
    DEFAULT_BRANCH,
    ERASURES,
    PRIVATE,
    PRIVATE_HEADS,
    branch_digest,
    branch_names,
    parse_ref,
    tracking_ref,
)
from apeira_gitstore.history.replay import rebase_onto
from apeira_gitstore.history.transaction import Transaction
from apeira_gitstore.repo.json_file import JsonFile
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.refs import HEADS

ACTIVE = f"{PRIVATE}active/"


def migrate_store(history: GitHistory) -> None:
    """Migrate a store that is being opened. One that needs nothing is not written to."""
    history = history.within(None)
    if _has_conversations_among_code_branches(history):
        history.transact(partial(_move_out_of_code_branches, history))
    if (history.own_folder / "erasures.json").exists():
        with suppress(PermissionError):  # Reading needs none of it.
            history.transact(partial(_give_old_erasures_records, history))
    if (history.own_folder / "erasure-notes.json").exists():
        with suppress(PermissionError):
            history.transact(partial(_move_notes_into_their_ref, history))


def with_old_records(history: GitHistory, remote: str, synced: JsonFile) -> Records:
    """Read a remote's erasure records and, until it is migrated, those on its branches."""
    records = history.erasures.on(remote)
    if _is_migrated(history, synced):
        return records
    differing = _differing_branches(history, remote)
    preload(history, [tip for _, tip, _ in differing])
    to_search = [
        (name, tip, base) for name, tip, base in differing if _needs_a_search(history, tip)
    ]
    for id, old in records_on_branches(history, to_search).items():
        record = records.get(id, old)
        records[id] = replace(record, entries=record.entries | old.entries)
    return records


def _differing_branches(history: GitHistory, remote: str) -> list[tuple[str, Oid, Oid | None]]:
    """List the remote's branches that differ from ours: each full name, its tip, and our tip."""
    names = history.ref_names
    ours = history.tips_under(names.branches)
    return [
        (names.folder + name, tip, ours.get(name))
        for name, tip in history.tips_under(names.tracking(remote)).items()
        if name != "HEAD" and tip != ours.get(name) and history.is_ours(tip)
    ]


def migrate_remote(history: GitHistory, remote: str, synced: JsonFile) -> bool:
    """Migrate a namespace's sync with a remote, after a fetch. Return whether it changed a ref."""
    has_changed = False
    for folder in (ACTIVE, tracking_ref(ACTIVE, remote)):  # A mirror or a remote has its own.
        for name, tip in history.tips_under(folder + history.ref_names.folder).items():
            ref = folder + history.ref_names.folder + name
            has_changed |= _take_over_active_ref(history, ref, tip)
    if _is_migrated(history, synced):
        return has_changed
    names = history.ref_names
    notes: dict[str, object] = {_marker(names.folder): True}
    for conversation in history.conversation().with_nested():
        if conversation.namespace and conversation.listed_names != {DEFAULT_BRANCH}:
            with suppress(SessionError):  # The sync will report what cannot be read.
                inner = history.within(conversation.namespace)
                has_changed |= _record_unsynced_switch(inner, synced)
    for name, tip in history.tips_under(names.tracking(remote)).items():
        # What 0.2 left of a branch that it purged counts as synced, so that it is not pulled.
        if not history.repository.refs.read(names.branches + name) and _is_purged(history, tip):
            notes[names.digest(name)] = tip.decode()
            has_changed = True
    history.transact(lambda transaction: transaction.afterwards(partial(synced.update, notes)))
    return has_changed


def replaced_refs(history: GitHistory, remote: str) -> dict[str, Oid]:
    """Return the remote's refs under `ACTIVE` that its info refs have taken the place of."""
    folder = ACTIVE + history.ref_names.folder
    now = history.snapshot()
    found = {}
    for name, tip in history.tips_under(tracking_ref(folder, remote)).items():
        info = history.ref_names.within(parse_ref(folder + name).name).info
        if now.value(info) == now.value(tracking_ref(info, remote)):
            found[folder + name] = tip
    return found


def records_on_branches(
    history: GitHistory, branches: Iterable[tuple[str, Oid, Oid | None]]
) -> Records:
    """Read the records that release 0.2 wrote as entries of the branches themselves.

    Each branch is its full name, its tip, and a commit at which to stop looking.
    """
    found: Records = {}
    for name, tip, base in branches:
        for commit in commits_beyond(history, tip, base):
            if record := _old_record(history, commit, name, tip):
                other = found.get(record.id, record)
                found[record.id] = replace(
                    other, entries=record.entries | other.entries, names=record.names | other.names
                )
    return found


def may_have_old_records(tip: Node) -> bool:
    return bool(tip.removed or tip.last(erasure_record.TYPE))


def _needs_a_search(history: GitHistory, tip: Oid) -> bool:
    history.reader.refresh()
    with suppress(SessionError):
        return may_have_old_records(history.reader.load(tip))
    return True


def _has_conversations_among_code_branches(history: GitHistory) -> bool:
    """Whether release 0.2 left conversations among the branches of a code repository.

    Once a later release has written here, any such branch is one that the user has made.
    """
    if not history.ref_names.is_beside_code:
        return False
    refs = history.repository.refs
    if refs.has_any(PRIVATE_HEADS) or refs.has_any(ERASURES):
        return False
    if (history.own_folder / "migrated").exists():
        return False
    return bool(_among_code_branches(history))


def _among_code_branches(history: GitHistory) -> list[tuple[str, str, Oid]]:
    """List the conversations among a code repository's branches: each ref, name and tip."""
    folders = [HEADS, *(tracking_ref(HEADS, each) for each in history.repository.refs.remotes())]
    return [
        (folder + name, name, tip)
        for folder in folders
        for name, tip in history.tips_under(folder).items()
        if "/" in name and history.is_ours(tip)
    ]


def _move_out_of_code_branches(history: GitHistory, transaction: Transaction) -> None:
    """Move the local branches, and add what was fetched. A head that is on one is detached."""
    names = history.ref_names
    logs = history.repository.common_dir / "logs"
    found = _among_code_branches(history)
    for ref, name, tip in found:
        ours = transaction.after.commit(names.heads + name)
        if ref.startswith(HEADS):
            transaction.before.values[ref] = tip
            transaction.set(names.heads + name, tip)
            with suppress(FileNotFoundError):
                os.renames(logs / ref, logs / names.heads / name)
        elif not transaction.before.value(names.deleted(name)):
            with suppress(SessionError):  # It stays where it is, for plain Git to read.
                if _may_combine(history, ours, tip):
                    transaction.set(names.heads + name, rebase_onto(history, ours or tip, tip))
    for ref, _, tip in found:
        if ref.startswith(HEADS):
            if transaction.before.value("HEAD") == ref:
                transaction.set("HEAD", tip)
            transaction.set(ref, None)
    transaction.afterwards((history.own_folder / "migrated").touch)


def _may_combine(history: GitHistory, ours: Oid | None, theirs: Oid) -> bool:
    """Whether taking in a fetched branch brings back nothing that either side has erased."""
    if ours is None:
        return not _is_purged(history, theirs)
    return not records_on_branches(history, [("", ours, theirs), ("", theirs, ours)])


def _is_purged(history: GitHistory, tip: Oid) -> bool:
    """Whether this is what release 0.2 left on a remote of a branch that it purged."""
    record = _old_record(history, tip, "", tip)
    return record is not None and record.kind == "purge"


def _give_old_erasures_records(history: GitHistory, transaction: Transaction) -> None:
    """Give each old erasure a record, so that it can be pushed and blocks pushes of old copies."""
    tips = history.tips(transaction.before)
    names = branch_names(tips) | {name for _, name in names_in_logs(history, tips)}
    # A purged branch's record is the last commit of its ref under `deleted/`.
    branches = {history.ref_names.deleted(name): name for name in names}
    branches |= {ref: parse_ref(ref).name for ref in tips if parse_ref(ref).is_branch}
    lines = [(branches.get(ref, ""), tip, None) for ref, tip in tips.items()]
    for id, record in records_on_branches(history, lines).items():
        note = {"is_clean": True, "approved": frozenset(name_digest(id, each) for each in names)}
        history.erasures.notes.stage(transaction, {id: note})
        transaction.update(write_record(history.writer, record))
    transaction.afterwards(partial((history.own_folder / "erasures.json").unlink, missing_ok=True))


def _move_notes_into_their_ref(history: GitHistory, transaction: Transaction) -> None:
    """Move the notes of release 0.3 from their files into the ref.

    Only what cannot be worked out again is kept. If a file is damaged, the notes start empty.
    """
    commits = JsonFile(history.own_folder / "rewritten.json")
    old_notes = JsonFile(history.own_folder / "erasure-notes.json")
    notes: dict[str, dict[str, object]] = {}
    with suppress(SessionError):
        for id, old in old_notes.read().items():
            fingerprint = Fingerprint(*old["fingerprint"]) if old["fingerprint"] else None
            notes[id] = {
                "made_here": old["made_here"],
                "fingerprint": fingerprint,
                "approved": frozenset(old["previewed"]),
                "seen_on": frozenset(old["finished_on"]),
            }
        rewritten = {old.encode(): new.encode() for old, new in commits.read().items()}
        gone = rewritten.keys() - history.objects.on_disk(rewritten)
        for _ in notes:  # Each erasure may have rewritten a commit again.
            history.sync_state.replace_tips({old: rewritten[old] for old in gone})
    own = history.erasures.own()
    history.erasures.notes.stage(transaction, {id: notes.get(id, {}) for id in own})
    for each in (commits, old_notes):
        transaction.afterwards(partial(each.path.unlink, missing_ok=True))


def _old_record(history: GitHistory, commit: Oid, branch: str, tip: Oid) -> ErasureRecord | None:
    """Read the erasure that release 0.2 recorded in this commit of a branch, if it did."""
    text = history.objects.commit_text(commit)
    if not text.message.startswith(f"custom: {erasure_record.TYPE} ".encode()):
        return None
    version = next(versions_in(history, [commit]), None)
    entry = files.entry_in(version.path, version.content) if version else None
    if not entry:
        return None
    data = entry.value
    if not isinstance(data, dict):
        return None
    marks = marks_in(str(data.get("mark")).encode())
    if not marks:
        return None
    id = min(marks)
    author = text.author.person.decode(errors="replace")
    is_purge = "length" not in data
    if is_purge:
        dropped = frozenset(map(str, data.get("dropped") or ()))
        names = [name_digest(id, branch)] if commit == tip else []
        return ErasureRecord(id, "purge", author, entry.timestamp, dropped, frozenset(names))
    versions = versions_in(history, oldest_first(history, [commit]))
    marked = {each.entry_id for each in versions if id in marks_in(each.content)} - {entry.id}
    return ErasureRecord(id, "redaction", author, entry.timestamp, frozenset(filter(None, marked)))


def _take_over_active_ref(history: GitHistory, ref: str, tip: Oid) -> bool:
    """Copy an `ACTIVE` ref into the info, under a key that any later switch overrides."""
    history = history.within(parse_ref(ref).name)
    conversation = history.conversation()
    branch = None
    with suppress(SessionError):  # Anyone who can push can put anything there.
        checkout = history.reader.load(tip).last(control.CHECKOUT)
        match checkout.value if checkout else None:
            case {"target": {"name": str(name)}} if is_valid_name(name):
                if conversation.exists and conversation.info.active_key is None:
                    branch = name

    def plan(transaction: Transaction) -> None:
        if branch:
            stage_info(history, transaction, {"formerActive": branch_key(branch)}, imported_at=0)
        if ref.startswith(ACTIVE):
            transaction.set(ref, None)

    if branch or ref.startswith(ACTIVE):
        history.transact(plan)
    return branch is not None


def _record_unsynced_switch(history: GitHistory, synced: JsonFile) -> bool:
    """Record the log's last checkout in the info, if the remote has not been told of it."""
    conversation = history.conversation()
    names = history.ref_names
    checkout = conversation.log().last(control.CHECKOUT)
    name = checkout.value["target"].get("name") if checkout else None
    if name is None or "/" in name or conversation.info.active:
        return False
    branch = conversation.current_name(name)
    agreed = synced.read().get(names.digest("HEAD"), [names.digest(DEFAULT_BRANCH)])[0]
    if names.digest(branch) == agreed or branch_key(branch) == conversation.info.former_active:
        return False
    history.transact(partial(stage_info, history, changes={"active": branch_key(branch)}))
    return True


def _is_migrated(history: GitHistory, synced: JsonFile) -> bool:
    return any(_marker(folder) in synced.read() for folder in ("", history.ref_names.folder))


def _marker(folder: str) -> str:
    """Return the key, in a remote's sync state, that says that a namespace has been migrated."""
    return branch_digest(folder)
