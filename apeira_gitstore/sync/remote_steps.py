"""Carrying out the steps of a plan on the remote: checking, ordering and recording the pushes."""

from collections.abc import Container, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from apeira import SessionError
from apeira_gitstore import migrations
from apeira_gitstore.checks.push_check import PushCheck
from apeira_gitstore.checks.scanned import scanned_ranges
from apeira_gitstore.erasure.pending import PendingErasures
from apeira_gitstore.format import root
from apeira_gitstore.history.git_history import GitHistory, RunBlocking
from apeira_gitstore.history.ref_names import (
    ERASURES,
    INFO,
    OUTGOING,
    RefNames,
    parse_ref,
    tracking_ref,
)
from apeira_gitstore.history.transaction import Targets, Transaction
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.refs import MANY_REFS
from apeira_gitstore.sync import steps
from apeira_gitstore.sync.batches import Batches, Refused
from apeira_gitstore.sync.branch_updates import tip_to_push
from apeira_gitstore.sync.outcomes import Outcome, failure, moved
from apeira_gitstore.sync.remote import Remote, Update
from apeira_gitstore.sync.snapshot import Snapshot
from apeira_gitstore.sync.trash import trash_ref

_LOST_A_RACE = (
    "fetch first",
    "non-fast-forward",
    "cannot lock ref",
    "incorrect old value",
    "stale info",
)
_FORCE = "Allow forced pushes to this branch on the host"
_ADVICE = {
    "shallow": "Run `git fetch --unshallow` from a full clone",
    "current branch": "Make another branch the host's default, then push again",
    "default branch": "Make another branch the host's default, then push again",
    "denying non-fast-forward": "Set receive.denyNonFastForwards to false there, then push again",
    "deletion prohibited": "Set receive.denyDeletes to false there, then push again",
    # As Gitea, GitLab and GitHub word it.
    "protected from force push": f"{_FORCE}: Settings, Branches, Enable Force Push",
    "not allowed to force push": f"{_FORCE}: Settings, Repository, Allowed to force push",
    "annot force-push": f"{_FORCE}: Settings, Branches or Rules, Allow force pushes",
    "protected": "Lift the branch's protection in the host's settings, then push again",
}
_IS_DEFAULT = ("current branch", "default branch")


class _Push(NamedTuple):
    """A new value for the remote's copy of `ref`, in place of `theirs`."""

    ref: str
    new: Oid | None
    theirs: Oid | None
    is_synced: bool = True  # Whether our branch has it. If not, an erasure alone has changed it.


class Sender:
    """Pushes erasure records, branches, infos and removals: an order that is safe to interrupt.

    `earlier` are the outcomes of the local steps, and `deferred` the tips that wait for a turn.
    """

    def __init__(
        self,
        run: RunBlocking,
        remote: Remote,
        names: RefNames,
        snapshot: Snapshot,
        erasures: PendingErasures,
        earlier: Iterable[Outcome],
        deferred: Mapping[str, Oid],
    ) -> None:
        self.outcomes: list[Outcome] = []
        self.emptied: list[str] = []  # Purged branches that the host would not delete.
        self.has_lost_a_race = False
        self._run = run
        self._remote = remote
        self._names = names
        self._snapshot = snapshot
        self._erasures = erasures
        self._deferred = deferred
        self._failed = {each.ref for each in earlier if each.error}
        self._imported: Container[Oid | None] | None = None
        self._batches = Batches(self._send)
        self._pushes: dict[str, _Push] = {}  # By the ref's name on the remote.

    async def take(self, planned: Sequence[steps.RemoteStep]) -> None:
        sends = [each for each in planned if isinstance(each, steps.Send)]
        records = [each for each in sends if each.ref.startswith(ERASURES)]
        infos = [each for each in sends if each.ref.startswith(INFO)]
        others = [each for each in sends if not each.ref.startswith((ERASURES, INFO))]
        await self._push([_Push(each.ref, each.tip, each.theirs) for each in records])
        if self._erasures.is_pushing and any(each.ref in self._failed for each in records):
            return
        planned_refs = {each.ref for each in planned}
        rewritten = await self._run(partial(self._erased_only, skip=planned_refs))
        await self._check_and_push(others, also=rewritten)
        await self._check_and_push(infos)
        await self._remove_from_remote(
            [each for each in planned if isinstance(each, steps.RemoveFromRemote)]
        )
        await self._delete_old_refs()

    async def _check_and_push(self, sends: list[steps.Send], also: Sequence[_Push] = ()) -> None:
        pushes = await self._run(partial(self._checked, steps=sends, also=also))
        await self._push(pushes)

    def _erased_only(self, history: GitHistory, skip: set[str]) -> list[_Push]:
        """List the fetched refs that an erasure has rewritten, and that no step replaces."""
        now = history.snapshot()
        pushes = []
        for ref in self._erasures.refs_to_push():
            if ref not in skip:
                tip = now.commit(tracking_ref(ref, self._remote.name))
                pushes.append(_Push(ref, tip, tip, is_synced=tip is None))
        return pushes

    def _checked(
        self, history: GitHistory, steps: Sequence[steps.RemoteStep], also: Sequence[_Push] = ()
    ) -> list[_Push]:
        """Find the tips to push. Fail those that hold a credential or something erased."""
        pushes = list(also)
        passed = []
        for step in steps:
            if step.ref in self._failed:
                continue
            history.reader.refresh()
            try:
                pushes += self._pushes_for(history, step)
            except SessionError as error:
                self._fail(Outcome(step.ref, "failed", error=error))
        if not pushes:
            return []
        theirs = (tip for ref, tip in self._snapshot.theirs.items() if not ref.startswith(INFO))
        check = PushCheck(history, self._remote.name, theirs)
        for push in pushes:
            objection = self._erasures.objection(history, push.ref, push.new)
            if push.new and not objection:
                objection = check.objection(push.new, push.theirs)
            if objection:
                self._fail(failure(push.ref, objection))
            else:
                passed.append(push)
        return passed

    def _pushes_for(self, history: GitHistory, step: steps.RemoteStep) -> list[_Push]:
        ref = step.ref
        theirs = step.theirs
        if isinstance(step, steps.RemoveFromRemote):
            return [_Push(ref, self._our_tip(history, ref), theirs)]
        tip = step.tip or self._our_tip(history, ref)
        if self._is_ready_to_push(history, step, tip):
            return [_Push(ref, tip, theirs)]
        if ref in self._erasures.refs_to_push():
            return [_Push(ref, theirs, theirs, is_synced=False)]
        return []

    def _is_ready_to_push(self, history: GitHistory, step: steps.Send, tip: Oid | None) -> bool:
        if tip is None or tip == step.theirs:
            return False
        if step.theirs and not step.is_forced and not history.reader.contains(tip, step.theirs):
            return False
        if step.ref.startswith(INFO):  # It waits until its conversation is on the remote.
            names = self._names.within(parse_ref(step.ref).namespace)
            return bool(history.repository.refs.children(names.tracking(self._remote.name)))
        return True

    def _our_tip(self, history: GitHistory, ref: str) -> Oid | None:
        if ref in self._deferred:
            return self._deferred[ref]
        if self._imported is None:
            self._imported = scanned_ranges(history).keys()
        tip = history.snapshot().commit(ref)
        # What an import has written is readable, and is not in the middle of a turn.
        if parse_ref(ref).is_branch and tip not in self._imported:
            return tip_to_push(history, ref.removeprefix(self._names.branches))
        return tip

    async def _remove_from_remote(self, removals: list[steps.RemoveFromRemote]) -> None:
        """Delete or replace each ref, once any new name is there and a branch is in the trash."""
        for step in removals:
            if self._lacks_its_new_name(step) and step.ref not in self._failed:
                new_name = str(step.new_ref).removeprefix(self._names.branches)
                self._fail(failure(step.ref, f"It stays on the remote until {new_name} is there."))
        pushes = await self._run(partial(self._checked, steps=removals))
        passed = {each.ref for each in pushes}
        trash = {
            step.ref: _Push(trash_ref(step.ref, step.theirs, step.new_ref), step.theirs, None)
            for step in removals
            if step.ref in passed and parse_ref(step.ref).is_branch
        }
        await self._push(list(trash.values()))
        staying = {parse_ref(step.ref).namespace for step in removals if step.ref in self._failed}
        infos = [
            each
            for each in pushes
            if each.ref not in trash and parse_ref(each.ref).name not in staying
        ]
        branches = [each for each in pushes if each.ref in trash and each.ref not in self._failed]
        # An info goes first, while its branches still show that the conversation was renamed.
        await self._push(infos + branches)

    def _lacks_its_new_name(self, step: steps.RemoveFromRemote) -> bool:
        """Whether a ref was renamed, and the push under its new name has failed."""
        if not step.new_ref:
            return False
        # Without its info, a conversation's new name would lack its title and its origin.
        info = self._names.within(parse_ref(step.new_ref).namespace).info
        changes_conversation = parse_ref(step.ref).namespace != parse_ref(info).name
        return step.new_ref in self._failed or (changes_conversation and info in self._failed)

    async def _delete_old_refs(self) -> None:
        """Delete the refs that a migration has replaced. A refusal does no harm."""
        old = await self._run(partial(migrations.replaced_refs, remote=self._remote.name))
        deletions = [_Push(ref, None, tip) for ref, tip in old.items()]
        await self._batches.push(self._updates_for(deletions))

    async def _push(self, pushes: list[_Push]) -> None:
        refused = await self._batches.push(self._updates_for(pushes))
        if default := await self._undeletable_default(refused):
            refused = await self._retry_emptying(default, refused)
        for name, reason in refused.items():
            self._note_refused(name, reason)

    async def _retry_emptying(self, default: str, refused: Refused) -> Refused:
        """Push the refused refs again, resetting the default branch instead of deleting it."""
        again = [self._pushes[name] for name in refused if name != default]
        again.append(self._pushes[default]._replace(new=root.COMMIT))
        self._batches = Batches(self._send)
        refused = await self._batches.push(self._updates_for(again))
        if default not in refused:
            self.emptied.append(default.removeprefix(self._remote.heads))
        return refused

    def _note_refused(self, name: str, reason: str) -> None:
        advice = next((text for sign, text in _ADVICE.items() if sign in reason), "Nothing is lost")
        parts = parse_ref(name)
        ref = self._names.heads + parts.name if parts.kind == "trash" else self._pushes[name].ref
        message = f"{self._remote.name!r} refused it: {reason.rstrip('.')}. {advice}."
        self._fail(failure(ref, message))
        is_final = "cannot create" in reason or "denying" in reason
        if not is_final and any(sign in reason for sign in _LOST_A_RACE):
            self.has_lost_a_race = True

    async def _undeletable_default(self, refused: Refused) -> str | None:
        """Find a purged branch that the host will not delete, since it is its default."""
        reasons = [why for why in refused.values() if any(sign in why for sign in _IS_DEFAULT)]
        erased = self._erasures.refs_to_push()
        purged = [
            name
            for name in refused
            if self._pushes[name].ref in erased and not self._pushes[name].new
        ]
        if not (reasons and purged):
            return None
        default = await self._remote.default_branch()
        if default in purged:
            return default
        words = {self._remote.heads + word for why in reasons for word in why.split()}
        return next((name for name in purged if name in words), None)

    def _updates_for(self, pushes: list[_Push]) -> list[Update]:
        updates = []
        for push in pushes:
            parts = parse_ref(push.ref)
            name = self._remote.heads + parts.name if parts.is_branch else push.ref
            self._pushes[name] = push
            lease = self._erasures.on_remote(push.ref, push.theirs)
            updates.append(Update(name, push.new, lease))
        return updates

    async def _send(self, updates: Sequence[Update]) -> Refused:
        """Make one push, and record what the remote took, so that no later sync repeats it."""
        new = {ref: tip for ref, tip, lease in updates if tip and not lease}
        refused: Refused = {}
        named = updates
        if len(new) > MANY_REFS:  # Naming each ref is quadratic in Git, and a wildcard is not.
            refused = await self._push_by_wildcard(new)
            named = [each for each in updates if each.ref not in new]
        refused |= await self._remote.push(named)
        if sent := [each.ref for each in updates if each.ref not in refused]:
            await self._run(partial(self._note_sent, names=sent))
        return refused

    async def _push_by_wildcard(self, tips: Mapping[str, Oid]) -> Refused:
        # Copies are pushed, since the branches may have gained entries that were not checked.
        staged: Targets = {OUTGOING + ref.removeprefix("refs/"): tip for ref, tip in tips.items()}
        stage = partial(Transaction.update, targets=staged)
        await self._run(lambda history: history.transact(stage))
        try:
            return await self._remote.push_all(OUTGOING)
        finally:
            await self._run(clear_outgoing)

    def _note_sent(self, history: GitHistory, names: list[str]) -> None:
        """Update the tracking refs, outcomes, erasure notes and last synced tips after a push."""
        synced_tips: dict[str, Oid | None] = {}
        tracking: Targets = {}
        for name in names:
            ref, new, theirs, is_synced = self._pushes[name]
            # Beside code, Git may have made a tracking ref that `git branch` shows.
            tracking[tracking_ref(name, self._remote.name)] = None
            tracking[tracking_ref(ref, self._remote.name)] = new
            kind = parse_ref(ref).kind
            if kind in ("branch", "info"):
                self.outcomes += moved(history, ref, "pushed", theirs, new)
            if kind == "branch" and is_synced:
                synced_tips[ref] = new
            was_rewritten = self._erasures.note_sent(ref)
            if was_rewritten and kind == "branch":
                self.outcomes.append(Outcome(ref, change="erased"))
        history.set_refs(tracking)
        self._snapshot.last_synced.update(synced_tips)

    def _fail(self, outcome: Outcome) -> None:
        self._failed.add(outcome.ref)
        self.outcomes.append(outcome)


def clear_outgoing(history: GitHistory) -> None:
    """Remove the refs that a bulk push has staged, even one that was killed."""
    if names := history.names_under(OUTGOING):
        staged = dict.fromkeys(OUTGOING + name for name in names)
        history.transact(partial(Transaction.update, targets=staged))
