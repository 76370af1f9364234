"""Previewing or running a history rewrite, and destroying what it replaces. Blocking I/O."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

from apeira import SessionError
from apeira.backend import control
from apeira_gitstore.erasure import cleanup
from apeira_gitstore.erasure.leftovers import find_leftovers
from apeira_gitstore.erasure.purge_rewrite import PurgeRewrite
from apeira_gitstore.erasure.rewrite import Rewrite
from apeira_gitstore.format import files, root
from apeira_gitstore.format.redaction import mark_of
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import parse_ref
from apeira_gitstore.history.transaction import Targets, Transaction
from apeira_gitstore.progress import Progress
from apeira_gitstore.repo.inventory import Inventory
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.ref_snapshot import RefSnapshot
from apeira_gitstore.repo.refs import RefMoved
from apeira_gitstore.reports import Leftover

_ATTEMPTS = 20
_UNLOCKED_ATTEMPTS = 3


@dataclass
class Erased:
    """What a call such as `redact` or `purge` changed, or in a dry run would change.

    `id` names the erasure, and `mark` is the text that it leaves in place of what it redacts.
    `entries` are ids, and `leftovers` say what may still hold them and what to run about it.

    `sharing` lists other branches that share entries with a purged one; those entries stay.
    `added_here` lists the `entries` that this clone added to a conversation purged elsewhere.
    After `expire`, `conversations` names those that went, and `skipped` those that were in use.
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
    conversations: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        """Whether there was nothing to erase."""
        return not (self.entries or self.files or self.commits or self.branches)


class ErasureOptions(NamedTuple):
    """How to run an erasure. With `previewed`, it refuses to erase more than that dry run did."""

    dry_run: bool = False
    previewed: Erased | None = None
    progress: Progress | None = None


@dataclass
class ErasurePlan:
    """A rewrite, with the refs that it applies to and the refs to delete.

    `finish` adds the record and the notes to the same transaction.
    `branches` are reported in addition to those that move, such as ones only a remote has.
    """

    id: str
    rewrite: Rewrite
    rewritten: dict[str, Oid]
    finish: Callable[[Transaction, Erased], object]
    deleted: dict[str, Oid] = field(default_factory=dict)
    branches: list[str] = field(default_factory=list)
    sharing: list[str] = field(default_factory=list)
    skips_busy: bool = False  # Whether a new plan would leave out a branch with a running turn.


def erase(
    history: GitHistory,
    make_plan: Callable[[RefSnapshot], ErasurePlan],
    options: ErasureOptions,
    inventory: Inventory | None = None,
) -> Erased:
    """Run a plan: update refs, then reflogs, then delete objects. Safe to rerun after a kill.

    The plan is made without the writers' lock, and made again if a writer touches what it changes.
    After a few such tries it is made under the lock. `make_plan` may have listed some objects
    in `inventory` already.
    """
    inventory = inventory or Inventory(history.repository)
    unreachable = cache(partial(cleanup.Unreachable.find, history, inventory))
    for attempt in range(_ATTEMPTS):
        with suppress(RefMoved):
            with Transaction(history.repository) as transaction:
                if attempt >= _UNLOCKED_ATTEMPTS:
                    unreachable()  # Fill the cache first, since that takes the lock itself.
                    transaction.lock()
                run = _Attempt(history, transaction, make_plan, options, unreachable)
                erased = run.erased
                if options.dry_run:
                    erased.leftovers += find_leftovers(run.plan.rewrite, dry_run=True)
                    return erased
                _check_previewed(erased, options.previewed)
                run.check_still_valid()  # So that little is left to check under the lock.
                transaction.lock()
                run.check_still_valid()
                run.commit()
            erased.leftovers += cleanup.remove_marked(history, inventory)
            erased.leftovers += find_leftovers(run.plan.rewrite, dry_run=False)
            return erased
    raise SessionError("busy", "Git keeps moving these branches. Try again when it has finished.")


class _Attempt:
    """A plan, carried out in memory. Its methods raise `RefMoved` if it is out of date."""

    def __init__(
        self,
        history: GitHistory,
        transaction: Transaction,
        make_plan: Callable[[RefSnapshot], ErasurePlan],
        options: ErasureOptions,
        unreachable: Callable[[], cleanup.Unreachable],
    ) -> None:
        self._history = history
        self._transaction = transaction
        self._bookmark = transaction.bookmark()
        plan = make_plan(transaction.before)
        self.plan = plan
        rewrite = plan.rewrite
        rewrite.may_sign = not options.dry_run
        rewrite.run([*plan.rewritten.values(), *plan.deleted.values()], options.progress)
        rewrite.run([*cleanup.reflog_commits(history), *unreachable().commits])
        self._targets = rewrite.ref_updates(plan.rewritten) | dict.fromkeys(plan.deleted)
        unreferenced = unreachable().unreferenced(rewrite)
        self.erased = _summary(history, plan, self._targets, unreferenced)
        self._replaced: set[Oid] = set()
        if not options.dry_run:
            self._replaced = rewrite.replaced_objects() | unreferenced

    def check_still_valid(self) -> None:
        """Check that no writer has since moved one of the refs, or taken in what is erased."""
        history = self._history
        now = self._history.snapshot()
        moved, self._bookmark = history.repository.ref_changes.since(self._bookmark)
        if moved is None:
            raise RefMoved
        rewrite = self.plan.rewrite
        for ref in moved:
            tip = now.commit(ref)
            is_named = ref in self._targets or rewrite.takes_ref(ref)
            if is_named or (tip and history.is_ours(tip) and rewrite.changes(tip)):
                raise RefMoved

    def commit(self) -> None:
        """Move the refs, and rewrite the reflogs."""
        history = self._history
        transaction = self._transaction
        plan = self.plan
        for name in self.erased.branches:
            # A claim holds a file descriptor, and a purge may take too many branches for that.
            # A turn that starts after this check will fail.
            if isinstance(plan.rewrite, PurgeRewrite):
                is_free = not history.has_running_turn(name)
            else:
                is_free = transaction.claim(history.ref_names.folder + name)
            if is_free:
                continue
            if plan.skips_busy:
                raise RefMoved
            raise SessionError("busy", f"A turn is running on {name!r}. Wait for it to end.")
        history.detach_head_if_on(transaction, plan.deleted.keys(), root.COMMIT)
        transaction.update(self._targets)
        plan.finish(transaction, self.erased)
        history.repository.removals.add(self._replaced, plan.id)
        transaction.afterwards(partial(cleanup.follow_rewrite, history, plan.rewrite))
        transaction.commit()


def _summary(
    history: GitHistory, plan: ErasurePlan, targets: Targets, unreferenced: set[Oid]
) -> Erased:
    rewrite = plan.rewrite
    folder = history.ref_names.folder
    moved = [each.name for each in map(parse_ref, targets) if each.is_branch]
    branches = sorted({name.removeprefix(folder) for name in (*moved, *plan.branches)})
    entries: dict[str, None] = {}
    others = {f"(the unused object {each.decode()[:12]})" for each in unreferenced}
    for blob, path in rewrite.files.items():
        record = files.entry_in(path, history.objects.blob(blob))
        if record is None:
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
