"""`store.verify()`: checking history for damage, edits and bad signatures."""

import asyncio
import os
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from apeira import SessionError
from apeira_gitstore.format import files, root
from apeira_gitstore.history.commit_diff import is_file
from apeira_gitstore.history.commits import changes_in, oldest_first
from apeira_gitstore.history.git_history import GitHistory, RunBlocking
from apeira_gitstore.history.reader import Reader
from apeira_gitstore.history.ref_names import parse_ref
from apeira_gitstore.migrations import records_on_branches
from apeira_gitstore.progress import Progress, counted
from apeira_gitstore.repo.objects import DamagedObjectError, Oid
from apeira_gitstore.repo.repository import Repository
from apeira_gitstore.repo.signatures import signature_problems
from apeira_gitstore.repo.trees import FileChange

FindingKind = Literal[
    "damaged", "malformed", "edited", "removed", "rewritten", "erased", "signature", "cache"
]

_COMMITS_PER_COMMAND = 200


@dataclass(frozen=True, slots=True)
class Finding:
    """A fault, or a change to history, that `verify` found."""

    kind: FindingKind
    message: str
    commit: str | None = None
    entry_id: str | None = None


@dataclass
class Verification:
    """The result of `verify`. `holders` are the branches that contain the `against` commit."""

    findings: list[Finding] = field(default_factory=list)
    objects: int = 0
    commits: int = 0
    signed: int = 0
    holders: list[str] = field(default_factory=list)
    tips: dict[str, str] = field(default_factory=dict)


async def verify(
    run: RunBlocking, path: Path, against: str | None, signed: bool, progress: Progress | None
) -> Verification:
    def work(history: GitHistory) -> tuple[Verification, list[Oid]]:
        with tempfile.TemporaryDirectory() as empty_cache:
            check = _Check(history, Path(empty_cache), signed or history.writer.signs)
            check.run(against, progress)
        return check.result, check.signed

    result, commits = await run(work)
    for start in range(0, len(commits), _COMMITS_PER_COMMAND):
        batch = commits[start : start + _COMMITS_PER_COMMAND]
        problems = await asyncio.to_thread(signature_problems, path, batch)
        result.signed += len(batch) - len(problems)
        result.findings += (Finding("signature", why, name) for name, why in problems.items())
        if progress:
            progress(start + len(batch), len(commits))
    return result


class _Check:
    """One run of `verify`. It opens its own repository and reader, so as to trust no cache."""

    def __init__(self, history: GitHistory, empty_cache: Path, must_be_signed: bool) -> None:
        self.result = Verification()
        self.signed: list[Oid] = []
        self._history = history
        self._must_be_signed = must_be_signed
        self._repository = Repository(history.path)
        self._fresh = GitHistory(self._repository, None)
        self._objects = self._repository.objects
        self._reader = self._fresh.reader = Reader(self._repository, empty_cache)
        self._reported: set[object] = set()
        self._after_a_signature: set[Oid] = set()

    def run(self, against: str | None, progress: Progress | None) -> None:
        # Beside code, the objects that conversations use are rehashed as they are read.
        for name, raw in (
            () if self._history.ref_names.is_beside_code else self._objects.every_copy()
        ):
            self.result.objects += 1
            if raw is None:
                self._report("damaged", f"{name} does not match its hash.")
        commits: dict[Oid, None] = {}
        for ref, tip in self._tips():
            with self._reporting(tip):
                if self._reader.is_conversation(tip):
                    self._check_tip(ref, tip)
            with self._reporting(tip):
                if self._reader.is_conversation(tip):
                    commits |= dict.fromkeys(oldest_first(self._fresh, [tip]))
        self.result.commits = len(commits)
        for commit in counted(commits, progress):
            with self._reporting(commit):
                self._check_commit(commit)
        with self._reporting(root.COMMIT):
            self._report_erasures()
        if against is not None:
            self._check_against(against.lower())

    def _report_erasures(self) -> None:
        branches = [("", tip.encode(), None) for tip in self.result.tips.values()]
        for each in (
            records_on_branches(self._fresh, branches) | self._fresh.erasures.known()
        ).values():
            day = time.strftime("%Y-%m-%d", time.localtime(max(0, each.time // 1000) % 2**33))
            entries = f"{len(each.entries):,} {'entry' if len(each.entries) == 1 else 'entries'}"
            restored = f" {each.restored_by} restored them." if each.restored_by else ""
            done = "redacted" if each.kind == "redaction" else "purged"
            self._report(
                "erased", f"{each.author} {done} {entries} on {day} ({each.id}).{restored}"
            )

    def _tips(self) -> Iterator[tuple[str, Oid]]:
        for ref in self._history.refs():
            if not parse_ref(ref).remote and isinstance(
                tip := self._repository.refs.read(ref), bytes
            ):
                yield ref, tip

    def _check_tip(self, ref: str, tip: Oid) -> None:
        if ref.startswith(prefix := self._history.ref_names.branches):
            self.result.tips[ref.removeprefix(prefix)] = tip.decode()
        self._reader.refresh()
        if self._reader.load(tip).all_records() != self._history.reader.load(tip).all_records():
            folder = self._repository.cache_folder
            self._report("cache", f"The cache differs from the commits. Delete {folder}.", tip)

    def _check_commit(self, commit: Oid) -> None:
        ancestry = self._reader.ancestry
        parents = ancestry.parents(commit)
        if not parents and commit != root.COMMIT and commit not in ancestry.shallow:
            self._report("malformed", "History starts here, and not at the root commit.", commit)
        follows_a_signature = not self._after_a_signature.isdisjoint(parents)
        if is_signed := self._objects.commit_text(commit).is_signed:
            self.signed.append(commit)
        elif commit != root.COMMIT and (self._must_be_signed or follows_a_signature):
            self._report("signature", "It is not signed.", commit)
        if is_signed or follows_a_signature:
            self._after_a_signature.add(commit)
        for change in changes_in(self._fresh, commit):
            if change.new and stat.S_IFMT(change.new[0]) in (stat.S_IFREG, stat.S_IFLNK):
                self._objects.blob(change.new[1])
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
        self._report(kind, f"{author} {kind} {os.fsdecode(change.path)}.", commit, entry_id)

    def _check_against(self, noted: str) -> None:
        """Find the branches that contain a commit noted earlier, and report if none does."""
        if not 7 <= len(noted) <= 40 or noted.strip("0123456789abcdef"):
            raise SessionError("invalid_ref", "Give a commit's id, preferably all 40 digits.")
        commits = list(filter(None, map(self._objects.peel, self._objects.starting_with(noted))))
        ancestry = self._reader.ancestry
        with self._reporting(noted.encode()):
            self.result.holders = [
                name
                for name, tip in self.result.tips.items()
                if any(ancestry.contains(tip.encode(), commit) for commit in commits)
            ]
        if not self.result.holders:
            fate = self._fate_of(commits[0]) if commits else "It is not in this repository."
            self._report("rewritten", f"No branch contains it. {fate}", noted.encode())

    def _fate_of(self, commit: Oid) -> str:
        """Describe what became of the entries of a commit that is on no branch."""
        missing = set(self._reader.load(commit).all_records())
        for tip in self.result.tips.values():
            with self._reporting(tip.encode()):
                missing.difference_update(self._reader.load(tip.encode()).all_records())
        if not missing:
            return "Its entries are all there, unchanged, as after a pull or a rebase."
        ids = sorted(record.id for record in missing)
        return f"Entries changed or gone: {', '.join(ids[:5])}{', …' * bool(ids[5:])}."

    @contextmanager
    def _reporting(self, commit: Oid) -> Iterator[None]:
        try:
            yield
        except SessionError as error:
            kind: FindingKind = "damaged" if isinstance(error, DamagedObjectError) else "malformed"
            self._report(kind, str(error), commit)

    def _report(
        self,
        kind: FindingKind,
        message: str,
        commit: Oid | None = None,
        entry_id: str | None = None,
    ) -> None:
        finding = Finding(kind, message, commit.decode() if commit else None, entry_id)
        if finding not in self._reported:
            self._reported.add(finding)
            self.result.findings.append(finding)
