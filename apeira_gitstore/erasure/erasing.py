"""`redact` and `purge`, from the request to the report. Everything here blocks."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field

from apeira.entries import entry
from apeira.errors import SessionError
from apeira.records import Record
from apeira.values import well_formed
from apeira_gitstore.erasure import leftovers, traces
from apeira_gitstore.erasure.edits import MARKS, RECORD_TYPE, SHORTEST_TEXT, Erasure, new_mark
from apeira_gitstore.erasure.leftovers import Leftover
from apeira_gitstore.erasure.purge_selection import extent_of
from apeira_gitstore.erasure.rewrite import Rewrite
from apeira_gitstore.format import files, root
from apeira_gitstore.history.commits import refs_of
from apeira_gitstore.history.git_history import GitHistory, Targets
from apeira_gitstore.history.view import GitView
from apeira_gitstore.progress import Progress
from apeira_gitstore.repo.ledger import Done
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.refs import HEADS

_LONGEST_TEXT = 100_000
_NAMED_BY_COMMIT = re.compile(r"(refs/apeira/(?!remotes/).*(?:kept|replaced|logs)/)[0-9a-f]{40}")

Finish = Callable[[Rewrite, Targets], None]
"""Adds to the new values of refs, before they are published together."""


@dataclass
class Erased:
    """What was changed, or in a dry run would be. `moved` has each ref's old and new commit.

    `sharing` are the branches for whose sake a purge spares some entries.
    """

    mark: str
    entries: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    commits: int = 0
    branches: list[str] = field(default_factory=list)
    sharing: list[str] = field(default_factory=list)
    leftovers: list[Leftover] = field(default_factory=list)
    moved: dict[str, tuple[Oid, Oid]] = field(default_factory=dict, repr=False)


def redact(history: GitHistory, text: str, dry_run: bool, progress: Progress | None) -> Erased:
    text = well_formed(text).strip()
    if not SHORTEST_TEXT <= len(text) <= _LONGEST_TEXT or MARKS.search(text):
        raise SessionError(
            "invalid_entry",
            f"Give {SHORTEST_TEXT} to {_LONGEST_TEXT:,} characters that are not redacted already.",
        )
    erasure = Erasure(new_mark(), texts=frozenset([text]), length=len(text))

    def finish(rewrite: Rewrite, targets: Targets) -> None:
        for ref, tip in targets.items():
            if ref.startswith(HEADS) and isinstance(tip, bytes):
                targets[ref] = _with_record(history, tip, erasure)

    return erase(history, erasure, finish, dry_run=dry_run, progress=progress)


def purge(history: GitHistory, name: str, dry_run: bool, progress: Progress | None) -> Erased:
    view, ref_names = history.view(), history.ref_names
    doomed = [each for each in view.names() if f"{each}/".startswith(f"{name}/")]
    if not doomed and view.value(ref_names.deleted(name)):
        doomed.append(name)
    if not doomed:
        raise SessionError(
            "not_found",
            f"There is no branch or conversation {name!r}. Name a deleted branch in full.",
        )
    if view.value("HEAD") in [ref_names.branches + each for each in doomed]:
        raise SessionError("conflict", f"{name!r} is checked out. Check out something else first.")
    dropped, sharing = extent_of(history, doomed)
    erasure = Erasure(new_mark(), dropped=dropped)

    def finish(rewrite: Rewrite, targets: Targets) -> None:
        for branch in doomed:
            ref = ref_names.branches + branch
            tip = rewrite.commits[
                view.commit(ref) or view.commit(ref_names.deleted(branch)) or root.COMMIT
            ]
            # It is what other clones learn from, so it is kept for a push to send.
            targets[ref_names.deleted(branch)] = _with_record(history, tip, erasure)
            targets.pop(ref, None)
            targets[ref] = None

    erased = erase(history, erasure, finish, dry_run=dry_run, progress=progress)
    erased.branches, erased.sharing = doomed, sharing
    return erased


def erase(
    history: GitHistory,
    erasure: Erasure,
    finish: Finish | None = None,
    *,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Erased:
    """`finish` is for an erasure that the user asks for now, and not one that a sync repeats."""
    repository, ref_names = history.repository, history.ref_names
    with repository.writing(), ExitStack() as claims:
        refs = refs_of(repository, ref_names)
        logs = traces.read_reflogs(traces.all_reflogs(history, refs))

        def plan(view: GitView) -> tuple[Targets, tuple[Rewrite, Erased]]:
            claims.close()
            tips = _conversation_tips(history, view, refs)
            rewrite = Rewrite(history, erasure, None if dry_run else history.writer.signer)
            rewrite.run([*tips.values(), *traces.logged_commits(history, logs)], progress)
            moved = {
                ref: (tip, rewrite.commits[tip])
                for ref, tip in tips.items()
                if rewrite.changes(tip)
            }
            erased = _summary(history, rewrite, moved)
            targets: Targets = dict(_renamed(moved))
            if dry_run:
                return {}, (rewrite, erased)
            if finish:
                finish(rewrite, targets)
            for name in (
                ref.removeprefix(ref_names.branches) for ref in targets if ref.startswith(HEADS)
            ):
                if not claims.enter_context(history.claimed(name)):
                    raise SessionError(
                        "busy", f"A turn is running on {name!r}. Wait for it to end."
                    )
            if ended := [each.decode() for each in (*rewrite.files, *rewrite.messages)]:
                dropped, namespace = sorted(erasure.dropped), ref_names.namespace or ""
                repository.ledger.note(
                    Done(erasure.mark, namespace, dropped, erasure.length, ended)
                )
            return targets, (rewrite, erased)

        rewrite, erased = history.publish(plan)
        if not (finish or erased.moved):
            return erased
        if not dry_run:
            changed = {old: new for old, new in rewrite.commits.items() if old != new}
            with repository.objects.flushed():  # Those that only a reflog leads to.
                repository.ledger.note_commits(changed)
                traces.rewrite_reflogs(history, logs, rewrite)
        others = list(leftovers.other_holders(history, rewrite, dry_run))
        repository.objects.discard()
        if not dry_run:
            others += traces.destroy(history)
            others = others or list(leftovers.remaining_objects(history, rewrite))
        remotes = leftovers.remotes(history) if finish and erased.moved else ()
        erased.leftovers = [*remotes, *others, *leftovers.names(history, rewrite)]
        return erased


def _conversation_tips(history: GitHistory, view: GitView, refs: list[str]) -> dict[str, Oid]:
    values = {ref: view.value(ref) for ref in (*refs, history.ref_names.head)}
    tips = {ref: tip for ref, tip in values.items() if isinstance(tip, bytes)}
    return {ref: tip for ref, tip in tips.items() if history.reader.is_conversation(tip)}


def _renamed(moved: dict[str, tuple[Oid, Oid]]) -> Iterator[tuple[str, Oid | None]]:
    for ref, (_, new) in moved.items():
        if not (named := _NAMED_BY_COMMIT.fullmatch(ref)):
            yield ref, new
            continue
        if new != root.COMMIT:
            yield named[1] + new.decode(), new
        yield ref, None


def _summary(history: GitHistory, rewrite: Rewrite, moved: dict[str, tuple[Oid, Oid]]) -> Erased:
    prefix = history.ref_names.branches
    erased = Erased(rewrite.erasure.mark, moved=moved)
    erased.commits = sum(map(rewrite.changes, rewrite.commits))
    erased.branches = [ref.removeprefix(prefix) for ref in moved if ref.startswith(prefix)]
    entries: dict[str, None] = {}
    others = set()
    for blob, path in rewrite.files.items():
        try:
            entries[files.decode(history.repository.objects.blob(blob)).id] = None
        except (ValueError, SessionError):
            others.add(path.decode(errors="replace"))
    erased.entries, erased.files = list(entries), sorted(others)
    return erased


def _with_record(history: GitHistory, tip: Oid, erasure: Erasure) -> Oid:
    data: dict[str, object] = {"mark": erasure.mark}
    if erasure.dropped:
        data["dropped"] = sorted(erasure.dropped)
    if erasure.length:
        data["length"] = erasure.length
    # Written without reading the branch, which a redaction must not depend on.
    return history.writer.add(tip, [Record.of(entry(RECORD_TYPE, data))])
