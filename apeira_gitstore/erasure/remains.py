"""Searching the whole repository for old copies of erased entries. Blocking I/O."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

from apeira import SessionError
from apeira_gitstore.erasure import cleanup
from apeira_gitstore.erasure.leftovers import (
    apeira_command,
    foreign_ref_leftovers,
    uncommitted_file,
    working_files,
)
from apeira_gitstore.erasure.ref_contents import kind_and_name
from apeira_gitstore.erasure.replacement import EntryVersions
from apeira_gitstore.erasure.rewrite import blobs_written_by
from apeira_gitstore.format import files
from apeira_gitstore.format.erasure_record import ErasureIndex, ErasureRecord
from apeira_gitstore.format.fingerprint import Fingerprint
from apeira_gitstore.format.redaction import marks_in
from apeira_gitstore.history.commits import oldest_first
from apeira_gitstore.history.gate import texts_in
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import branch_names, parse_ref
from apeira_gitstore.repo.inventory import Inventory
from apeira_gitstore.repo.objects import BLOB, Oid, blob_id
from apeira_gitstore.reports import Leftover


@dataclass
class Remains:
    """What holds an erasure's entries. `can_accept` says that `erasures accept` destroys some."""

    leftovers: list[Leftover] = field(default_factory=list)
    can_accept: bool = False


def find_remains(history: GitHistory, records: Collection[ErasureRecord]) -> dict[str, Remains]:
    """Find what holds each erasure's entries, among all objects, refs and files."""
    if not records:
        return {}
    history = history.within(None)
    cleanup.clear_stale_cache(history)
    finder = _Finder(history, records)
    return {record.id: finder.remains_of(record) for record in records}


class _Finder:
    """Finds old copies by the names of their files. Only if there are any does it walk the refs."""

    def __init__(self, history: GitHistory, records: Collection[ErasureRecord]) -> None:
        self._history = history
        self._index = ErasureIndex(records)
        notes = history.erasures.notes.all()
        # By erasure: all fingerprints, and the exact ones of the redactions that were made here.
        self._fingerprints: dict[str, Fingerprint] = {}
        self._own_fingerprints: dict[str, Fingerprint] = {}
        for record in records:
            note = notes.get(record.id)
            if note and note.fingerprint:
                self._fingerprints[record.id] = note.fingerprint
                if note.made_here:
                    self._own_fingerprints[record.id] = note.fingerprint
        self._marks_seen: set[str] = set()
        self._marks_in_use: set[str] = set()  # Those in reachable objects.
        self._redacted_by_others: defaultdict[str, set[Oid]] = defaultdict(set)
        self._id_marks = {files.mark_of_id(id) for each in records for id in each.entries}
        self._blobs = self._find_blobs()
        self._all_blobs = set[Oid]().union(*self._blobs.values())
        self._added_by = cache(self._read_added)
        self._holders = dict(self._refs_with_old_copies()) if self._all_blobs else {}
        self._files = self._find_uncommitted_files()

    def _find_blobs(self) -> dict[str, set[Oid]]:
        """Map each erasure to the blobs that are old copies of its entries."""
        objects = self._history.objects
        found: defaultdict[str, set[Oid]] = defaultdict(set)
        for oid, path in self._suspects():
            with suppress(SessionError):  # `verify` reports damage.
                if objects.kind(oid) == BLOB:
                    for id in self._erasures_in(path, objects.blob(oid)):
                        found[id].add(oid)
        return found

    def _find_uncommitted_files(self) -> dict[str, list[Leftover]]:
        history = self._history
        found: defaultdict[str, list[Leftover]] = defaultdict(list)
        for file, content in working_files(history, history.repository.worktrees()):
            if blob_id(content) not in self._all_blobs:
                for id in self._erasures_in(files.ANY_ENTRY_PATH, content):
                    found[id].append(uncommitted_file(file))
        return found

    def remains_of(self, record: ErasureRecord) -> Remains:
        history = self._history
        found = Remains(self._files[record.id])
        blobs = self._blobs[record.id] - self._never_held_the_text(record)
        if record.id not in self._marks_seen:  # Another redaction had taken the same text first.
            blobs -= self._redacted_by_others[record.id]
        holders = {ref: held & blobs for ref, held in self._holders.items() if held & blobs}
        fetched = {ref for ref in holders if parse_ref(ref).is_fetched}
        foreign = {ref for ref in holders if parse_ref(ref).kind == "other"}
        own = holders.keys() - fetched - foreign
        # A branch can take a redacted version only from another, as when a forced push was refused.
        has_no_source = record.kind == "redaction" and record.id not in self._marks_in_use
        stuck = {ref for ref in own if parse_ref(ref).is_branch and has_no_source and not fetched}

        def held_by(refs: Iterable[str]) -> set[Oid]:
            return {blob for ref in refs for blob in holders[ref]}

        is_interrupted = record.id in history.repository.removals.read().values()
        ours_to_destroy = held_by(own) | (blobs - held_by(foreign))
        if is_interrupted or ours_to_destroy - held_by(fetched | stuck):
            accept = apeira_command(history, "erasures", "accept", record.id)
            found.can_accept = True
            found.leftovers.append(Leftover("This clone's folder of objects", accept, "objects"))
        for name in sorted(branch_names(stuck)):
            found.leftovers.append(
                Leftover(f"The branch {name}", apeira_command(history, "redact"))
            )
        found.leftovers += self._on_remotes(record, fetched)
        for ref in sorted(foreign):
            found.leftovers += foreign_ref_leftovers(history, ref)
        return found

    def _on_remotes(self, record: ErasureRecord, refs: set[str]) -> Iterator[Leftover]:
        """Say how to get rid of the old copies that fetched refs have."""
        history = self._history
        note = self._history.erasures.notes.of(record.id)
        for _, name, remote in sorted(map(parse_ref, refs)):
            if note.made_here:
                words = ["erasures", "accept", record.id]
            elif remote in note.seen_on:
                words = ["delete", "--purge", name] if record.kind == "purge" else ["redact"]
            else:  # The ref may just be stale, or the remote may lack the record.
                words = ["push", "--redacted", str(remote)]
            yield Leftover(f"{name}, as fetched from {remote},", apeira_command(history, *words))

    def _suspects(self) -> Iterator[tuple[Oid, bytes]]:
        """Yield each object that may be an old copy, with its path."""
        reachable, unreachable = Inventory(self._history.repository).take()
        searches_files = not self._history.ref_names.is_beside_code and bool(self._own_fingerprints)
        for oid, path in reachable.items():
            is_other_file = path and not path.startswith(files.FOLDER)
            if files.mark_in(path) in self._id_marks or (is_other_file and searches_files):
                yield oid, path
        yield from ((oid, files.ANY_ENTRY_PATH) for oid in unreachable)

    def _erasures_in(self, path: bytes, content: bytes) -> Iterator[str]:
        """Yield the ids of the erasures that a file is an old copy for, and note its marks."""
        entry = files.entry_in(path, content)
        if entry is None:
            if not self._history.ref_names.is_beside_code:
                for id, own in self._own_fingerprints.items():
                    if own.find(content):
                        yield id
            return
        marks = marks_in(content)
        self._marks_seen |= marks
        if path != files.ANY_ENTRY_PATH:
            self._marks_in_use |= marks
        fingerprints = self._fingerprints if marks else self._own_fingerprints
        for record in self._index.of_old_copy(entry.id, content):
            id = record.id
            fingerprint = fingerprints.get(id)
            if marks and not fingerprint and record.kind == "redaction":
                self._redacted_by_others[id].add(blob_id(content))
            if not fingerprint or texts_in(fingerprint, entry):
                yield id

    def _refs_with_old_copies(self) -> Iterator[tuple[str, set[Oid]]]:
        history = self._history
        tips = {"refs/" + name: tip for name, tip in history.tips_under("refs/").items()}
        head = history.snapshot().value("HEAD")
        if isinstance(head, bytes):
            tips["HEAD"] = head
        for ref, value in tips.items():
            if kind_and_name(ref) == ("branch", "HEAD"):  # A remote's default branch.
                continue
            with suppress(SessionError):
                tip = history.objects.peel(value)
                if tip and history.is_ours(tip):
                    commits = oldest_first(history, [tip])
                    if held := {blob for each in commits for blob in self._added_by(each)}:
                        yield ref, held

    def _read_added(self, commit: Oid) -> list[Oid]:
        added = blobs_written_by(self._history, commit)
        return [each for each in added if each in self._all_blobs]

    def _never_held_the_text(self, record: ErasureRecord) -> set[Oid]:
        """Find the versions of an edited entry that a redaction has seen, and left as they were."""
        if (
            record.kind == "purge"
            or record.id in self._own_fingerprints
            or not self._blobs[record.id]
        ):
            return set()
        copies = EntryVersions(self._history, [record])
        now = self._history.snapshot()
        tips = (now.commit(ref) for ref in self._holders if parse_ref(ref).kind != "other")
        return {
            blob
            for tip in filter(None, tips)
            for versions in copies.of(tip).values()
            if any(record.id in marks for marks in versions.values())
            for blob in versions
        }
