"""`store.verify()`: checking history for damage, edits and bad signatures."""

import asyncio
import os
import re
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from apeira import SessionError
from apeira_gitstore.checks.anchoring import Comparison
from apeira_gitstore.format import files, root
from apeira_gitstore.format.anchor import Anchor
from apeira_gitstore.format.erasure_record import ErasureRecord, Kind
from apeira_gitstore.history.commit_diff import is_file
from apeira_gitstore.history.commits import changes_in, oldest_first
from apeira_gitstore.history.git_history import GitHistory, RunBlocking
from apeira_gitstore.history.reader import Reader
from apeira_gitstore.history.ref_names import ERASURES, LOGS, parse_ref, tracking_ref
from apeira_gitstore.migrations import records_on_branches
from apeira_gitstore.progress import Progress, counted
from apeira_gitstore.repo.objects import DamagedObjectError, Oid
from apeira_gitstore.repo.repository import Repository
from apeira_gitstore.repo.signatures import signature_problems
from apeira_gitstore.repo.trees import FileChange

FindingKind = Literal[
    "damaged", "malformed", "edited", "removed", "rewritten", "signature", "cache"
]

_COMMITS_PER_COMMAND = 200
_UNSIGNED = "It is not signed."
_COMMIT = re.compile("[0-9a-fA-F]{7,40}")


@dataclass(frozen=True, slots=True)
class Finding:
    """A fault, or a change to history, that `verify` found."""

    kind: FindingKind
    message: str
    commit: str | None = None
    entry_id: str | None = None


@dataclass(frozen=True, slots=True)
class RecordedErasure:
    """An erasure whose record counts. `time` is in milliseconds, and `entries` are ids."""

    id: str
    kind: Kind
    author: str
    time: int
    entries: list[str]
    restored_by: str | None


@dataclass
class Verification:
    """The result of `verify`.

    `holders` are the branches that contain the `against` commit. `anchored` counts the entries that
    the `against` anchor covers.
    """

    findings: list[Finding] = field(default_factory=list)
    objects: int = 0
    commits: int = 0
    signed: int = 0
    holders: list[str] = field(default_factory=list)
    tips: dict[str, str] = field(default_factory=dict)
    erasures: list[RecordedErasure] = field(default_factory=list)
    anchored: int | None = None


async def verify(
    run: RunBlocking,
    path: Path,
    against: str | os.PathLike[str] | None,
    signed: bool,
    progress: Progress | None,
) -> Verification:
    def work(history: GitHistory) -> tuple[Verification, list[Oid]]:
        with tempfile.TemporaryDirectory() as empty_cache:
            check = _Check(history, Path(empty_cache), signed or history.writer.signs)
            check.run(_anchor_or_commit(against), progress)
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


def _anchor_or_commit(against: str | os.PathLike[str] | None) -> Anchor | str | None:
    if isinstance(against, str) and "{" in against:
        return Anchor.parse(against, "The text")
    if against is None or (isinstance(against, str) and _COMMIT.fullmatch(against)):
        return against
    try:
        return Anchor.parse(Path(against).read_bytes(), os.fspath(against))
    except OSError as error:
        raise SessionError(
            "invalid_ref",
            f"Cannot read {os.fspath(against)[:200]!r}: {error.strerror}. Give an anchor's file, "
            "or a commit's id, preferably all 40 digits.",
        ) from error


class _Check:
    """One run of `verify`. It opens its own repository and reader, so as to trust no cache."""

    def __init__(self, history: GitHistory, empty_cache: Path, must_be_signed: bool) -> None:
        self.result = Verification()
        self.signed: list[Oid] = []
        self._history = history
        self._must_be_signed = must_be_signed
        self._repository = Repository(history.path)
        self._fresh = history.within(None).on(self._repository, sign=False)
        self._objects = self._repository.objects
        self._reader = self._fresh.reader = Reader(self._repository, empty_cache)
        self._reported: set[object] = set()
        self._after_a_signature: set[Oid] = set()

    def run(self, against: Anchor | str | None, progress: Progress | None) -> None:
        # Beside code, the objects that conversations use are rehashed as they are read.
        for name, raw in (
            () if self._history.ref_names.is_beside_code else self._objects.every_copy()
        ):
            self.result.objects += 1
            if raw is None:
                self._report("damaged", f"{name} does not match its hash.")
        commits: dict[Oid, bool] = {}  # With whether only logs have it, which each clone writes.
        for ref, tip in self._tips():
            with self._reporting(tip):
                if self._reader.is_conversation(tip):
                    self._check_tip(ref, tip)
            with self._reporting(tip):
                if self._reader.is_conversation(tip):
                    is_log = parse_ref(ref).kind in LOGS
                    for commit in oldest_first(self._fresh, [tip]):
                        commits[commit] = is_log and commits.get(commit, True)
        self.result.commits = len(commits)
        for commit in counted(commits, progress):
            with self._reporting(commit):
                self._check_commit(commit, is_log=commits[commit])
        signs = self._must_be_signed or bool(self.signed)
        signs |= isinstance(against, Anchor) and against.is_signed
        erasures: list[ErasureRecord] = []
        with self._reporting(root.COMMIT):
            erasures = self._check_erasures(signs)
        if isinstance(against, Anchor):
            self._check_anchor(against, erasures)
        elif against is not None:
            self._check_against(against.lower())

    def _check_erasures(self, must_be_signed: bool) -> list[ErasureRecord]:
        """List the erasures, and return the records of those that count."""
        branches = [("", tip.encode(), None) for tip in self.result.tips.values()]
        # Release 0.2's are commits of the branches, whose signatures are checked there.
        records = records_on_branches(self._fresh, branches)
        refs, erasures = self._repository.refs, self._fresh.erasures
        places = [(tracking_ref(ERASURES, each), erasures.on(each)) for each in refs.remotes()]
        commits = {
            id: (record, commit)
            for folder, found in (*places, (ERASURES, erasures.own()))
            for id, record in found.items()
            if (commit := refs.resolve(folder + id))
        }
        tips = [commit for _, commit in commits.values()] if must_be_signed else []
        problems: dict[str, str] = {}
        for start in range(0, len(tips), _COMMITS_PER_COMMAND):
            problems |= signature_problems(self._history.path, tips[start:][:_COMMITS_PER_COMMAND])
        for id, (record, commit) in commits.items():
            if problem := problems.get(commit.decode()):
                why = problem if self._objects.commit_text(commit).is_signed else _UNSIGNED
                self._report("signature", f"The erasure {id} explains nothing. {why}", commit)
            else:
                records[id] = record
        self.result.erasures = [
            RecordedErasure(e.id, e.kind, e.author, e.time, sorted(e.entries), e.restored_by)
            for e in sorted(records.values(), key=lambda each: each.time)
        ]
        return list(records.values())

    def _check_anchor(self, anchor: Anchor, erasures: list[ErasureRecord]) -> None:
        """Compare the entries with an anchor, which then alone says what counts as a change."""
        findings = self.result.findings
        findings[:] = (each for each in findings if each.kind not in ("edited", "removed"))
        self.result.anchored = len(set[str]().union(*anchor.conversations))
        for kind, message, entry_id in Comparison(self._fresh, anchor).differences(erasures):
            findings.append(Finding(kind, message, None, entry_id))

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

    def _check_commit(self, commit: Oid, is_log: bool) -> None:
        ancestry = self._reader.ancestry
        parents = ancestry.parents(commit)
        if not parents and commit != root.COMMIT and commit not in ancestry.shallow:
            self._report("malformed", "History starts here, and not at the root commit.", commit)
        follows_a_signature = not self._after_a_signature.isdisjoint(parents)
        if is_signed := self._objects.commit_text(commit).is_signed:
            self.signed.append(commit)
        elif commit != root.COMMIT and not is_log and (self._must_be_signed or follows_a_signature):
            self._report("signature", _UNSIGNED, commit)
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
