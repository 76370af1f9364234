"""Importing transcript files into a store."""

import asyncio
import codecs
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from apeira import ApeiraError, SessionError
from apeira.backend import Change, Node, View, branches, nodes_of
from apeira_gitstore.erasure.migration import migrate_erasures
from apeira_gitstore.format.erasure_record import ErasureRecord
from apeira_gitstore.history.erasure_records import in_force, known_records
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.progress import Progress
from apeira_gitstore.store.git_store import GitStore
from apeira_gitstore.transcripts import apeira_log, chatgpt, claude_code, codex, openai_chat
from apeira_gitstore.transcripts.conversation import MAIN, Conversation, ending_of
from apeira_gitstore.transcripts.merge_import import merge_import
from apeira_gitstore.transcripts.source import Source, is_zip

FORMATS = {
    "chatgpt": chatgpt,
    "openai": openai_chat,
    "apeira": apeira_log,
    "codex": codex,
    "claude-code": claude_code,
}

_SUFFIXES = (".json", ".jsonl", ".zip")
_LINES_TO_TRY = 50


class Imported(NamedTuple):
    """What importing one conversation changed. `branches` are those created or moved.

    `namespace` is relative to the store's, and empty if the branches went directly into that.
    """

    namespace: str
    entries: int
    branches: list[str]


@dataclass
class ImportReport:
    changed: list[Imported] = field(default_factory=list)
    unchanged: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ImportPlan:
    """The files to import, with their formats, and how many others in folders were skipped."""

    files: dict[Path, str]
    skipped: int


def recognise(paths: Iterable[Path], format: str | None = None) -> ImportPlan:
    """Detect each file's format, writing nothing. Raise if a given path holds no transcript."""
    files: dict[Path, str] = {}
    skipped = 0
    for path in paths:
        inside = sorted(
            each for each in path.rglob("*") if each.is_file() and ".git" not in each.parts
        )
        found = {each: _format_of(each, format) for each in inside if each.suffix in _SUFFIXES}
        found = found if path.is_dir() else {path: _format_of(path, format)}
        if not (known := {each: name for each, name in found.items() if name}):
            raise ApeiraError(
                f"{path} holds no conversation. Expected UTF-8 text in "
                + (
                    f"the format {format}."
                    if format
                    else f"one of the formats {', '.join(FORMATS)}."
                )
            )
        files |= known
        skipped += max(0, len(inside) - len(known))
    return ImportPlan(files, skipped)


async def import_files(
    store: GitStore, plan: ImportPlan, progress: Progress | None = None
) -> ImportReport:
    """Import the planned files. Each conversation is written whole or not at all."""
    report = ImportReport(left_out=+Counter({"file that is not a transcript": plan.skipped}))
    sizes = await asyncio.to_thread(lambda: [path.stat().st_size for path in plan.files])
    done, total = 0, sum(sizes)
    names = await store.backend.query(lambda view: view.names())
    by_ending = {ending_of(each := name.partition("/")[0]): each for name in names if "/" in name}
    purges = await store.backend.run(_purges)
    for (path, format), size in zip(plan.files.items(), sizes, strict=True):
        source = Source(
            path, partial(_report_progress, progress, done, size, total), report.left_out
        )
        conversations = FORMATS[format].read(source)
        while conversation := await asyncio.to_thread(next, conversations, None):
            name = by_ending.setdefault(conversation.ending, conversation.name)
            if not (conversation := _without_purged(conversation, purges, report)).branches:
                continue
            is_alone = len(plan.files) == 1
            try:
                imported = await store.backend.run(
                    partial(_store, conversation=conversation, name=name, is_alone=is_alone)
                )
            except SessionError as error:
                if error.code == "storage":
                    raise
                source.problems.append(f"The conversation {name} was skipped: {error}")
                continue
            report.changed += [imported] * bool(imported.branches or imported.entries)
            report.unchanged += not (imported.branches or imported.entries)
        report.problems += (f"{path}: {problem}" for problem in source.problems)
        done += size
    return report


def _purges(history: GitHistory) -> list[ErasureRecord]:
    migrate_erasures(history)
    return [each for each in in_force(known_records(history)) if each.kind == "purge"]


def _without_redacted_text(history: GitHistory, conversation: Conversation) -> Conversation:
    if not history.erasure_log.fingerprints(made_here=True):
        return conversation
    head, copies = conversation.head, dict[Node, Node]()
    loose = [*conversation.kept, *([head] if isinstance(head, Node) else [])]
    for node in nodes_of([*conversation.branches.values(), *loose]):
        records = tuple(map(history.erasure_log.without_redacted_text, node.records))
        copies[node] = Node(node.parent and copies[node.parent], records)
    return replace(
        conversation,
        branches={name: copies[tip] for name, tip in conversation.branches.items()},
        head=copies[head] if isinstance(head, Node) else head,
        kept=tuple(copies[tip] for tip in conversation.kept),
    )


def _without_purged(
    conversation: Conversation, purges: list[ErasureRecord], report: ImportReport
) -> Conversation:
    def is_unpurged(tip: Node) -> bool:
        return not any(each.names_entry(r.id) for each in purges for r in tip.all_records())

    unpurged = {name: tip for name, tip in conversation.branches.items() if is_unpurged(tip)}
    if skipped := len(conversation.branches) - len(unpurged):
        report.left_out["branch that was purged from this store"] += skipped
    head, kept = conversation.head, tuple(filter(is_unpurged, conversation.kept))
    if not (is_unpurged(head) if isinstance(head, Node) else head in unpurged):
        head = next(iter(unpurged), MAIN)
    return replace(conversation, branches=unpurged, head=head, kept=kept)


def _store(history: GitHistory, conversation: Conversation, name: str, is_alone: bool) -> Imported:
    """Merge a conversation into the namespace `name`. `is_alone`: only one file is imported."""
    conversation = _without_redacted_text(history, conversation)
    if conversation.is_native and _keeps_its_names(history.view(), conversation, is_alone):
        name = ""
    within = history.within("/".join(filter(None, (history.ref_names.namespace, name))) or None)
    new_ids: set[str] = set()

    def rule(view: View) -> Change:
        claims.close()
        last = {
            each: within.view().commit(within.ref_names.deleted(each))
            for each in conversation.branches
        }
        deleted = {each: history.reader.load(tip) for each, tip in last.items() if tip}
        refs = history.repository.refs
        is_shared = any(
            refs.read(within.ref_names.tracking(each) + MAIN) for each in refs.remotes()
        )
        change = merge_import(view, conversation, deleted, is_shared)
        nodes = nodes_of([*filter(None, change.branches.values()), *change.keep])
        new_ids.update(r.id for n in nodes if n.key is None for r in n.records if not r.is_event)
        for branch in change.branches:
            if not claims.enter_context(within.claimed(branch)):
                raise SessionError("busy", f"A turn is running on {branch!r}. Import again later.")
        return change

    with ExitStack() as claims:
        change = within.update(rule)
    for tip in filter(None, change.branches.values()):
        history.reader.checkpoint(tip)
    return Imported(name, len(new_ids), list(change.branches))


def _keeps_its_names(view: View, conversation: Conversation, is_alone: bool) -> bool:
    """Whether a native log needs no namespace: it came from here, or is the store's only one."""
    tips = [view.branch(name) for name in conversation.branches]
    ids = {
        record.id for node in nodes_of(conversation.branches.values()) for record in node.records
    }
    if any(record.id in ids for node in nodes_of(filter(None, tips)) for record in node.records):
        return True
    return is_alone and not any(tip.target_id for tip in branches(view).values())


def _format_of(path: Path, forced: str | None) -> str | None:
    source = Source(path)
    candidates = [forced] if forced else [name for name in FORMATS if name != "chatgpt"]
    if forced in (None, "chatgpt") and _may_be_an_export(path):
        with closing(source.values()) as values:
            if isinstance(first := next(values, None), dict) and chatgpt.fits(first):
                return "chatgpt"
    if forced == "chatgpt" or is_zip(path) or _beginning(path).startswith(b"["):
        return None
    with closing(source.lines()) as lines:
        for _, line in islice(lines, _LINES_TO_TRY):
            if name := next((each for each in candidates if FORMATS[each].fits(line)), None):
                return name
    return forced if forced and next(FORMATS[forced].read(source), None) else None


def _may_be_an_export(path: Path) -> bool:
    return is_zip(path) or _beginning(path).startswith((b"[", b"{"))


def _beginning(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096).removeprefix(codecs.BOM_UTF8).lstrip()


def _report_progress(
    progress: Progress | None, done: int, size: int, total: int, share: float
) -> None:
    if progress:
        progress(done + round(size * share), total)
