"""The erasure records in a repository: one commit each, under `refs/apeira/erasures/`."""

from contextlib import suppress

from apeira import SessionError
from apeira_gitstore.format import root
from apeira_gitstore.format.erasure_record import ErasureRecord
from apeira_gitstore.history.reader import Reader
from apeira_gitstore.history.ref_names import ERASURES, tracking_ref
from apeira_gitstore.history.transaction import Targets
from apeira_gitstore.history.writer import CommitWriter
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.refs import Refs

Records = dict[str, ErasureRecord]


class ErasureRecords:
    """Reads the records by id, oldest first. Each commit is parsed once."""

    def __init__(self, refs: Refs, reader: Reader) -> None:
        self._refs, self._reader = refs, reader
        self._parsed: dict[Oid, list[ErasureRecord]] = {}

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
        found = [each for id, tip in tips.items() for each in self._in(tip) if each.id == id]
        return {each.id: each for each in sorted(found, key=lambda each: (each.time, each.id))}

    def _in(self, tip: Oid) -> list[ErasureRecord]:
        if tip not in self._parsed:
            with suppress(SessionError):  # Anyone who can push can put anything there.
                records = map(ErasureRecord.parse, self._reader.load(tip).records)
                self._parsed[tip] = [each for each in records if each]
        return self._parsed.get(tip, [])


def in_force(records: Records) -> list[ErasureRecord]:
    return [each for each in records.values() if not each.restored_by]


def write_record(writer: CommitWriter, record: ErasureRecord) -> Targets:
    """Add a record's commit, and return the ref update that would publish it."""
    return {ERASURES + record.id: writer.add(root.COMMIT, [record.to_record()])}
