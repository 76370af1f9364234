"""`redact`: replacing a text with a mark in the whole history."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace

from apeira import SessionError
from apeira.backend import well_formed
from apeira_gitstore.erasure.erase import Erased, ErasureOptions, ErasurePlan, erase
from apeira_gitstore.erasure.leftovers import apeira_command, git_command, unfinished_remotes
from apeira_gitstore.erasure.local_record import (
    new_record,
    remotes_without,
    stage_approval,
    stage_made,
    unapproved_branches,
)
from apeira_gitstore.erasure.rewrite import Rewrite
from apeira_gitstore.format import files
from apeira_gitstore.format.erasure_record import ErasureRecord, name_digest
from apeira_gitstore.format.fingerprint import Fingerprint
from apeira_gitstore.format.redaction import MARK, SHORTEST_TEXT, Redaction
from apeira_gitstore.history.commits import oldest_first, versions_in
from apeira_gitstore.history.gate import texts_in
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import parse_ref
from apeira_gitstore.history.transaction import Transaction
from apeira_gitstore.repo.objects import CommitText, Oid
from apeira_gitstore.repo.ref_snapshot import RefSnapshot
from apeira_gitstore.reports import Leftover

_LONGEST_TEXT = 100_000


class TextRewrite(Rewrite):
    """Redacts texts in files and commit messages. With `only`, skips entries it does not name."""

    def __init__(
        self, history: GitHistory, mark: str, texts: Iterable[str], only: ErasureRecord | None
    ) -> None:
        super().__init__(history)
        self.redaction = Redaction(mark, texts)
        self.paths: set[bytes] = set()  # Paths that contain the text. Files are not renamed.
        self._only = only

    def edit_file(self, path: bytes, blob: Oid) -> Oid:
        old = self._objects.blob(blob)
        if files.position_in(path) is None and self.redaction.is_in(path):
            self.paths.add(path)
        if self._only and (entry := files.entry_in(path, old)) and self._is_exempt(entry.id):
            return blob
        new = self.redaction.file(path, old)
        return blob if new == old else self._objects.add_blob(new)

    def edit_text(self, commit: Oid, text: CommitText, touches_an_edit: bool) -> CommitText:
        author, committer = (e._replace(person=self.redaction.plain(e.person)) for e in text[:2])
        message = self.redaction.message(text.message, touches_an_edit)
        edited = CommitText(author, committer, message, text.is_signed)
        if self._only and edited != text and not touches_an_edit:
            quoted = versions_in(self.history, [commit])
            if any(
                self._is_exempt(each.entry_id) and self.is_erased(each.content) for each in quoted
            ):
                return text
        return edited

    def is_erased(self, content: bytes) -> bool:
        try:
            return self.redaction.file(files.ANY_ENTRY_PATH, content) != content
        except SessionError:
            return True

    def _is_exempt(self, entry_id: str | None) -> bool:
        return bool(self._only and entry_id and not self._only.names_entry(entry_id))


def redact(history: GitHistory, texts: Iterable[str], options: ErasureOptions) -> Erased:
    """Replace some texts with a mark in the history of the store or namespace."""
    texts = [well_formed(each).strip() for each in texts]
    if any(not SHORTEST_TEXT <= len(each) <= _LONGEST_TEXT or MARK.search(each) for each in texts):
        raise SessionError(
            "invalid_entry",
            f"Give {SHORTEST_TEXT} to {_LONGEST_TEXT:,} characters that are not redacted already.",
        )
    if not texts:
        return Erased("", "")
    record, folder = new_record(history, "redaction", options), history.ref_names.folder
    gate = history.erasures.gate(history.snapshot())
    earlier = [
        each
        for each in gate.index.records
        if each.id in gate.texts and any(t in gate.texts[each.id].find(t.encode()) for t in texts)
    ]
    rewrites: list[TextRewrite] = []

    def make_plan(now: RefSnapshot) -> ErasurePlan:
        rewrites[:] = [rewrite := TextRewrite(history, record.mark, texts, None)]
        tips = _tips(history, now)
        unapproved = {each: unapproved_branches(history, each) for each in earlier}

        def finish(transaction: Transaction, erased: Erased) -> None:
            for each, branches in unapproved.items():
                stage_approval(history, transaction, each, branches)
            if rewrite.ref_updates(tips):
                versions = versions_in(history, oldest_first(history, tips.values()))
                ids = {each.entry_id for each in versions if each.blob in rewrite.files}
                named = replace(record, entries=frozenset(filter(None, ids)))
                branches = [folder + name for name in erased.branches]
                unsent = remotes_without(rewrite)
                stage_made(history, transaction, named, branches, unsent, Fingerprint.of(texts))

        branches = [name for names in unapproved.values() for name in names]
        return ErasurePlan(record.id, rewrite, tips, finish, branches=branches)

    erased = erase(history, make_plan, options)
    if erased.branches or history.erasures.notes.of(record.id).made_here:
        unsent = remotes_without(rewrites[0]) if options.dry_run else None
        erased.leftovers[:0] = unfinished_remotes(history, record, unsent=unsent)
    erased.leftovers += _leftovers_in_names(rewrites[0], record.mark)
    return erased


def redact_again(history: GitHistory, record: ErasureRecord) -> None:
    """Redact the previewed branches again, if a plain `git pull` has brought the text back."""
    note, heads = history.erasures.notes.of(record.id), history.ref_names.heads
    if not (note.made_here and note.fingerprint):
        return
    branches = history.tips_under(heads).items()
    tips = {heads + n: t for n, t in branches if name_digest(record.id, n) in note.approved}
    commits = oldest_first(history, filter(history.is_ours, tips.values()))
    texts = {
        text
        for each in versions_in(history, commits)
        if record.names_entry(each.entry_id) and (entry := files.entry_in(each.path, each.content))
        for text in texts_in(note.fingerprint, entry)
    }

    def make_plan(now: RefSnapshot) -> ErasurePlan:
        current = {ref: tip for ref in tips if (tip := now.commit(ref))}
        rewrite = TextRewrite(history, record.mark, texts, only=record)
        return ErasurePlan(record.id, rewrite, current, lambda *_: None)

    if texts:
        erase(history, make_plan, ErasureOptions())


def _tips(history: GitHistory, now: RefSnapshot) -> dict[str, Oid]:
    """Return the namespace's tips, including deleted and incoming refs, whose names are hashes."""
    tips = history.tips(now)
    if history.ref_names.namespace:
        commits = set(oldest_first(history, tips.values()))
        for ref, tip in history.within(None).tips(now).items():
            if parse_ref(ref).kind in ("deleted", "incoming") and tip in commits:
                tips[ref] = tip
    return tips


def _leftovers_in_names(rewrite: TextRewrite, mark: str) -> Iterator[Leftover]:
    history = rewrite.history
    path = history.path
    for name in (history.ref_names.folder + each for each in history.view().names()):
        if (without := os.fsdecode(rewrite.redaction.plain(os.fsencode(name)))) != name:
            rename = apeira_command(history, "rename", name, without.replace(mark, "redacted"))
            yield Leftover("The name of a branch", rename)
    for file in sorted(rewrite.paths):
        show = ("log", "--all", "--", os.fsdecode(file))
        yield Leftover("The name of a file, which stays in history,", git_command(path, *show))
