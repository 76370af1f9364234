"""`store.verify()`: checking history for damage, edits and bad signatures."""

import asyncio
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from apeira import SessionError
from apeira_gitstore.checks.anchors import Comparison
from apeira_gitstore.checks.findings import UNSIGNED, Finding, Findings
from apeira_gitstore.checks.integrity import check_piece, without_caches
from apeira_gitstore.format import root
from apeira_gitstore.format.anchor import Anchor
from apeira_gitstore.format.erasure_record import ErasureRecord, Kind
from apeira_gitstore.history.git_history import GitHistory, RunBlocking
from apeira_gitstore.history.parallel import in_batches, map_over
from apeira_gitstore.history.ref_names import ERASURES, parse_ref, tracking_ref
from apeira_gitstore.migrations import records_on_branches
from apeira_gitstore.progress import Progress
from apeira_gitstore.repo.object_lookup import Share
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.signatures import signature_problems

_COMMITS_PER_COMMAND = 200
_CONVERSATIONS_PER_PIECE = 200
_BINARY_ID_BYTES = 20
_COMMIT = re.compile("[0-9a-fA-F]{7,40}")


@dataclass(frozen=True, slots=True)
class RecordedErasure:
    """An erasure with a valid record. `time` is in milliseconds, and `entries` are ids."""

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
    the `against` anchor covers, and `unanchored` those that it does not. `inserted` are the ids of
    those that come before an anchored entry. `other_changes` counts the commits that edit or remove
    an entry, which against an anchor are no findings by themselves.
    """

    findings: list[Finding] = field(default_factory=list)
    objects: int = 0
    commits: int = 0
    signed: int = 0
    holders: list[str] = field(default_factory=list)
    tips: dict[str, str] = field(default_factory=dict)
    erasures: list[RecordedErasure] = field(default_factory=list)
    anchored: int | None = None
    unanchored: int = 0
    inserted: list[str] = field(default_factory=list)
    other_changes: int = 0


async def verify(
    run: RunBlocking,
    path: Path,
    against: str | os.PathLike[str] | None,
    signed: bool,
    progress: Progress | None,
) -> Verification:
    def work(history: GitHistory) -> tuple[Verification, list[Oid]]:
        check = _Check(history, signed or history.writer.signs)
        check.run(_anchor_or_commit(against), progress)
        return check.result, list(check.signed)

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

    def __init__(self, history: GitHistory, must_be_signed: bool) -> None:
        self.result = Verification()
        self.signed: dict[Oid, None] = {}
        self._history = history
        self._fresh = without_caches(history)
        self._must_be_signed = must_be_signed
        self._repository = self._fresh.repository
        self._reader = self._fresh.reader
        self._objects = self._repository.objects
        self._findings = Findings()
        self._may_have_old_records: set[Oid] = set()  # Tips, with records from release 0.2.

    def run(self, against: Anchor | str | None, progress: Progress | None) -> None:
        self._check_objects_and_histories(progress)
        was_signed = isinstance(against, Anchor) and against.is_signed
        uses_signatures = self._must_be_signed or bool(self.signed) or was_signed
        erasures: list[ErasureRecord] = []
        with self._findings.reporting(root.COMMIT):
            erasures = self._check_erasures(must_be_signed=uses_signatures)
        if isinstance(against, Anchor):
            self._check_anchor(against, erasures)
        elif against is not None:
            self._check_against(against.lower())
        self.result.findings = list(self._findings.found)

    def _check_objects_and_histories(self, progress: Progress | None) -> None:
        history = self._history
        conversations: defaultdict[str, dict[str, Oid]] = defaultdict(dict)
        for ref, tip in self._tips():
            conversations[parse_ref(ref).namespace][ref] = tip
            with suppress(SessionError):  # The check of its history reports that.
                if ref.startswith(history.ref_names.branches) and self._reader.is_conversation(tip):
                    self.result.tips[ref.removeprefix(history.ref_names.branches)] = tip.decode()
        # Beside code, the objects that conversations use are rehashed as they are read.
        shares = [] if history.ref_names.is_beside_code else self._objects.shares()
        pieces: list[Share | Sequence[dict[str, Oid]]]
        pieces = [*shares, *in_batches(list(conversations.values()), _CONVERSATIONS_PER_PIECE)]
        work = partial(check_piece, must_be_signed=self._must_be_signed)
        commits: set[bytes] = set()
        for done, checked in enumerate(map_over(history, work, pieces), 1):
            self._findings.found |= dict.fromkeys(checked.findings)
            self.signed |= dict.fromkeys(checked.signed)
            self._may_have_old_records.update(checked.with_old_records)
            self.result.objects += checked.objects
            starts = range(0, len(checked.commits), _BINARY_ID_BYTES)
            commits.update(checked.commits[at : at + _BINARY_ID_BYTES] for at in starts)
            if progress:
                progress(done, len(pieces))
        self.result.commits = len(commits)

    def _check_erasures(self, must_be_signed: bool) -> list[ErasureRecord]:
        """List the erasures in the result, and return the records of the valid ones."""
        branch_tips = (tip.encode() for tip in self.result.tips.values())
        branches = [("", tip, None) for tip in branch_tips if tip in self._may_have_old_records]
        # Release 0.2 wrote records as commits on the branches, whose signatures are checked there.
        records = records_on_branches(self._fresh, branches)
        commits = self._record_commits()
        problems: dict[str, str] = {}
        if must_be_signed:
            tips = [commit for _, commit in commits.values()]
            for start in range(0, len(tips), _COMMITS_PER_COMMAND):
                batch = tips[start : start + _COMMITS_PER_COMMAND]
                problems |= signature_problems(self._history.path, batch)
        for id, (record, commit) in commits.items():
            if problem := problems.get(commit.decode()):
                why = problem if self._objects.is_signed(commit) else UNSIGNED
                self._findings.report(
                    "signature", f"The erasure {id} explains nothing. {why}", commit
                )
            else:
                records[id] = record
        self.result.erasures = [
            RecordedErasure(e.id, e.kind, e.author, e.time, sorted(e.entries), e.restored_by)
            for e in sorted(records.values(), key=lambda each: each.time)
        ]
        return list(records.values())

    def _record_commits(self) -> dict[str, tuple[ErasureRecord, Oid]]:
        """Map each erasure's id to its record and commit. Our own copy wins over a fetched one."""
        refs = self._repository.refs
        erasures = self._fresh.erasures
        places = [(tracking_ref(ERASURES, each), erasures.on(each)) for each in refs.remotes()]
        places.append((ERASURES, erasures.own()))
        found = {}
        for folder, records in places:
            for id, record in records.items():
                if commit := refs.resolve(folder + id):
                    found[id] = (record, commit)
        return found

    def _check_anchor(self, anchor: Anchor, erasures: list[ErasureRecord]) -> None:
        """Compare the entries with an anchor, which then alone says what counts as a change."""
        others = [each for each in self._findings.found if each.kind not in ("edited", "removed")]
        self.result.other_changes = len(self._findings.found) - len(others)
        self._findings.found = dict.fromkeys(others)
        self.result.anchored = len(set[str]().union(*anchor.conversations))
        comparison = Comparison(self._fresh, anchor)
        self.result.unanchored = len(comparison.added)
        self.result.inserted = sorted(comparison.inserted)
        for kind, message, entry_id in comparison.differences(erasures):
            self._findings.report(kind, message, None, entry_id)

    def _tips(self) -> Iterator[tuple[str, Oid]]:
        for ref in self._history.refs():
            if parse_ref(ref).remote:
                continue
            tip = self._repository.refs.read(ref)
            if isinstance(tip, bytes):
                yield ref, tip

    def _check_against(self, noted: str) -> None:
        """Find the branches that contain a commit noted earlier, and report if none does."""
        peeled = map(self._objects.peel, self._objects.starting_with(noted))
        commits = [commit for commit in peeled if commit]
        ancestry = self._reader.ancestry
        with self._findings.reporting(noted.encode()):
            self.result.holders = [
                name
                for name, tip in self.result.tips.items()
                if any(ancestry.contains(tip.encode(), commit) for commit in commits)
            ]
        if not self.result.holders:
            fate = self._fate_of(commits[0]) if commits else "It is not in this repository."
            self._findings.report("rewritten", f"No branch contains it. {fate}", noted.encode())

    def _fate_of(self, commit: Oid) -> str:
        """Describe what became of the entries of a commit that is on no branch."""
        missing = set(self._reader.load(commit).all_records())
        for tip in self.result.tips.values():
            with self._findings.reporting(tip.encode()):
                missing.difference_update(self._reader.load(tip.encode()).all_records())
        if not missing:
            return "Its entries are all there, unchanged, as after a pull or a rebase."
        ids = sorted(record.id for record in missing)
        more = ", …" if len(ids) > 5 else ""
        return f"Entries changed or gone: {', '.join(ids[:5])}{more}."
