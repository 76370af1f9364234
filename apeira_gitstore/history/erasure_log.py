"""This clone's local notes on erasures. They are never pushed, and hold no erased text."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from typing import Any

from apeira.backend import Record
from apeira_gitstore.format.fingerprint import Fingerprint
from apeira_gitstore.format.redaction import Redaction, mark_of
from apeira_gitstore.format.strings import strings_in
from apeira_gitstore.history.transaction import Transaction
from apeira_gitstore.repo.json_file import JsonFile
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.repository import Repository


@dataclass
class Note:
    """The progress of one erasure in this clone. Branches are named by their digests."""

    made_here: bool = False
    has_old_copies: bool = False
    is_accepted: bool = False
    is_published: bool = False
    fingerprint: Fingerprint | None = None  # Of the text, inferred if redacted elsewhere.
    namespace: str = ""
    previewed: list[str] = field(default_factory=list)  # Branches approved for a force-push.
    unpreviewed: list[str] = field(default_factory=list)  # Remote branches awaiting approval.
    finished_on: list[str] = field(default_factory=list)  # Remotes where it is complete.


class ErasureLog:
    """The notes on each erasure, and the commits it rewrote. Change it only in a transaction."""

    def __init__(self, repository: Repository) -> None:
        folder, self._objects = repository.own_folder, repository.objects
        self._notes = JsonFile(folder / "erasure-notes.json")
        self._rewritten = JsonFile(folder / "rewritten.json")
        self.marked = JsonFile(folder / "to-remove.json")

    def note(self, erasure_id: str) -> Note:
        note = Note(**deepcopy(self._notes.read().get(erasure_id, {})))
        note.fingerprint = note.fingerprint and Fingerprint(*note.fingerprint)
        return note

    @contextmanager
    def changing(self, erasure_id: str) -> Iterator[Note]:
        yield (note := self.note(erasure_id))
        fields = asdict(note) | {"fingerprint": note.fingerprint and list(note.fingerprint)}
        self._notes.update({erasure_id: fields})

    def stage(self, transaction: Transaction, erasure_id: str, **fields: Any) -> None:
        """Change some fields of a note when a transaction commits."""

        def write() -> None:
            with self.changing(erasure_id) as note:
                vars(note).update(fields)

        transaction.afterwards(write)

    def forget_text(self, erasure_id: str) -> None:
        with self.changing(erasure_id) as note:
            note.fingerprint = None

    def forget_all_but(self, erasure_ids: set[str]) -> None:
        """Drop all other notes, left by erasures that were killed before they took effect."""
        self._notes.update(dict.fromkeys(self._notes.read().keys() - erasure_ids))

    def fingerprints(self, *, made_here: bool = False) -> dict[str, Fingerprint]:
        return {
            id: Fingerprint(*note["fingerprint"])
            for id, note in self._notes.read().items()
            if note["fingerprint"] and (note["made_here"] or not made_here)
        }

    def without_redacted_text(self, record: Record) -> Record:
        """Redact again, in an entry, every text that was redacted in this clone."""
        return redacted(record, self.fingerprints(made_here=True))

    def rewritten_commit(self, commit: Oid) -> Oid:
        """Return the commit that replaced one destroyed by erasures, or else the same commit."""
        rewritten, seen = self._rewritten.read(), {commit}
        while commit.decode() in rewritten and self._is_destroyed(commit):
            if (commit := rewritten[commit.decode()].encode()) in seen:
                break
            seen.add(commit)
        return commit

    def _is_destroyed(self, commit: Oid) -> bool:
        return commit.decode() in self.marked.read() or not self._objects.on_disk([commit])

    def mark_for_removal(self, objects: set[Oid]) -> None:
        """Save the ids of the objects that are about to go, so that a rerun can finish the job."""
        self.marked.update(dict.fromkeys(map(bytes.decode, objects), True))

    def note_rewritten(self, commits: Mapping[Oid, Oid]) -> None:
        self._rewritten.update({old.decode(): new.decode() for old, new in commits.items()})


def redacted(record: Record, fingerprints: Mapping[str, Fingerprint]) -> Record:
    """Replace each fingerprinted text in an entry with the mark of its erasure."""
    for id, fingerprint in fingerprints.items():
        if texts := texts_in(fingerprint, record):
            record = Redaction(mark_of(id), texts).record(record)
    return record


def texts_in(fingerprint: Fingerprint, record: Record) -> set[str]:
    """Find the spellings of a fingerprinted text in an entry's JSON and decoded strings."""
    found = fingerprint.find(record.data + record.meta)
    for _, text in strings_in(record.to_json()) if found else ():
        found |= fingerprint.find(text.encode(errors="replace"))
    return found
