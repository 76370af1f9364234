"""What this clone alone knows of erasures. None of it is pushed, and none of it is erased text."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict, dataclass, field

from apeira.backend import Record
from apeira_gitstore.format.fingerprint import Fingerprint
from apeira_gitstore.format.redaction import Redaction, mark_of
from apeira_gitstore.format.strings import strings_in
from apeira_gitstore.repo.json_file import JsonFile
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.repository import Repository


@dataclass
class Note:
    """How far one erasure has come in this clone. Branches are named by their digests."""

    made_here: bool = False
    has_old_copies: bool = False
    is_accepted: bool = False
    is_published: bool = False
    fingerprint: Fingerprint | None = None  # Of the text, or elsewhere of what it seems to be.
    namespace: str = ""
    previewed: list[str] = field(default_factory=list)  # May be replaced on a remote.
    unpreviewed: list[str] = field(default_factory=list)  # Seen on a remote, with old copies.
    finished_on: list[str] = field(default_factory=list)  # Remotes.


class ErasureLog:
    """Change it only while writing."""

    def __init__(self, repository: Repository) -> None:
        folder, self._objects = repository.own_folder, repository.objects
        self._notes = JsonFile(folder / "erasure-notes.json")
        self._rewritten = JsonFile(folder / "rewritten.json")

    def note(self, erasure_id: str) -> Note:
        note = Note(**deepcopy(self._notes.read().get(erasure_id, {})))
        note.fingerprint = note.fingerprint and Fingerprint(*note.fingerprint)
        return note

    @contextmanager
    def changing(self, erasure_id: str) -> Iterator[Note]:
        yield (note := self.note(erasure_id))
        fields = asdict(note) | {"fingerprint": note.fingerprint and list(note.fingerprint)}
        self._notes.update({erasure_id: fields})

    def forget_text(self, erasure_id: str) -> None:
        with self.changing(erasure_id) as note:
            note.fingerprint = None

    def forget_all_but(self, erasure_ids: set[str]) -> None:
        """Drop the notes of erasures that were killed before they took effect."""
        self._notes.update(dict.fromkeys(self._notes.read().keys() - erasure_ids))

    def fingerprints(self, *, made_here: bool = False) -> dict[str, Fingerprint]:
        return {
            id: Fingerprint(*note["fingerprint"])
            for id, note in self._notes.read().items()
            if note["fingerprint"] and (note["made_here"] or not made_here)
        }

    def without_redacted_text(self, record: Record) -> Record:
        """Redact again, in an entry, every text that was redacted in this clone."""
        for id, fingerprint in self.fingerprints(made_here=True).items():
            if texts := texts_in(fingerprint, record):
                record = Redaction(mark_of(id), texts).record(record)
        return record

    def current(self, commit: Oid) -> Oid:
        """What erasures have made of a commit, if they have destroyed it."""
        rewritten, seen = self._rewritten.read(), {commit}
        while commit.decode() in rewritten and not self._objects.holds_any([commit]):
            if (commit := rewritten[commit.decode()].encode()) in seen:
                break
            seen.add(commit)
        return commit

    def note_rewritten(self, commits: Mapping[Oid, Oid]) -> None:
        self._rewritten.update({old.decode(): new.decode() for old, new in commits.items()})


def texts_in(fingerprint: Fingerprint, record: Record) -> set[str]:
    """The spellings of a remembered text in an entry's JSON, and in the strings that it holds."""
    found = fingerprint.find(record.data + record.meta)
    for _, text in strings_in(record.to_json()) if found else ():
        found |= fingerprint.find(text.encode(errors="replace"))
    return found
