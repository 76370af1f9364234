"""The long parts of `verify`, in pieces that can run side by side. Blocking I/O."""

import os
import stat
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import NamedTuple

from apeira import SessionError
from apeira.backend import Node
from apeira_gitstore.checks.findings import UNSIGNED, Finding, FindingKind, Findings
from apeira_gitstore.format import files, root
from apeira_gitstore.history.commit_diff import CommitDiff, CommitDiffs, is_file
from apeira_gitstore.history.commits import changes_in, oldest_first
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.reader import Reader
from apeira_gitstore.history.ref_names import LOGS, parse_ref
from apeira_gitstore.migrations import may_have_old_records
from apeira_gitstore.repo.object_lookup import Share
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.repository import Repository
from apeira_gitstore.repo.trees import FileChange


class Checked(NamedTuple):
    """What checking one piece found. `commits` are binary ids, concatenated to save memory."""

    findings: list[Finding]
    objects: int = 0
    commits: bytes = b""
    signed: Sequence[Oid] = ()
    with_old_records: Sequence[Oid] = ()


def without_caches(history: GitHistory) -> GitHistory:
    """Open the whole store anew, with a reader that neither trusts nor fills the disk cache."""
    fresh = history.within(None).on(Repository(history.path), sign=False)
    fresh.reader = Reader(fresh.repository, None)
    return fresh


def check_piece(
    history: GitHistory, piece: Share | Sequence[Mapping[str, Oid]], must_be_signed: bool
) -> Checked:
    """Check a share of the objects, or the tips of some conversations."""
    if isinstance(piece, Share):
        findings = Findings()
        objects = 0
        for name, is_intact in history.objects.every_copy(piece):
            objects += 1
            if not is_intact:
                findings.report("damaged", f"{name} does not match its hash.")
        return Checked(list(findings.found), objects)
    check = _HistoryCheck(history, must_be_signed)
    with closing(check):  # Its mapped packs would count as memory until the next collection.
        for tips in piece:
            check.conversation(tips)
    commits = bytes.fromhex(check.commits.decode())
    return Checked(list(check.findings.found), 0, commits, check.signed, check.with_old_records)


class _HistoryCheck:
    """Checks conversations' commits, one conversation at a time, reading past every cache."""

    def __init__(self, history: GitHistory, must_be_signed: bool) -> None:
        self.findings = Findings()
        self.commits = bytearray()
        self.signed: list[Oid] = []
        self.with_old_records: list[Oid] = []
        self._history = history
        self._fresh = without_caches(history)
        self._must_be_signed = must_be_signed
        self._reader = self._fresh.reader
        self._objects = self._fresh.objects
        self._reported: set[FileChange] = set()
        self._after_a_signature: set[Oid] = set()

    def close(self) -> None:
        self._objects.close()

    def conversation(self, tips: Mapping[str, Oid]) -> None:
        self._reader.forget()
        self._history.reader.forget()
        diffs = CommitDiffs(self._objects, self._reader.ancestry)
        is_all_read = True
        commits: dict[Oid, bool] = {}  # True for those only in logs, which need no signature.
        for ref, tip in tips.items():
            node = None
            with self.findings.reporting(tip):
                if not self._reader.is_conversation(tip):
                    continue
                node = self._reader.load(tip, diffs)
                self._compare_with_cache(node)
            if node is None:
                is_all_read = False
            if node is None or may_have_old_records(node):
                self.with_old_records.append(tip)
            with self.findings.reporting(tip):
                is_log = parse_ref(ref).kind in LOGS
                in_order = diffs.in_order(tip) if node else oldest_first(self._fresh, [tip])
                for commit in in_order:
                    commits[commit] = is_log and commits.get(commit, True)
        for commit, is_log in commits.items():
            self.commits += commit
            with self.findings.reporting(commit):
                diff = diffs.of(commit) if is_all_read else None
                self._check_commit(commit, is_log, diff)

    def _compare_with_cache(self, tip: Node) -> None:
        """Compare the longest part of a conversation that the disk cache has."""
        cached = self._history.reader
        for node in tip.ancestry():
            commit = node.key.encode() if node.key else None
            if commit and cached.has_cached(commit):
                if cached.load(commit).all_records() != node.all_records():
                    folder = self._history.repository.cache_folder
                    message = f"The cache differs from the commits. Delete {folder}."
                    self.findings.report("cache", message, str(tip.key).encode())
                return

    def _check_commit(self, commit: Oid, is_log: bool, diff: CommitDiff | None) -> None:
        ancestry = self._reader.ancestry
        parents = diff.parents if diff else ancestry.parents(commit)
        if not parents and commit != root.COMMIT and commit not in ancestry.shallow:
            self.findings.report(
                "malformed", "History starts here, and not at the root commit.", commit
            )
        follows_a_signature = not self._after_a_signature.isdisjoint(parents)
        is_signed = self._objects.is_signed(commit)
        if is_signed:
            self.signed.append(commit)
        elif commit != root.COMMIT and not is_log and (self._must_be_signed or follows_a_signature):
            self.findings.report("signature", UNSIGNED, commit)
        if is_signed or follows_a_signature:
            self._after_a_signature.add(commit)
        if diff and diff.only_adds and not diff.has_other_files and len(parents) == 1:
            return  # Loading the conversation has read all that it adds.
        for change in changes_in(self._fresh, commit):
            if change.new and stat.S_IFMT(change.new[0]) in (stat.S_IFREG, stat.S_IFLNK):
                self._objects.blob(change.new[1])  # Raises if it is missing or damaged.
            if files.position_in(change.path) is not None and is_file(change.old):
                self._report_change(commit, change)

    def _report_change(self, commit: Oid, change: FileChange) -> None:
        """Report an edited or removed entry, only once: a merge repeats its parents' changes."""
        if change in self._reported or not change.old:
            return
        self._reported.add(change)
        try:
            entry_id = files.decode(self._objects.blob(change.old[1])).id
        except (ValueError, SessionError):
            entry_id = None
        author = self._objects.commit_text(commit).author.person.decode(errors="replace")
        kind: FindingKind = "edited" if is_file(change.new) else "removed"
        self.findings.report(kind, f"{author} {kind} {os.fsdecode(change.path)}.", commit, entry_id)
