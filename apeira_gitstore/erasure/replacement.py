"""Applying a redaction without knowing its text, by copying another history's redacted entries."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

from apeira_gitstore.erasure.inference import texts_behind
from apeira_gitstore.erasure.rewrite import Rewrite
from apeira_gitstore.format import files
from apeira_gitstore.format.erasure_record import ErasureRecord
from apeira_gitstore.format.redaction import marks_in
from apeira_gitstore.history.commits import changes_in, oldest_first, versions_in
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.repo.objects import CommitText, Oid


class EntryVersions:
    """Finds the versions of some erasures' entries in any history, reading each commit once."""

    def __init__(self, history: GitHistory, records: Iterable[ErasureRecord]) -> None:
        self._history = history
        self._records = list(records)
        self._in_commit = cache(lambda commit: list(self._read(commit)))

    def of(self, tip: Oid) -> dict[str, dict[Oid, set[str]]]:
        """Map each erased entry's id to its blobs in a history, and each blob to its marks."""
        found: dict[str, dict[Oid, set[str]]] = defaultdict(dict)
        for commit in oldest_first(self._history, [tip]):
            for id, blob, marks in self._in_commit(commit):
                found[id][blob] = marks
        return found

    def has_old_copies(self, tip: Oid | None, record: ErasureRecord) -> bool:
        """Whether a history has one of the erasure's entries, but no redacted version of it."""
        return tip is not None and any(
            record.names_entry(id) and not any(record.id in each for each in versions.values())
            for id, versions in self.of(tip).items()
        )

    def _read(self, commit: Oid) -> Iterator[tuple[str, Oid, set[str]]]:
        for _, blob, content, id in versions_in(self._history, [commit]):
            if id and any(each.names_entry(id) for each in self._records):
                yield id, blob, marks_in(content)


class Replacement(Rewrite):
    """Replaces old copies with their redacted versions from the `sources` histories.

    A commit's twin is its redacted version in the sources, and takes its place. A commit with no
    twin has its entries replaced one by one. With `drop_unmatched`, an old copy that has no
    redacted version is removed.
    """

    def __init__(
        self,
        history: GitHistory,
        records: list[ErasureRecord],
        sources: Iterable[Oid],
        own_tips: Iterable[Oid] = (),
        *,
        drop_unmatched: bool = False,
    ) -> None:
        super().__init__(history)
        self.copies = EntryVersions(history, records)
        self.texts: dict[str, set[str]] = defaultdict(set)  # What each mark seems to stand for.
        self._records = {each.id: each for each in records}
        self._drop_unmatched = drop_unmatched
        self._gained: dict[Oid, set[str]] = {}  # The marks that an old blob or commit gets.
        self._blobs: dict[Oid, Oid] = {}
        self._messages: dict[bytes | Oid, bytes] = {}
        self._by_shape: dict[object, list[Oid]] = defaultdict(list)
        self._versions: dict[str, dict[Oid, set[str]]] = defaultdict(dict)
        self._known_clean: set[tuple[Oid, str]] = set()
        sources = set(sources)
        for commit in oldest_first(history, sources):
            shape = self._commit_shape(commit, self._objects.commit(commit).parents)
            self._by_shape[shape].append(commit)
        for tip in sources | set(own_tips):
            for id, versions in self.copies.of(tip).items():
                if tip in sources:
                    self._versions[id] |= versions
                # If a history has a mark, its unmarked versions never held that text.
                marks = set().union(*versions.values())
                self._known_clean.update((blob, mark) for blob in versions for mark in marks)

    def erasures_in(self, tip: Oid) -> set[str]:
        """Return the ids of the redactions that change a history."""
        commits = oldest_first(self.history, [tip])
        changed = (self._gained.get(each, ()) for each in (*commits, *self.blobs_in(commits)))
        return self._records.keys() & set[str]().union(*changed)

    def rewrite_commit(self, commit: Oid) -> Oid:
        marks = self._marks(commit)
        shape = self._commit_shape(commit, self.new_parents(commit))
        twins = (
            each for each in self._by_shape.get(shape, ()) if self._is_twin(commit, each, marks)
        )
        twin = max(twins, key=lambda each: len(self._marks(each)), default=None)
        if twin is None:
            return super().rewrite_commit(commit)
        if gained := self._marks(twin) - marks:
            self._gained[commit] = gained
            self._learn_from_twin(commit, twin)
        return twin

    def _learn_from_twin(self, commit: Oid, twin: Oid) -> None:
        """Note how the twin's message and files differ, for use in commits that have no twin."""
        self.reworded.add(commit)
        old_message = self._objects.commit_text(commit).message
        self._messages[old_message] = self._objects.commit_text(twin).message
        twins_leaves = {change.path: change.new for change in changes_in(self.history, twin)}
        for path, _, leaf in changes_in(self.history, commit):
            if not leaf:
                continue
            _, old_blob = leaf
            if twins_leaf := twins_leaves[path]:
                _, new_blob = twins_leaf
                if new_blob != old_blob:
                    self._replace(path, old_blob, new_blob)

    def edit_file(self, path: bytes, blob: Oid) -> Oid | None:
        if blob in self._blobs:
            return self._blobs[blob]
        content = self._objects.blob(blob)
        entry = files.entry_in(path, content)
        if entry is None:
            return blob
        marks = marks_in(content)
        versions = self._versions.get(entry.id, {})
        lacking = {
            id
            for id, record in self._records.items()
            if record.is_old_copy(entry.id, content) and (blob, id) not in self._known_clean
        }
        better = [
            other
            for other, other_marks in versions.items()
            if other_marks & lacking and self._keeps_redactions(marks, other_marks)
        ]
        if not better:
            return None if self._drop_unmatched and lacking else blob

        def fit(other: Oid) -> tuple[int, bool]:
            return len(versions[other]), any(texts_behind(content, self._objects.blob(other)))

        return self._replace(path, blob, max(reversed(better), key=fit))

    def edit_text(self, commit: Oid, text: CommitText, touches_an_edit: bool) -> CommitText:
        if not touches_an_edit:
            return text
        # The old message quotes the old entry, and only the sources know which part to leave out.
        return text._replace(message=self._messages.get(text.message, b"redacted\n"))

    def _replace(self, path: bytes, old: Oid, new: Oid) -> Oid:
        before, after = self._objects.blob(old), self._objects.blob(new)
        self._blobs[old] = new
        self.files[old] = path
        self._gained[old] = marks_in(after) - marks_in(before)
        for id, text in texts_behind(before, after):
            self.texts[id].add(text)
        return new

    def _commit_shape(self, commit: Oid, parents: tuple[Oid, ...]) -> object:
        """Return the parts of a commit that a redaction keeps, to match it with its twin."""
        text = self._objects.commit_text(commit)
        paths = frozenset((each.path, bool(each.new)) for each in changes_in(self.history, commit))
        return parents, text.author.time, text.committer.time, paths

    def _is_twin(self, commit: Oid, other: Oid, marks: set[str]) -> bool:
        """Whether `other` is a redacted or an equivalent version of `commit`, which has `marks`."""
        theirs = self._marks(other)
        if (theirs - marks) & self._records.keys():
            return self._keeps_redactions(marks, theirs)
        return theirs == marks and self.blobs_in([commit]) == self.blobs_in([other])

    def _keeps_redactions(self, old_marks: set[str], new_marks: set[str]) -> bool:
        """Whether no redaction is lost. Our own may be: they are reapplied after each fetch."""
        notes = self.history.erasures.notes
        return all(notes.of(id).made_here for id in old_marks - new_marks)

    def _marks(self, commit: Oid) -> set[str]:
        text = self._objects.commit_text(commit)
        contents = [each.content for each in versions_in(self.history, [commit])]
        return marks_in(b" ".join([text.author.person, text.message, *contents]))
