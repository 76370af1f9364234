"""The history rewrite of a purge, for local and fetched refs alike."""

import os
import re
from collections.abc import Iterable, Mapping

from apeira_gitstore.erasure.rewrite import Rewrite
from apeira_gitstore.format import files, root
from apeira_gitstore.format.erasure_record import ErasureRecord
from apeira_gitstore.history.commits import changes_in, names_in_logs, oldest_first
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import (
    branch_digest,
    branch_names,
    parse_ref,
)
from apeira_gitstore.repo.objects import CommitText, Oid, blob_id


class PurgeRewrite(Rewrite):
    """Drops the purged entries, and each commit that only the `going` tips reach.

    From the logs among the `staying` refs, it drops the entries that name a purged branch.
    """

    def __init__(
        self,
        history: GitHistory,
        record: ErasureRecord,
        going: Iterable[Oid],
        staying: Mapping[str, Oid],
    ) -> None:
        super().__init__(history)
        self._record = record
        self.command = ("erasures", "accept", record.id)
        kept = oldest_first(history, [root.COMMIT, *staying.values()])
        self._dropped = set(oldest_first(history, going, set(kept)))
        self._kept_blobs = self.blobs_in(kept) if self._dropped else set()
        alive = branch_names(staying)
        self._log_entries = {
            id
            for id, name in names_in_logs(history, staying)
            if name not in alive and record.covers(name)
        }

    def rewrite_commit(self, commit: Oid) -> Oid:
        parents = self.history.ancestry.parents(commit)
        if commit not in self._dropped and self._dropped.isdisjoint(parents):
            return super().rewrite_commit(commit)
        self._dropped.add(commit)  # Descendants go too; only a reflog reaches them.
        self.reworded.add(commit)
        for path, _, new in changes_in(self.history, commit):
            if not new:
                continue
            _, blob = new
            if blob not in self._kept_blobs and path not in root.FILES:
                self.files[blob] = path
        return self.commits[parents[0]] if parents else root.COMMIT

    def edit_file(self, path: bytes, blob: Oid) -> Oid | None:
        entry = files.entry_in(path, self._objects.blob(blob))
        if entry and (self._record.names_entry(entry.id) or entry.id in self._log_entries):
            return None
        return blob

    def edit_text(self, commit: Oid, text: CommitText, touches_an_edit: bool) -> CommitText:
        return text._replace(message=f"{self._record.mark}\n".encode()) if touches_an_edit else text

    def is_erased(self, content: bytes) -> bool:
        entry = files.entry_in(files.ANY_ENTRY_PATH, content)
        return bool(
            entry
            and self._record.names_entry(entry.id)
            and blob_id(content) not in self._untouched_blobs
        )

    def takes_ref(self, ref: str) -> bool:
        info = parse_ref(ref)
        return self._record.covers(info.name if info.is_branch else f"{info.name}/")

    def is_named_in(self, reflog_message: bytes) -> bool:
        words = re.findall(
            r"(?:refs/(?:heads|remotes/[^/]+)/)?([^\s':]+)", os.fsdecode(reflog_message)
        )
        covers = self._record.covers
        # A word may be a remote-tracking name, such as `origin/NAME`.
        return any(covers(word) or covers(word.partition("/")[2]) for word in words)


def sync_state_keys(branches: Iterable[str], going: Iterable[str]) -> list[str]:
    """List the keys to drop from the sync state: of these branches and their conversations."""
    folders = {f"{parse_ref(ref).namespace}/" for ref in going}
    names = (*branches, *folders, *(f"{folder}HEAD" for folder in folders))
    return list(map(branch_digest, names))
