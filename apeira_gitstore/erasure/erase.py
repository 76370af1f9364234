"""Previewing or running a history rewrite, and destroying what it replaces. Blocking I/O."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

from apeira import SessionError
from apeira.backend import control
from apeira_gitstore.erasure import cleanup
from apeira_gitstore.erasure.leftovers import Leftover, find_leftovers
from apeira_gitstore.erasure.rewrite import Rewrite
from apeira_gitstore.format import files
from apeira_gitstore.format.redaction import mark_of
from apeira_gitstore.history.git_history import GitHistory, Targets
from apeira_gitstore.history.ref_names import parse_ref
from apeira_gitstore.history.view import GitView
from apeira_gitstore.progress import Progress
from apeira_gitstore.repo.objects import Oid


@dataclass
class Erased:
    """What an erasure changed, or in a dry run would change.

    `sharing` lists other branches that share entries with a purged one; those entries stay.
    `added_here` lists the `entries` that this clone added to a conversation purged elsewhere.
    """

    id: str
    mark: str
    entries: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    commits: int = 0
    branches: list[str] = field(default_factory=list)
    sharing: list[str] = field(default_factory=list)
    added_here: list[str] = field(default_factory=list)
    leftovers: list[Leftover] = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        return not (self.entries or self.files or self.commits or self.branches)


class ErasureOptions(NamedTuple):
    """How to run an erasure. With `previewed`, it refuses to erase more than that dry run did."""

    dry_run: bool = False
    previewed: Erased | None = None
    progress: Progress | None = None


@dataclass
class ErasurePlan:
    """A rewrite, with the refs that it applies to and the refs to delete.

    `finish` updates the erasure log, and returns more ref updates for the same transaction.
    `branches` are reported in addition to those that move, such as ones only a remote has.
    """

    id: str
    rewrite: Rewrite
    rewritten: dict[str, Oid]
    finish: Callable[[Erased], Targets]
    deleted: dict[str, Oid] = field(default_factory=dict)
    branches: list[str] = field(default_factory=list)
    sharing: list[str] = field(default_factory=list)


def erase(
    history: GitHistory, make_plan: Callable[[GitView], ErasurePlan], options: ErasureOptions
) -> Erased:
    """Run a plan: update refs, then reflogs, then delete objects. Safe to rerun after a kill."""
    everything = history.within(None)
    with history.writing(), ExitStack() as claims:
        unreachable = cleanup.Unreachable(history)

        def attempt(view: GitView) -> tuple[Targets, tuple[ErasurePlan, Erased]]:
            claims.close()
            rewrite = (plan := make_plan(view)).rewrite
            rewrite.may_sign = not options.dry_run
            tips = [*plan.rewritten.values(), *plan.deleted.values()]
            rewrite.run(tips, options.progress)
            rewrite.run([*cleanup.reflog_commits(history), *unreachable.commits])
            targets = rewrite.ref_updates(plan.rewritten) | dict.fromkeys(plan.deleted)
            unreferenced = unreachable.unreferenced(rewrite)
            erased = _summary(history, plan, targets, unreferenced)
            if options.dry_run:
                return {}, (plan, erased)
            _check_previewed(erased, options.previewed)
            for name in erased.branches:
                if not claims.enter_context(everything.claimed(history.ref_names.folder + name)):
                    raise SessionError(
                        "busy", f"A turn is running on {name!r}. Wait for it to end."
                    )
            targets |= plan.finish(erased)
            cleanup.mark_for_removal(history, rewrite.replaced_objects() | unreferenced)
            return targets, (plan, erased)

        plan, erased = history.publish(attempt)
        if options.dry_run:
            erased.leftovers += find_leftovers(plan.rewrite, dry_run=True)
        else:
            erased.leftovers += cleanup.destroy(history, plan.rewrite)
            erased.leftovers += find_leftovers(plan.rewrite, dry_run=False)
        return erased


def _summary(
    history: GitHistory, plan: ErasurePlan, targets: Targets, unreferenced: set[Oid]
) -> Erased:
    rewrite, folder = plan.rewrite, history.ref_names.folder
    moved = [each.name for each in map(parse_ref, targets) if each.is_branch]
    branches = sorted({name.removeprefix(folder) for name in (*moved, *plan.branches)})
    entries: dict[str, None] = {}
    others = {f"(the unused object {each.decode()[:12]})" for each in unreferenced}
    for blob, path in rewrite.files.items():
        if (record := files.entry_in(path, history.objects.blob(blob))) is None:
            others.add(path.decode(errors="replace"))
        elif not record.type.startswith(control.PREFIX):
            entries[record.id] = None
    commits = sum(old != new for old, new in rewrite.commits.items())
    mark = mark_of(plan.id)
    return Erased(plan.id, mark, list(entries), sorted(others), commits, branches, plan.sharing)


def _check_previewed(erased: Erased, previewed: Erased | None) -> None:
    def listed(each: Erased) -> set[str]:
        return {*each.entries, *each.files, *each.branches}

    if previewed and not listed(erased) <= listed(previewed):
        raise SessionError(
            "conflict", "There is more to erase than the preview listed. Run the command again."
        )
