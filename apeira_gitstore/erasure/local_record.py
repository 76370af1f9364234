"""Creating the record and the local note of an erasure that is made in this clone."""

import os
import time
from collections.abc import Iterable
from itertools import count

from apeira_gitstore.erasure.erase import ErasureOptions
from apeira_gitstore.format.erasure_record import ErasureRecord, Kind, name_digest
from apeira_gitstore.format.fingerprint import Fingerprint
from apeira_gitstore.history.erasure_records import write_record
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import parse_ref
from apeira_gitstore.history.transaction import Targets


def new_record(history: GitHistory, kind: Kind, options: ErasureOptions) -> ErasureRecord:
    """Create an empty record. Its id is random, so that it reveals nothing about the text."""
    taken = history.erasures.known()
    ids = (os.urandom(3).hex() for _ in count())
    id = options.previewed.id if options.previewed else next(ids)
    while id in taken:
        id = next(ids)
    author = history.writer.committer.decode()
    return ErasureRecord(id, kind, author, time.time_ns() // 1_000_000, frozenset())


def note_made(
    history: GitHistory,
    record: ErasureRecord,
    branches: Iterable[str],
    fingerprint: Fingerprint | None = None,
) -> Targets:
    """Note an erasure as made here, with its previewed branches. Return its record's ref update."""
    folder = history.ref_names.folder
    history.erasure_log.forget_all_but(set(history.erasures.own()))
    with history.erasure_log.changing(record.id) as note:
        note.made_here = note.is_accepted = True
        note.fingerprint, note.namespace = fingerprint, name_digest(record.id, folder)
        note.previewed = [name_digest(record.id, folder + name) for name in branches]
    return write_record(history.writer, record)


def unpreviewed_branches(history: GitHistory, erasure_id: str) -> list[str]:
    """List the remote branches that gained old copies after the preview, as last fetched."""
    if not (digests := history.erasure_log.note(erasure_id).unpreviewed):
        return []
    names = {each.name for each in map(parse_ref, history.tips()) if each.is_branch}
    return [name for name in names if name_digest(erasure_id, name) in digests]


def approve(history: GitHistory, erasure_id: str) -> None:
    """Mark the unpreviewed branches as previewed, so that `push --redacted` may replace them."""
    listed = {name_digest(erasure_id, name) for name in unpreviewed_branches(history, erasure_id)}
    with history.erasure_log.changing(erasure_id) as note:
        note.previewed += listed
        note.unpreviewed = [each for each in note.unpreviewed if each not in listed]
        note.finished_on = [] if listed else note.finished_on
