"""The check that keeps credentials and erased content out of a push. Blocking I/O."""

from collections.abc import Iterable
from functools import cached_property
from itertools import chain

from apeira.backend import first_words
from apeira_gitstore.checks.scanned import scanned_ranges
from apeira_gitstore.checks.secrets import Scanner, Secret
from apeira_gitstore.format import root
from apeira_gitstore.format.erasure_record import ErasureIndex
from apeira_gitstore.history.commits import changes_in, commits_beyond, oldest_first, versions_in
from apeira_gitstore.history.erasure_records import in_force
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.repo.objects import Oid


class PushCheck:
    """Checks commits before a push. Content that `remote_tips` already reach is let through."""

    def __init__(self, history: GitHistory, remote: str, remote_tips: Iterable[Oid] = ()) -> None:
        is_backup = history.settings.is_true("remote", remote, "apeiraPrivateBackup")
        self._history = history
        self._remote_tips = list(remote_tips)
        self._scanner = Scanner(history, credentials=not is_backup)
        # The scanner checks our own redactions by their text, which is more exact than entry ids.
        by_text = history.erasures.gate(history.snapshot()).texts
        records = in_force(history.erasures.known())
        self._erasures = ErasureIndex(each for each in records if each.id not in by_text)
        self._erased_texts = Scanner(history, credentials=False)
        fingerprints = history.erasures.notes.fingerprints()
        self._knows_of_erasures = bool(self._erasures.records or fingerprints)

    def objection(self, new: Oid, replaces: Oid | None) -> str | None:
        """Return why the commit or tag `new` may not be pushed over `replaces`, or `None`."""
        tip = self._history.objects.peel(new) or root.COMMIT
        last_unscanned = self._scanned.get(tip, tip)  # An import has scanned all after this.
        unscanned = self._beyond(last_unscanned, replaces)
        commits = self._beyond(tip, replaces) if self._knows_of_erasures else []
        found = chain(self._scanner.in_commits(unscanned), self._erased_texts.in_commits(commits))
        return self._old_copy_in(commits) or self._secret_in(new, found)

    @cached_property
    def _scanned(self) -> dict[Oid, Oid]:
        return scanned_ranges(self._history)

    def _beyond(self, tip: Oid, replaces: Oid | None) -> list[Oid]:
        return [] if tip == root.COMMIT else commits_beyond(self._history, tip, replaces)

    def _old_copy_in(self, commits: list[Oid]) -> str | None:
        if not self._erasures.records:
            return None
        for _, blob, content, id in versions_in(self._history, commits):
            for record in self._erasures.of_old_copy(id, content):
                if blob not in self._on_remote:
                    return (
                        f"Not pushed: it holds the entry {first_words(str(id), 40)}, which "
                        f"{first_words(record.author, 100)} erased. After a pull, "
                        f"`apeira erasures accept {record.id}` removes it here too, and "
                        f"`apeira erasures restore {record.id}` undoes the erasure."
                    )
        return None

    def _secret_in(self, new: Oid, secrets: Iterable[tuple[Secret, Oid]]) -> str | None:
        unpublished = (secret for secret, holder in secrets if holder not in self._on_remote)
        found = [*dict.fromkeys(unpublished), *self._scanner.in_tag(new)]
        if not found:
            return None
        first, *others = found
        more = f", and {len(others)} more that `apeira scan` lists" if others else ""
        option = "--all" if others else f"--finding {first.finding}"
        return (
            f"Not pushed: it holds {first}{more}. Remove that with "
            f"`apeira redact {option}`, or if it may be published, run "
            f"`apeira scan --allow {first.finding}`."
        )

    @cached_property
    def _on_remote(self) -> set[Oid]:
        """The commits and blobs that the remote has already."""
        commits = oldest_first(self._history, filter(self._history.is_ours, self._remote_tips))
        changes = (change for each in commits for change in changes_in(self._history, each))
        return {*commits, *(change.new[1] for change in changes if change.new)}
