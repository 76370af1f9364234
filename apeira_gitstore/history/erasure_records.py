"""The erasure records in a repository: one commit each, under `refs/apeira/erasures/`."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from apeira import SessionError
from apeira_gitstore.format import erasure_record, files, root
from apeira_gitstore.format.erasure_record import ErasureRecord, name_digest
from apeira_gitstore.format.redaction import marks_in
from apeira_gitstore.history.commits import commits_beyond, oldest_first, versions_in
from apeira_gitstore.history.git_history import GitHistory, Targets
from apeira_gitstore.history.ref_names import ERASURES, tracking_ref
from apeira_gitstore.repo.objects import Oid

Records = dict[str, ErasureRecord]


def read_records(history: GitHistory, remote: str | None = None) -> Records:
    """Read this clone's records, or a remote's as last fetched, by id and oldest first."""
    found = []
    for id, tip in history.tips_under(
        tracking_ref(ERASURES, remote) if remote else ERASURES
    ).items():
        with suppress(SessionError):  # Anyone who can push can put anything there.
            records = map(ErasureRecord.parse, history.reader.load(tip).records)
            found += [each for each in records if each and each.id == id]
    return {each.id: each for each in sorted(found, key=lambda each: (each.time, each.id))}


def known_records(history: GitHistory) -> Records:
    """Merge this clone's records with the fetched ones. A restored record wins."""
    known = read_records(history)
    for remote in history.settings.remote_names():
        for id, record in read_records(history, remote).items():
            if id not in known or (record.restored_by and not known[id].restored_by):
                known[id] = record
    return known


def in_force(records: Records) -> list[ErasureRecord]:
    return [each for each in records.values() if not each.restored_by]


def write_record(history: GitHistory, record: ErasureRecord) -> Targets:
    """Add a record's commit, and return the ref update that would publish it."""
    return {ERASURES + record.id: history.writer.add(root.COMMIT, [record.to_record()])}


def store_record(history: GitHistory, record: ErasureRecord) -> None:
    """Write and publish a record, changing no other ref. Call while writing."""
    history.publish(lambda _: (write_record(history, record), None))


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
                named = record.entries | other.entries, record.names | other.names
                found[record.id] = replace(other, entries=named[0], names=named[1])
    return found


def is_purged_branch(history: GitHistory, tip: Oid) -> bool:
    """Whether this is what release 0.2 left on a remote of a branch that it purged."""
    record = _old_record(history, tip, "", tip)
    return record is not None and record.kind == "purge"


def _old_record(history: GitHistory, commit: Oid, branch: str, tip: Oid) -> ErasureRecord | None:
    text = history.objects.commit_text(commit)
    if not text.message.startswith(f"custom: {erasure_record.TYPE} ".encode()):
        return None
    version = next(versions_in(history, [commit]), None)
    entry = version and files.entry_in(version.path, version.content)
    if not entry or not isinstance(data := entry.value, dict):
        return None
    if not (id := min(marks_in(str(data.get("mark")).encode()), default=None)):
        return None
    who = text.author.person.decode(errors="replace"), entry.timestamp
    if "length" not in data:
        dropped = frozenset(map(str, data.get("dropped") or ()))
        names = [name_digest(id, branch)] if commit == tip else []
        return ErasureRecord(id, "purge", *who, dropped, frozenset(names))
    versions = versions_in(history, oldest_first(history, [commit]))
    marked = {each.entry_id for each in versions if id in marks_in(each.content)} - {entry.id}
    return ErasureRecord(id, "redaction", *who, frozenset(filter(None, marked)))
