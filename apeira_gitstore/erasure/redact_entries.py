"""A redaction that changes chosen entries, where `redact` looks for a text."""

from collections.abc import Callable
from dataclasses import replace

from apeira.backend import Record
from apeira_gitstore.erasure.erase import Erased, ErasureOptions, ErasurePlan, erase
from apeira_gitstore.erasure.leftovers import unfinished_remotes
from apeira_gitstore.erasure.local_record import new_record, remotes_without, stage_own_erasure
from apeira_gitstore.erasure.rewrite import Rewrite
from apeira_gitstore.format import files, message
from apeira_gitstore.history.commits import oldest_first, versions_in
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.transaction import Transaction
from apeira_gitstore.repo.objects import CommitText, Oid, blob_id
from apeira_gitstore.repo.ref_snapshot import RefSnapshot

Edit = Callable[[Record], Record]


class _EntryRewrite(Rewrite):
    """Applies `edit` to the entries up to some tips, which it sees in the order of history."""

    def __init__(self, history: GitHistory, tips: list[Oid], edit: Edit) -> None:
        super().__init__(history)
        self.edited: dict[Oid, Record] = {}
        for path, blob, content, _ in versions_in(history, oldest_first(history, tips)):
            old = files.entry_in(path, content)
            if not old:
                continue
            new = edit(old)
            if new != old:
                self.edited[blob] = new

    def edit_file(self, path: bytes, blob: Oid) -> Oid:
        new = self.edited.get(blob)
        return self._objects.add_blob(files.encode(new.to_entry())) if new else blob

    def edit_text(self, commit: Oid, text: CommitText, touches_an_edit: bool) -> CommitText:
        if not touches_an_edit:
            return text
        versions = versions_in(self.history, [commit])
        new = [self.edited[each.blob].to_entry() for each in versions if each.blob in self.edited]
        return text._replace(message=message.commit_message(new, None).encode() if new else b"\n")

    def is_erased(self, content: bytes) -> bool:
        return blob_id(content) in self.edited


def redact_entries(
    history: GitHistory, make_edit: Callable[[str], Edit], options: ErasureOptions
) -> Erased:
    """Change entries in the whole history. `make_edit` gets the mark to leave in each."""
    record = new_record(history, "redaction", options)
    folder = history.ref_names.folder

    def make_plan(now: RefSnapshot) -> ErasurePlan:
        tips = history.tips(now)
        rewrite = _EntryRewrite(history, list(tips.values()), make_edit(record.mark))

        def finish(transaction: Transaction, erased: Erased) -> None:
            if rewrite.edited:
                named = replace(
                    record, entries=frozenset(each.id for each in rewrite.edited.values())
                )
                branches = [folder + name for name in erased.branches]
                stage_own_erasure(history, transaction, named, branches, remotes_without(rewrite))

        return ErasurePlan(record.id, rewrite, tips, finish)

    erased = erase(history, make_plan, options)
    if history.erasures.notes.of(record.id).made_here:
        erased.leftovers = unfinished_remotes(history, record) + erased.leftovers
    return erased
