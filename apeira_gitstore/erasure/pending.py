"""What this clone's erasures have yet to change on one remote, during one sync. Blocking I/O."""

from apeira_gitstore.erasure.outgoing import Outgoing
from apeira_gitstore.format.erasure_record import name_digest
from apeira_gitstore.format.redaction import marks_in
from apeira_gitstore.history.erasure_records import Records
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import ERASURES, RefNames, parse_ref, remote_ref
from apeira_gitstore.repo.objects import Oid

PUSH_REDACTED_FIRST = "The remote still holds what was erased here. Run `apeira push --redacted`."


class PendingErasures:
    """Says which refs an erasure replaces or holds back, by their local names.

    `is_pushing` says that the user has asked for the erasures to be pushed.
    """

    def __init__(
        self, names: RefNames, remote: str, published: Records, outgoing: Outgoing, is_pushing: bool
    ) -> None:
        self.published = published
        self.remaining = outgoing.remaining
        self.is_pushing = is_pushing
        self.sent: set[str] = set()  # Erasures whose record or rewrite has been pushed.
        self.spared = outgoing.spared
        self.has_sent_a_record = False
        self.has_sent_a_rewrite = False
        self._names = names
        self._remote = remote
        self._outdated = {self._local(ref): each for ref, each in outgoing.outdated.items()}
        remaining = {id for id, branches in self.remaining.items() if branches}
        self._found_there = self._pending() | remaining  # Erasures with old copies on the remote.

    def records_to_send(self, history: GitHistory) -> list[str]:
        """Select the records that the remote lacks. Unpublished ones go only if `is_pushing`."""
        ids = []
        pending = self._pending()
        for id, record in history.erasures.own().items():
            theirs = self.published.get(id)
            if theirs and (theirs.restored_by or not record.restored_by):
                continue
            is_due = id in pending or self._is_in_scope(history, id)
            is_asked = self.is_pushing and is_due and not record.restored_by
            if is_asked or (id not in pending and history.erasures.is_published(id)):
                ids.append(id)
        return ids

    def refs_to_push(self) -> set[str]:
        """Return the rewritten refs to push.

        Without `is_pushing`, branches are still included, so that `objection` fails them.
        """
        previewed = (ref for ref, each in self._outdated.items() if each.is_previewed)
        return {ref for ref in previewed if self.is_pushing or parse_ref(ref).is_branch}

    def unpushed(self) -> dict[str, set[str]]:
        """Map each ref that awaits `push --redacted` to its erasures."""
        return {ref: each.erasures for ref, each in self._outdated.items() if each.is_previewed}

    def remnants(self, history: GitHistory) -> set[str]:
        """Return the refs that a purge has rewritten."""
        purges = {id for id, each in history.erasures.own().items() if each.kind == "purge"}
        return {ref for ref, each in self._outdated.items() if each.erasures & purges}

    def on_remote(self, ref: str, fetched: Oid | None) -> Oid | None:
        """Return the tip that the remote really has, where the fetched one was rewritten."""
        return self._outdated[ref].on_remote if ref in self._outdated else fetched

    def objection(self, history: GitHistory, ref: str, new: Oid | None) -> str | None:
        """Return why an unpushed erasure blocks the push of a ref, or `None`."""
        outdated = self._outdated.get(ref)
        if outdated and not outdated.is_previewed:
            return (
                "The remote's branch took in erased entries after the preview. Run "
                f"`apeira erasures accept {min(outdated.erasures)}`, then `apeira push --redacted`."
            )
        if self.is_pushing:
            return None
        if outdated:
            return PUSH_REDACTED_FIRST
        unpublished = self._pending() - self.published.keys()
        if new and unpublished:
            # A fork would carry the redacted version to other clones, ahead of its record.
            entries = history.reader.load(new).all_records()
            if any(marks_in(each.data + each.meta) & unpublished for each in entries):
                return PUSH_REDACTED_FIRST
        return None

    def note_sent(self, ref: str) -> bool:
        """Note that the remote has taken a ref. Return whether an erasure had rewritten it."""
        if ref.startswith(ERASURES):
            self.sent.add(ref.removeprefix(ERASURES))
            if self.is_pushing:
                self.has_sent_a_record = True
        outdated = self._outdated.pop(ref, None)
        if outdated:
            self.sent |= outdated.erasures
            self.has_sent_a_rewrite = True
        return outdated is not None

    def note_seen(self, history: GitHistory) -> None:
        """Note as finished on this remote the erasures that the last fetch found nothing of."""
        notes = history.erasures.notes
        seen = {}
        for id, record in history.erasures.own().items():
            note = notes.of(id)
            is_unsent = self._remote in note.never_sent_to
            if is_unsent and id in self._found_there:  # Another clone has sent it.
                seen[id] = {"never_sent_to": note.never_sent_to - {self._remote}}
            if self._remote in note.seen_on or id in self._found_there or record.restored_by:
                continue
            # Only a push of erasures fetches the remote's kept work too.
            has_seen_all = self.is_pushing and (id in self.published or id in self.sent)
            if (has_seen_all or is_unsent or not note.made_here) and self._is_in_scope(history, id):
                seen[id] = {"seen_on": note.seen_on | {self._remote}}
        if seen:
            history.transact(lambda transaction: notes.stage(transaction, seen))

    def _is_in_scope(self, history: GitHistory, erasure_id: str) -> bool:
        """Whether this sync covers the namespace that an erasure was made in."""
        namespace = self._names.namespace
        scopes = history.erasures.notes.of(erasure_id).scopes
        return not namespace or name_digest(erasure_id, namespace) in scopes

    def _pending(self) -> set[str]:
        """Return the ids of the erasures that have yet to rewrite a ref on the remote."""
        return set[str]().union(*(each.erasures for each in self._outdated.values()))

    def _local(self, fetched: str) -> str:
        parts = parse_ref(fetched)
        return self._names.heads + parts.name if parts.is_branch else remote_ref(fetched)
