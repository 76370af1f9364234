"""Finding the old copies among the refs that a fetch has set. Blocking I/O."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from apeira_gitstore.erasure.ref_contents import RefContents
from apeira_gitstore.format import files
from apeira_gitstore.format.erasure_record import (
    ErasureIndex,
    ErasureRecord,
)
from apeira_gitstore.format.fingerprint import Fingerprint
from apeira_gitstore.history.commits import commits_beyond, versions_in
from apeira_gitstore.history.gate import texts_in
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import parse_ref, remote_ref
from apeira_gitstore.history.transaction import Targets
from apeira_gitstore.repo.objects import Oid


def refs_from_fetch(history: GitHistory, remote: str, with_kept: bool) -> list[str]:
    """List the remote-tracking refs that the fetch has just set."""
    found = {ref: parse_ref(ref) for ref in history.ref_values()}
    tracking = history.ref_names.tracking(remote)
    return [
        ref
        for ref, parts in found.items()
        if parts.remote == remote and (parts.is_fetched or with_kept)
        if ref.startswith(tracking) or not parts.is_branch
    ]


class FetchedRefs:
    """Some fetched refs, as the erasures so far have left them. `differing` are unlike ours.

    With `in_any_entry`, a text that was redacted here counts wherever it occurs, and not only in
    the entries that the redaction's record names.
    """

    def __init__(self, history: GitHistory, refs: Iterable[str], *, in_any_entry: bool) -> None:
        self.history = history.within(None)
        self._now = history.snapshot()
        self.tips = {ref: tip for ref in refs if (tip := self._now.commit(ref))}
        self.differing = {
            ref for ref, tip in self.tips.items() if tip != self.ours(ref) and history.is_ours(tip)
        }
        self._fingerprints = history.erasures.gate(self._now).texts
        self._in_any_entry = in_any_entry
        self._erasures_by_commit: dict[Oid, set[str]] = {}

    @cached_property
    def contents(self) -> RefContents:
        return RefContents(self.history, self._now, self._all_tips)

    def ours(self, ref: str) -> Oid | None:
        """Return the tip of the local ref that corresponds to a fetched one."""
        parts = parse_ref(ref)
        heads = self.history.ref_names.heads
        return self._now.commit(heads + parts.name if parts.is_branch else remote_ref(ref))

    def new_commits(self, ref: str) -> list[Oid]:
        return commits_beyond(self.history, self.tips[ref], self.ours(ref))

    def holders(self, records: list[ErasureRecord]) -> dict[str, set[str]]:
        """Map each erasure to the refs that have old copies in commits that ours lack."""
        index = ErasureIndex(records)
        found = defaultdict(set)
        for ref in self.differing:
            for commit in self.new_commits(ref):
                if commit not in self._erasures_by_commit:
                    self._erasures_by_commit[commit] = self._erasures_in(commit, index)
                for id in self._erasures_by_commit[commit]:
                    found[id].add(ref)
        return found

    def note_moved(self, targets: Targets) -> None:
        for ref, tip in targets.items():
            self.differing.discard(ref)
            for tips in (self.tips, self._all_tips):
                tips.pop(ref, None)
                if isinstance(tip, bytes):
                    tips[ref] = tip
            if tip and tip != self.ours(ref):
                self.differing.add(ref)

    @cached_property
    def _all_tips(self) -> dict[str, Oid]:
        return self.history.ref_values()

    def _erasures_in(self, commit: Oid, index: ErasureIndex) -> set[str]:
        """Find the erasures with old copies in a commit. Our own redactions are matched by text."""
        texts = self._fingerprints
        found: set[str] = set()
        versions = list(versions_in(self.history, [commit]))
        for _, _, content, id in versions:
            found.update(each.id for each in index.of_old_copy(id, content))
        is_made_with_git = not (versions and all(each.entry_id for each in versions))
        if self._in_any_entry or is_made_with_git:
            found.update(each.id for each in index.records if each.id in texts)
        return {
            id
            for id in found
            if id not in texts or texts_in_commit(self.history, commit, texts[id])
        }


def texts_in_commit(history: GitHistory, commit: Oid, fingerprint: Fingerprint) -> set[str]:
    """Find a redaction's texts in a commit's message and in the files that it writes."""
    found = fingerprint.find(history.objects.commit_text(commit).message)
    for path, _, content, _ in versions_in(history, [commit]):
        entry = files.entry_in(path, content)
        found |= texts_in(fingerprint, entry) if entry else fingerprint.find(content)
    return found
