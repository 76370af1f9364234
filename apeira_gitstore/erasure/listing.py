"""Listing the erasures that a clone knows of, with the state of each."""

from apeira import SessionError
from apeira_gitstore.erasure.accept import old_copies
from apeira_gitstore.format.erasure_record import ErasureRecord
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import branch_names, original_of
from apeira_gitstore.reports import Erasure, ErasureState


def list_erasures(history: GitHistory, remote: str | None = None) -> list[Erasure]:
    """List erasures, oldest first. With `remote`, `unpushed` refers to that remote alone."""
    taken, found = history.erasures.own(), []
    remotes = {remote} if remote else set(history.settings.remote_names())
    for id, record in sorted(history.erasures.known().items(), key=lambda pair: pair[1].time):
        note, hidden = history.erasure_log.note(id), old_copies(history, id)
        state: ErasureState = "done"
        if record.restored_by:
            state = "restored"
        elif id not in taken:
            state = "incoming"
        elif note.made_here and not remotes <= set(note.finished_on):
            state = "unpushed"
        elif hidden or (note.has_old_copies and not note.is_accepted):
            state = "received"
        who = record.kind, record.author, record.time
        branches = sorted(branch_names(map(original_of, hidden)))
        entries = sorted(record.entries)
        found.append(
            Erasure(id, *who, entries, note.made_here, state, branches, record.restored_by)
        )
    return found


def find_record(history: GitHistory, erasure_id: str) -> ErasureRecord:
    """Return the record of an erasure that was made or pulled here, or raise `not_found`."""
    if record := history.erasures.own().get(erasure_id):
        return record
    advice = (
        "Pull first" if erasure_id in history.erasures.known() else "`apeira erasures` lists them"
    )
    raise SessionError(
        "not_found", f"This clone has not pulled an erasure {erasure_id!r}. {advice}."
    )
