"""Importing transcript files into a store."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from apeira import SessionError, create_session
from apeira.backend import nodes_of
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.progress import Progress
from apeira_gitstore.store.git_store import GitStore
from apeira_gitstore.transcripts.conversation import Conversation, Log
from apeira_gitstore.transcripts.file_notes import FileNote, FileNotes, checksum_of, stamp_of
from apeira_gitstore.transcripts.formats import CODING_AGENTS, FORMATS, ImportPlan
from apeira_gitstore.transcripts.locations import Locations
from apeira_gitstore.transcripts.screening import masked, masking_patterns, without_personal_context
from apeira_gitstore.transcripts.source import ImportContext, NeedsWholeFile, Source
from apeira_gitstore.transcripts.storing import Imported, Importer

_BATCH_ENTRIES = 4000
_BATCH_BYTES = 2**24


@dataclass
class ImportReport:
    """`left_out` counts what a person would miss, and `bookkeeping` the programs' own records.

    `failures` are the `problems` that kept a whole file or conversation out.
    """

    changed: list[Imported] = field(default_factory=list)
    unchanged: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    bookkeeping: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    masked: int = 0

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


async def import_files(
    store: GitStore, plan: ImportPlan, progress: Progress | None = None
) -> ImportReport:
    """Import the planned files. Each conversation is written whole or not at all."""
    run = await store.backend.run(lambda history: _Import(history, plan, progress))
    steps = run.steps()
    while await store.backend.run(lambda _: next(steps, False)):
        pass
    return run.report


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

    source: Source
    note: FileNote
    is_complete: bool = True


class _Import:
    """Reads files, and stores their conversations in batches, to wait for the disk less."""

    def __init__(self, history: GitHistory, plan: ImportPlan, progress: Progress | None) -> None:
        self.report = ImportReport(problems=list(plan.problems))
        self.report.bookkeeping += {"file that is not a transcript": plan.skipped}
        self._history, self._plan, self._progress = history, plan, progress
        self._importer = Importer(history, self.report.left_out, plan.erased_elsewhere)
        self._notes = FileNotes(history.cache_files(), history.ref_names.namespace)
        self._locations = Locations(history)
        self._names = self._locations.namespaces
        self._context = ImportContext(plan.files.keys(), self._locations.known_name)
        self._batch: list[tuple[Conversation, _File]] = []
        self._batch_size = 0.0  # As a share of the limit.
        self._finished: list[_File] = []
        self._seen: set[str] = set()
        self._patterns = masking_patterns(history)

    def steps(self) -> Iterator[bool]:
        """Do the import, pausing after each batch so that it can be cancelled."""
        files = _in_order(self._plan.files)
        done, total = 0, sum(files.values())
        for path, size in files.items():
            source = Source(path, self._context, self._progress_in(done, size, total))
            yield from self._import(source, may_skip=True)
            done += size
        self._flush()
        self.report.unchanged = len(self._seen - {each.namespace for each in self.report.changed})

    def _import(self, source: Source, *, may_skip: bool) -> Iterator[bool]:
        format, file, old = self._plan.files[source.path], None, None
        with source.reporting("The file"):
            stamp, size = stamp_of(source, format)
            old = self._notes.read(source.path) if may_skip else None
            old = old if old and self._names.issuperset(old.conversations) else None
            if old and old.stamp == stamp:
                self._seen.update(old.conversations)
                source.problems += old.problems
            else:
                if old and old.size < size and not old.problems and source.path.suffix != ".zst":
                    is_appended = old.checksum == checksum_of(source.path, old.size)
                    source.bookmark = old.bookmark if is_appended else None
                file = _File(
                    source, FileNote(stamp, size, checksum_of(source.path, size), [], [], None)
                )
        if file is None:
            self._report_problems(source, is_stored=bool(old and old.conversations))
            return
        try:
            for conversation in _read(source, format):
                self._add(conversation, file)
                if self._batch_size >= 1:
                    self._flush()
                    yield True
        except NeedsWholeFile:
            yield from self._import(
                Source(source.path, self._context, source.on_read), may_skip=False
            )
        else:
            self._finished.append(file)

    def _add(self, found: Conversation | Log, file: _File) -> None:
        locations = self._locations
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
        meta = found.meta
        if (format := self._plan.files[path]) in CODING_AGENTS:
            found = self._screened(found, file.source)
            meta = found.meta | self._plan.meta_of(path, format)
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

    def _screened(self, conversation: Conversation, source: Source) -> Conversation:
        if self._plan.is_shared:
            conversation = without_personal_context(conversation)
        if self._patterns is None:
            return conversation
        conversation, credentials = masked(conversation, self._patterns)
        if credentials:
            self.report.masked += credentials
            source.next_bookmark = None  # Later turns may repeat one, with nothing to tell it by.
        return conversation

    def _flush(self) -> None:
        # An original comes before its forks, so that it gets `main`.
        batch = sorted(self._batch, key=lambda each: (each[0].began, each[0].updated))
        self._batch, self._batch_size = [], 0
        new: dict[str, tuple[Conversation, _File]] = {}
        for pair in batch:
            if pair[0].name and pair[0].name not in self._names:
                new.setdefault(pair[0].name, pair)
        if outcomes := self._importer.store_new([each for each, _ in new.values()]):
            for outcome, (_, file) in zip(outcomes, new.values(), strict=True):
                self._record(outcome, file)
        for pair in batch:
            conversation, file = pair
            if not (outcomes and new.get(conversation.name) is pair):
                self._attempt(conversation.name, file, lambda: self._importer.store(conversation))  # noqa: B023
        while self._finished:
            self._finish(self._finished.pop(0))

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
            self._seen.add(outcome.namespace)
            file.note.conversations.append(outcome.namespace)
            self.report.changed += [outcome] * bool(outcome.branches or outcome.entries)

    def _finish(self, file: _File) -> None:
        source = file.source
        self.report.left_out += source.left_out
        self.report.bookkeeping += source.bookkeeping
        self._report_problems(source, file.is_complete and bool(file.note.conversations))
        if file.is_complete:
            bookmark = source.next_bookmark if file.note.conversations else None
            note = replace(file.note, problems=source.problems, bookmark=bookmark)
            self._notes.write(source.path, note)

    def _report_problems(self, source: Source, is_stored: bool) -> None:
        problems = [f"{source.path}: {each}" for each in source.problems]
        self.report.problems += problems
        self.report.failures += [] if is_stored else problems

    def _progress_in(self, done: int, size: int, total: int) -> Callable[[int], None]:
        progress = self._progress
        return lambda offset: progress(done + min(offset, size), total) if progress else None


def _read(source: Source, format: str) -> Iterator[Conversation | Log]:
    with source.reporting("The rest of the file"):
        yield from FORMATS[format].read(source)


def _in_order(files: dict[Path, str]) -> dict[Path, int]:
    """Give the files' sizes, oldest file first, but those of subagents last."""
    statuses = {path: path.stat() for path in files if path.exists()}
    order = sorted(statuses, key=lambda p: (p.name.startswith("agent-"), statuses[p].st_mtime))
    return {path: statuses[path].st_size for path in order}
