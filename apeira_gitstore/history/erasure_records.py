"""The erasures of a repository. Each record is a commit under `refs/apeira/erasures/`."""

from contextlib import suppress
from weakref import WeakValueDictionary

from apeira import SessionError
from apeira_gitstore.format import root
from apeira_gitstore.format.erasure_record import ErasureRecord
from apeira_gitstore.history.erasure_notes import ErasureNotes
from apeira_gitstore.history.gate import Gate
from apeira_gitstore.history.reader import shared_reader
from apeira_gitstore.history.ref_names import ERASURE_NOTES, ERASURES, tracking_ref
from apeira_gitstore.history.transaction import Targets
from apeira_gitstore.history.writer import CommitWriter
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.ref_snapshot import RefSnapshot
from apeira_gitstore.repo.repository import Repository

Records = dict[str, ErasureRecord]


_shared: WeakValueDictionary[int, "ErasureRecords"] = WeakValueDictionary()


def shared_erasures(repository: Repository) -> "ErasureRecords":
    """Return the one `ErasureRecords` of a repository."""
    # The value keeps the repository alive, so no other object can get its `id`.
    records = _shared.get(id(repository))
    if records is None:
        records = _shared.setdefault(id(repository), ErasureRecords(repository))
    return records


class ErasureRecords:
    """Reads the records by id, oldest first, and this clone's notes. Each is parsed once."""

    def __init__(self, repository: Repository) -> None:
        self.notes = ErasureNotes(repository)
        self._refs = repository.refs
        self._reader = shared_reader(repository)
        self._parsed: dict[Oid, list[ErasureRecord]] = {}
        self._gate: tuple[object, Gate] | None = None

    def gate(self, refs: RefSnapshot) -> Gate:
        """Return the check for new entries, as of a snapshot of the refs.

        It is reused until the ref of the notes moves, which it does with every erasure.
        """
        version = refs.value(ERASURE_NOTES)
        if self._gate is None or self._gate[0] != version:
            self._gate = version, Gate(in_force(self.own()), self.notes.all(refs))
        return self._gate[1]

    def is_published(self, erasure_id: str) -> bool:
        """Whether a record came from a remote, or has been pushed to one."""
        refs = (tracking_ref(ERASURES + erasure_id, each) for each in self._refs.remotes())
        return not self.notes.of(erasure_id).made_here or any(map(self._refs.read, refs))

    def own(self) -> Records:
        """Read the records that were made in this clone, or that a pull has applied."""
        return self._under(ERASURES)

    def on(self, remote: str) -> Records:
        """Read a remote's records, as last fetched."""
        return self._under(tracking_ref(ERASURES, remote))

    def known(self) -> Records:
        """Merge this clone's records with the fetched ones. A restored record wins."""
        known = self.own()
        for remote in self._refs.remotes():
            for id, record in self.on(remote).items():
                if id not in known or (record.restored_by and not known[id].restored_by):
                    known[id] = record
        return known

    def _under(self, prefix: str) -> Records:
        tips = self._refs.tips(prefix)
        found = [each for id, tip in tips.items() for each in self._at(tip) if each.id == id]
        return {each.id: each for each in sorted(found, key=lambda each: (each.time, each.id))}

    def _at(self, tip: Oid) -> list[ErasureRecord]:
        if tip not in self._parsed:
            with suppress(SessionError):  # Anyone who can push can put anything there.
                records = map(ErasureRecord.parse, self._reader.load(tip).records)
                self._parsed[tip] = [each for each in records if each]
        return self._parsed.get(tip, [])


def in_force(records: Records) -> list[ErasureRecord]:
    """Select the erasures that have not been undone by a restore."""
    return [each for each in records.values() if not each.restored_by]


def write_record(writer: CommitWriter, record: ErasureRecord) -> Targets:
    """Add a record's commit, and return the ref update that would publish it."""
    return {ERASURES + record.id: writer.add(root.COMMIT, [record.to_record()])}
