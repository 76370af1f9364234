"""Listing the erasures that a clone knows of, with the state of each."""

from dataclasses import dataclass
from typing import Literal

from apeira import SessionError
from apeira_gitstore.erasure.accept import old_copies
from apeira_gitstore.erasure.purge_rewrite import branch_names
from apeira_gitstore.format.erasure_record import ErasureRecord, Kind
from apeira_gitstore.history.erasure_records import known_records, read_records
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import original_of

ErasureState = Literal["unpushed", "incoming", "received", "done", "restored"]


@dataclass(frozen=True, slots=True)
class Erasure:
    """A redaction or a purge. `time` is in milliseconds, and `entries` are ids.

    `branches` have old copies here. In a `SyncReport`, `remaining` lists remote branches that do.
    """

    id: str
    kind: Kind
    author: str
    time: int
    entries: list[str]
    made_here: bool
    state: ErasureState
    branches: list[str]
    restored_by: str | None = None
    remaining: tuple[str, ...] = ()


def list_erasures(history: GitHistory, remote: str | None = None) -> list[Erasure]:
    """List erasures, oldest first. With `remote`, `unpushed` refers to that remote alone."""
    taken, found = read_records(history), []
    remotes = {remote} if remote else set(history.settings.remote_names())
    for id, record in sorted(known_records(history).items(), key=lambda pair: pair[1].time):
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
    if record := read_records(history).get(erasure_id):
        return record
    advice = (
        "Pull first" if erasure_id in known_records(history) else "`apeira erasures` lists them"
    )
    raise SessionError(
        "not_found", f"This clone has not pulled an erasure {erasure_id!r}. {advice}."
    )
