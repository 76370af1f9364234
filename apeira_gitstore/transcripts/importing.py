"""Importing transcript files into a store."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from apeira import SessionError, create_session
from apeira.backend import nodes_of
from apeira_gitstore.catalog.catalog import Catalog
from apeira_gitstore.catalog.counts import REQUESTS, TOTALS
from apeira_gitstore.catalog.edits import EDITED_FILES, EDITS
from apeira_gitstore.catalog.failures import FAILURES
from apeira_gitstore.catalog.summaries import SUMMARIES
from apeira_gitstore.catalog.texts import TEXTS
from apeira_gitstore.catalog.words import PASSAGES, WORDS
from apeira_gitstore.checks.scanned import note_scanned
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.parallel import map_over
from apeira_gitstore.progress import Progress
from apeira_gitstore.sources.common.conversation import Conversation, Log
from apeira_gitstore.sources.common.lookalikes import checked_conversations
from apeira_gitstore.sources.common.source_file import ImportContext, NeedsWholeFile, SourceFile
from apeira_gitstore.sources.registry import FORMATS, PROGRAMS
from apeira_gitstore.store.git_store import GitStore
from apeira_gitstore.transcripts.families import families
from apeira_gitstore.transcripts.import_notes import FileNote, ImportNotes, checksum_of, stamp_of
from apeira_gitstore.transcripts.import_plan import ImportPlan
from apeira_gitstore.transcripts.importer import Imported, Importer
from apeira_gitstore.transcripts.locations import Locations
from apeira_gitstore.transcripts.screening import masked, masking_patterns, without_personal_context

PARALLEL_BYTES = 2**24

_SECTIONS = (SUMMARIES, TOTALS, REQUESTS, TEXTS, WORDS, PASSAGES, EDITS, EDITED_FILES, FAILURES)
_PARTS_AHEAD = 12
_BATCH_ENTRIES = 8000
_BATCH_BYTES = 2**24


@dataclass
class ImportReport:
    """`left_out` counts what a person would miss, and `bookkeeping` the programs' own records.

    `failures` are the `problems` that kept a whole file or conversation out. `set_aside` are the
    files that the plan's `is_excluded` kept out.
    """

    changed: list[Imported] = field(default_factory=list)
    unchanged: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    bookkeeping: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    masked: int = 0
    set_aside: list[str] = field(default_factory=list)

    def fail(self, problem: str) -> None:
        self.problems.append(problem)
        self.failures.append(problem)

    def add(self, other: "ImportReport") -> None:
        self.changed += other.changed
        self.unchanged += other.unchanged
        self.left_out += other.left_out
        self.bookkeeping += other.bookkeeping
        self.problems += other.problems
        self.failures += other.failures
        self.masked += other.masked
        self.set_aside += other.set_aside


async def import_files(
    store: GitStore, plan: ImportPlan, progress: Progress | None = None
) -> ImportReport:
    """Import the planned files. Each conversation is written whole or not at all."""
    report = ImportReport(problems=list(plan.problems))
    report.bookkeeping += {"file that is not a transcript": plan.skipped}
    steps = await store.backend.run(lambda history: _steps(history, plan, report, progress))
    try:
        while await store.backend.run(lambda _: next(steps, False)):
            pass
    finally:
        await store.backend.run(lambda _: steps.close())
    return report


def _steps(
    history: GitHistory, plan: ImportPlan, report: ImportReport, progress: Progress | None
) -> Generator[bool, None, None]:
    """Do an import, pausing now and then so that it can be cancelled.

    Much that is new is shared out among processes, each of which imports some families of files.
    """
    rest = _in_order(plan.files)
    done, total = 0, sum(rest.values())
    seen: set[str] = set()
    parts = _parts(history, plan, rest)
    outcomes = map_over(history, _import_part, parts, True)
    for part, (its_report, its_conversations) in zip(parts, outcomes, strict=True):
        report.add(its_report)
        seen |= its_conversations
        done += sum(map(rest.pop, part.files))
        if progress:
            progress(done, total)
        yield True
    run = _Import(history, plan, progress and (lambda more: progress(done + more, total)))
    yield from run.steps(rest)
    report.add(run.report)
    report.unchanged = len((seen | run.seen) - {each.namespace for each in report.changed})


def _parts(history: GitHistory, plan: ImportPlan, sizes: dict[Path, int]) -> list[ImportPlan]:
    """Split the files that no import has seen into plans, if they are enough to be worth it."""
    if sum(sizes.values()) < PARALLEL_BYTES or history.writer.signs:
        return []
    notes = ImportNotes(Catalog(history), history)
    new = {path: size for path, size in sizes.items() if not notes.read(path)}
    if sum(new.values()) < PARALLEL_BYTES:
        return []
    groups: list[list[Path]] = []
    left, room = sum(new.values()), 0
    for family in families(new, plan.files):
        if room <= 0:  # The parts get smaller, so that the workers finish together.
            groups.append([])
            room = max(left // _PARTS_AHEAD, PARALLEL_BYTES // 4)
        groups[-1] += family
        size = sum(map(new.__getitem__, family))
        left, room = left - size, room - size
    return [plan.part(each) for each in groups]


def _import_part(history: GitHistory, plan: ImportPlan) -> tuple[ImportReport, set[str]]:
    run = _Import(history, plan, None)
    for _ in run.steps(_in_order(plan.files)):
        history.reader.forget()
    return run.report, run.seen


async def check_out_first(store: GitStore, report: ImportReport) -> None:
    """Check out an imported conversation, so that `log`, `chat` and Git have something to show."""
    for name in (each.namespace for each in report.changed if each.namespace):
        info = await store.conversation(name).info()
        if info and info.active_branch and "parent" not in info.meta:
            await create_session(store).checkout(f"{name}/{info.active_branch}")
            return


@dataclass
class _File:
    """A file that has been opened. Its note is written once all that it holds is stored."""

    source: SourceFile
    note: FileNote
    is_complete: bool = True


class _Import:
    """Reads files, and stores their conversations in batches, to wait for the disk less."""

    def __init__(
        self, history: GitHistory, plan: ImportPlan, on_read: Callable[[int], None] | None
    ) -> None:
        self.report = ImportReport()
        self._history, self._plan, self._on_read = history, plan, on_read
        self._importer = Importer(history, self.report.left_out, plan.erased_elsewhere)
        self._catalog = Catalog(history)
        self._notes = ImportNotes(self._catalog, history)
        self._locations = Locations(history)
        self._names = self._locations.namespaces
        self._context = ImportContext(plan.files.keys(), self._locations.known_name)
        self._batch: list[tuple[Conversation, _File]] = []
        self._batch_size = 0.0  # As a share of the limit.
        self._finished: list[_File] = []
        self.seen: set[str] = set()
        self._patterns = masking_patterns(history)

    def steps(self, sizes: dict[Path, int]) -> Iterator[bool]:
        """Import these files, pausing after each batch."""
        done = 0
        for path, size in sizes.items():
            source = SourceFile(path, self._context, self._progress_in(done, size))
            yield from self._import(source, may_skip=True)
            done += size
        self._flush()

    def _import(self, source: SourceFile, *, may_skip: bool) -> Iterator[bool]:
        format = self._plan.files[source.path]
        file, last_import = None, None
        with source.reporting("The file"):
            stamp, size = stamp_of(source, format)
            last_import = self._last_import_of(source.path) if may_skip else None
            if last_import and last_import.stamp == stamp:
                self.seen.update(last_import.conversations)
                source.problems += last_import.problems
            else:
                if last_import and _has_only_grown(source.path, size, last_import):
                    source.bookmark = last_import.bookmark
                checksum = checksum_of(source.path, size)
                file = _File(source, FileNote(stamp, size, checksum, [], [], None))
        if file is None:
            self._report_problems(source, is_stored=bool(last_import and last_import.conversations))
            return
        try:
            for conversation in _read(source, format):
                self._add(conversation, file)
                if self._batch_size >= 1:
                    self._flush()
                    yield True
        except NeedsWholeFile:
            yield from self._import(
                SourceFile(source.path, self._context, source.on_read), may_skip=False
            )
        else:
            self._finished.append(file)

    def _last_import_of(self, path: Path) -> FileNote | None:
        """Return a file's note, unless one of its conversations has left the store since."""
        note = self._notes.read(path)
        return note if note and self._names.issuperset(note.conversations) else None

    def _add(self, found: Conversation | Log, file: _File) -> None:
        locations, is_excluded = self._locations, self._plan.is_excluded
        if is_excluded and is_excluded(file.source.folders):
            self.report.set_aside.append(str(file.source.path))
            if not self._plan.is_shared:
                self.report.left_out["session that went on in an excluded project"] += 1
            file.is_complete = False
            return
        if isinstance(found, Conversation) and found.branch:  # Resumed: it names its namespace.
            name = locations.follow_renames(self._history.ref_names.relative(found.name))
        else:
            name = locations.namespace_of(found.name)
        if isinstance(found, Log):
            log = replace(found, name=name)
            self._attempt(
                name, file, lambda: self._importer.store_log(log, len(self._plan.files) == 1)
            )
            return
        path = file.source.path
        format = self._plan.files[path]
        if FORMATS[format].is_from_an_agent:
            found = self._screened(found, file.source)
        meta = found.meta
        if format in PROGRAMS:
            meta = meta | self._plan.meta_of(path, format)
            inside = f"{meta.get('folder')}/"
            meta["other_folders"] = sorted(
                each for each in file.source.folders if not f"{each}/".startswith(inside)
            )
        if meta.get("parent"):
            meta["parent"] = locations.namespace_of(meta["parent"])
        conversation = replace(found, name=name, meta=meta)
        if conversation.is_tail:
            self._attempt(name, file, lambda: self._importer.store(conversation))
        else:
            records = [each for node in nodes_of(conversation.tips) for each in node.records]
            self._batch_size += len(records) / _BATCH_ENTRIES
            self._batch_size += sum(len(each.data) for each in records) / _BATCH_BYTES
            self._batch.append((conversation, file))

    def _screened(self, conversation: Conversation, source: SourceFile) -> Conversation:
        if self._plan.is_shared:
            conversation = without_personal_context(conversation)
        if self._patterns is None:
            return conversation
        conversation, credentials = masked(conversation, self._patterns)
        if credentials:
            self.report.masked += credentials
            source.next_bookmark = None  # Later turns may repeat one where no rule would find it.
        return conversation

    def _flush(self) -> None:
        # An original comes before its forks, so that it gets `main`.
        batch = sorted(self._batch, key=lambda each: (each[0].began, each[0].updated))
        self._batch, self._batch_size = [], 0
        # The first file of each new conversation is stored in one transaction with the others.
        new: dict[str, tuple[Conversation, _File]] = {}
        for conversation, file in batch:
            if conversation.name and conversation.name not in self._names:
                new.setdefault(conversation.name, (conversation, file))
        outcomes = self._importer.store_new([each for each, _ in new.values()])
        stored = set()
        if outcomes:
            for outcome, (conversation, file) in zip(outcomes, new.values(), strict=True):
                self._record(outcome, file)
                stored.add(id(conversation))
        for conversation, file in batch:
            if id(conversation) not in stored:
                self._attempt(conversation.name, file, partial(self._importer.store, conversation))
        if outcomes:
            self._add_to_catalog([each.namespace for each in outcomes if each])
        if self._importer.scanned:
            note_scanned(self._catalog, self._history, self._importer.scanned, self._patterns or [])
            self._importer.scanned.clear()
        finished, self._finished = self._finished, []
        notes = {each.source.path: self._finish(each) for each in finished}
        self._notes.write({path: note for path, note in notes.items() if note})

    def _add_to_catalog(self, names: list[str]) -> None:
        """Catalog new conversations while they are loaded, which saves reading them back."""
        namespaces = list(map(self._history.ref_names.absolute, names))
        Catalog(self._history).add_loaded(_SECTIONS, namespaces)

    def _attempt(self, name: str, file: _File, store: Callable[[], Imported | None]) -> None:
        try:
            self._record(store(), file)
        except SessionError as error:
            if error.code == "storage":
                raise
            file.source.problems.append(f"The conversation {name} was skipped: {error}")
            file.is_complete = False

    def _record(self, outcome: Imported | None, file: _File) -> None:
        if outcome:
            self._names.add(outcome.namespace)
            self.seen.add(outcome.namespace)
            file.note.conversations.append(outcome.namespace)
            if outcome.branches or outcome.entries:
                self.report.changed.append(outcome)

    def _finish(self, file: _File) -> FileNote | None:
        source = file.source
        self.report.left_out += source.left_out
        self.report.bookkeeping += source.bookkeeping
        self._report_problems(source, file.is_complete and bool(file.note.conversations))
        bookmark = source.next_bookmark if file.note.conversations else None
        note = replace(file.note, problems=source.problems, bookmark=bookmark)
        return note if file.is_complete else None

    def _report_problems(self, source: SourceFile, is_stored: bool) -> None:
        problems = [f"{source.path}: {each}" for each in source.problems]
        self.report.problems += problems
        if not is_stored:
            self.report.failures += problems

    def _progress_in(self, done: int, size: int) -> Callable[[int], None]:
        on_read = self._on_read
        return lambda offset: on_read(done + min(offset, size)) if on_read else None


def _has_only_grown(path: Path, size: int, last_import: FileNote) -> bool:
    if size <= last_import.size or last_import.problems or path.suffix == ".zst":
        return False
    return last_import.checksum == checksum_of(path, last_import.size)


def _read(source: SourceFile, format: str) -> Iterator[Conversation | Log]:
    with source.reporting("The rest of the file"):
        yield from checked_conversations(FORMATS[format], source)


def _in_order(files: dict[Path, str]) -> dict[Path, int]:
    """Give the files' sizes, oldest file first, but those of subagents last."""
    revisions = {}
    for path, format in files.items():
        with suppress(OSError):  # It has gone since.
            revisions[path] = FORMATS[format].revision(path)
    order = sorted(revisions, key=lambda p: (p.name.startswith("agent-"), revisions[p].written))
    return {path: revisions[path].size for path in order}
