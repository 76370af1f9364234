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
    stage_own_erasure,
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
        if self._only:
            entry = files.entry_in(path, old)
            if entry and self._is_exempt(entry.id):
                return blob
        new = self.redaction.file(path, old)
        return blob if new == old else self._objects.add_blob(new)

    def edit_text(self, commit: Oid, text: CommitText, touches_an_edit: bool) -> CommitText:
        author = text.author._replace(person=self.redaction.plain(text.author.person))
        committer = text.committer._replace(person=self.redaction.plain(text.committer.person))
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
    record = new_record(history, "redaction", options)
    folder = history.ref_names.folder
    earlier = _earlier_redactions(history, texts)
    latest_rewrite: TextRewrite | None = None

    def make_plan(now: RefSnapshot) -> ErasurePlan:
        nonlocal latest_rewrite
        rewrite = TextRewrite(history, record.mark, texts, only=None)
        latest_rewrite = rewrite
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
                stage_own_erasure(
                    history, transaction, named, branches, unsent, Fingerprint.of(texts)
                )

        branches = [name for names in unapproved.values() for name in names]
        return ErasurePlan(record.id, rewrite, tips, finish, branches=branches)

    erased = erase(history, make_plan, options)
    assert latest_rewrite
    if erased.branches or history.erasures.notes.of(record.id).made_here:
        unsent = remotes_without(latest_rewrite) if options.dry_run else None
        erased.leftovers = unfinished_remotes(history, record, unsent=unsent) + erased.leftovers
    erased.leftovers += _leftovers_in_names(latest_rewrite, record.mark)
    return erased


def _earlier_redactions(history: GitHistory, texts: list[str]) -> list[ErasureRecord]:
    """List this clone's redactions of any of these texts."""
    gate = history.erasures.gate(history.snapshot())

    def has_redacted_one(record: ErasureRecord) -> bool:
        fingerprint = gate.texts[record.id]
        return any(text in fingerprint.find(text.encode()) for text in texts)

    return [each for each in gate.index.records if each.id in gate.texts and has_redacted_one(each)]


def redact_again(history: GitHistory, record: ErasureRecord) -> None:
    """Redact the previewed branches again, if a plain `git pull` has brought the text back."""
    note = history.erasures.notes.of(record.id)
    heads = history.ref_names.heads
    if not (note.made_here and note.fingerprint):
        return
    tips = {
        heads + name: tip
        for name, tip in history.tips_under(heads).items()
        if name_digest(record.id, name) in note.approved
    }
    commits = oldest_first(history, filter(history.is_ours, tips.values()))
    texts: set[str] = set()
    for version in versions_in(history, commits):
        if record.names_entry(version.entry_id):
            entry = files.entry_in(version.path, version.content)
            if entry:
                texts.update(texts_in(note.fingerprint, entry))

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
    """Find the names of branches and files that hold the text. A redaction renames neither."""
    history = rewrite.history
    path = history.path
    for branch in history.view().names():
        name = history.ref_names.folder + branch
        redacted = os.fsdecode(rewrite.redaction.plain(os.fsencode(name)))
        if redacted != name:
            rename = apeira_command(history, "rename", name, redacted.replace(mark, "redacted"))
            yield Leftover("The name of a branch", rename)
    for file in sorted(rewrite.paths):
        show = ("log", "--all", "--", os.fsdecode(file))
        yield Leftover("The name of a file, which stays in history,", git_command(path, *show))
