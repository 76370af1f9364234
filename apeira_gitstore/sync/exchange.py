"""One push, pull or sync: a snapshot, a plan, and its steps. It starts again if it loses a race."""

import asyncio
import random
from dataclasses import replace
from functools import partial

from apeira_gitstore import migrations
from apeira_gitstore.erasure.incoming import apply_erasures
from apeira_gitstore.erasure.listing import open_erasures
from apeira_gitstore.erasure.outgoing import Outgoing
from apeira_gitstore.erasure.pending import PUSH_REDACTED_FIRST, PendingErasures
from apeira_gitstore.history.git_history import GitHistory, RunBlocking
from apeira_gitstore.history.info_changes import stage_active_branch
from apeira_gitstore.history.ref_names import DEFAULT_BRANCH, RefNames, branch_names, parse_ref
from apeira_gitstore.history.transaction import Transaction
from apeira_gitstore.reports import BranchReport, Erasure, SyncReport
from apeira_gitstore.sync import steps
from apeira_gitstore.sync.fetch import fetch
from apeira_gitstore.sync.local_steps import LocalSteps
from apeira_gitstore.sync.outcomes import Outcome, branch_reports, info_reports
from apeira_gitstore.sync.plan import Plan, SyncRequest, plan_sync
from apeira_gitstore.sync.remote import Remote
from apeira_gitstore.sync.remote_steps import Sender
from apeira_gitstore.sync.shared_refs import kept_states, record_states
from apeira_gitstore.sync.snapshot import Snapshot

_ATTEMPTS = 12
_EMPTIED = (
    "{} is the host's default branch, so it was emptied. To be rid of its name too, make another "
    "branch the default, and delete this one there."
)


class Exchange:
    """Runs one push, pull or sync with a remote. A ref that fails does not stop the others."""

    def __init__(
        self, run: RunBlocking, names: RefNames, remote: Remote, request: SyncRequest
    ) -> None:
        self.outcomes: list[Outcome] = []
        self._run = run
        self._names = names
        self._remote = remote
        self._request = request
        self._snapshot: Snapshot | None = None
        self._erasures = PendingErasures(names, remote.name, {}, Outgoing(), is_pushing=False)
        self._exchanged_erasures: set[str] = set()  # The ids of those sent or received.
        self._notices: dict[str, None] = {}  # An ordered set.

    async def fetch(self) -> None:
        self._snapshot, self._erasures = await fetch(
            self._run, self._remote, self._names, self._request
        )
        for name in sorted(self._erasures.spared):
            self._notices[f"{name} is in use on the remote, so it has not expired."] = None

    async def perform(self) -> None:
        if self._request.push:
            await self._run(self._record_checkout)
        for attempt in range(_ATTEMPTS):
            await asyncio.sleep(random.uniform(0, 0.05 * attempt))
            self.outcomes = [each for each in self.outcomes if not each.error]
            if await self._attempt():
                break
        await self._run(self._erasures.note_seen)
        if branch := await self._run(self._branch_without_upstream):
            await self._remote.set_upstream(branch)

    def report(self, history: GitHistory) -> SyncReport:
        snapshot = self._snapshot or Snapshot(history, self._remote)
        branches = branch_reports(history, snapshot, self.outcomes)
        for ref in self._erasures.unpushed():
            if parse_ref(ref).is_branch:
                name = ref.removeprefix(self._names.branches)
                each = branches.get(name, BranchReport("none", "deleted"))
                branches[name] = replace(each, error=each.error or PUSH_REDACTED_FIRST)
        info = info_reports(history, snapshot, self.outcomes)
        erasures = self._erasure_reports(history)
        return SyncReport(self._remote.name, branches, (), erasures, info, tuple(self._notices))

    async def _attempt(self) -> bool:
        """Fetch, plan and take the steps. Return false if that has to be done again."""
        await self.fetch()
        snapshot = await self._run(self._take_in_erasures)
        plan, local = await self._run(partial(self._plan_and_take_local_steps, snapshot=snapshot))
        sender = Sender(
            self._run,
            self._remote,
            self._names,
            snapshot,
            self._erasures,
            local.outcomes,
            local.deferred,
        )
        if self._request.push:
            await sender.take(plan.remote)
        outcomes = local.outcomes + sender.outcomes
        self.outcomes += outcomes
        self._exchanged_erasures |= self._erasures.sent
        if self._erasures.has_sent_a_record:
            self._notices[self._remote.copies_notice()] = None
        for name in sender.emptied:
            self._notices[_EMPTIED.format(name)] = None
        touched = {ref for step in (*plan.local, *plan.remote) for ref in step.refs}
        touched.update(each.ref for each in outcomes)
        await self._run(partial(_update_snapshot, snapshot, touched))
        # Only another fetch shows that the remote is rid of what was erased.
        return not (
            sender.has_lost_a_race
            or local.has_displaced_a_conversation
            or self._erasures.has_sent_a_rewrite
        )

    def _take_in_erasures(self, history: GitHistory) -> Snapshot:
        """Apply the remote's erasures and any migration, which the plan must start from."""
        assert self._snapshot
        published = self._erasures.published
        states = self._snapshot.unsettled.values()
        differing = [(state.ours, state.theirs) for state in states if state.ours]
        received, changed = apply_erasures(history, self._remote.name, published, differing)
        self._exchanged_erasures |= received
        for name in branch_names(changed):
            if name.startswith(self._names.folder):
                self.outcomes.append(Outcome(self._names.heads + name, "pulled", change="erased"))
        sync_state = self._snapshot.last_synced.file
        has_migrated = migrations.migrate_remote(history, self._remote.name, sync_state)
        if has_migrated or received:
            self._snapshot = Snapshot(history, self._remote, self._erasures.remnants(history))
        return self._snapshot

    def _plan_and_take_local_steps(
        self, history: GitHistory, snapshot: Snapshot
    ) -> tuple[Plan, LocalSteps]:
        remote = self._remote.name
        shared = record_states(history, remote, self._erasures.records_to_send(history))
        if self._request.kept:
            shared |= kept_states(history, remote)
        snapshot.save_last_synced()
        plan = plan_sync(snapshot.differences(shared), history.reader, self._request)
        local = LocalSteps(history, snapshot.last_synced)
        local.take(plan.local)
        plan.remote += (steps.Send(ref, snapshot.theirs.get(ref)) for ref in local.side_branches)
        return plan, local

    def _record_checkout(self, history: GitHistory) -> None:
        """Record the checked-out branch as the active one, if it has changed since the last push.

        Outside a namespace the head is Git's HEAD, which `git switch` moves behind our back.
        """
        if self._names.namespace or self._names.is_beside_code:
            return
        synced = history.sync_state.of(self._remote.name, self._remote.url)
        key = self._names.digest("HEAD")
        branch = history.conversation().head()
        default = [self._names.digest(DEFAULT_BRANCH)]
        noted = synced.read().get(key, default)[0]
        if not isinstance(branch, str) or "/" in branch or self._names.digest(branch) == noted:
            return

        def plan(transaction: Transaction) -> None:
            stage_active_branch(history, transaction, branch)
            transaction.afterwards(partial(synced.update, {key: [self._names.digest(branch)]}))

        history.transact(plan)

    def _branch_without_upstream(self, history: GitHistory) -> str | None:
        # A namespace may live in someone's code repository, whose settings are theirs.
        if self._names.namespace or self._names.is_beside_code:
            return None
        now = history.snapshot()
        tracking = self._names.tracking(self._remote.name)
        head = history.conversation(now).checked_out()
        if not head or not now.value(tracking + head):
            return None
        upstream = history.settings.get("branch", head, "merge")
        if upstream and now.value(tracking + parse_ref(upstream).name):
            return None
        return head

    def _erasure_reports(self, history: GitHistory) -> tuple[Erasure, ...]:
        """List the erasures that this sync sent or received, or that need attention."""
        pending = set[str]().union(*self._erasures.unpushed().values())
        remaining = self._erasures.remaining
        unfinished = {id for id, branches in remaining.items() if branches}
        found = open_erasures(
            history,
            self._remote.name,
            self._exchanged_erasures | pending | unfinished,
            search_all=not self._names.namespace,
            save_notes=self._request.pull or self._request.push,
        )
        return tuple(
            replace(
                each,
                state="unpushed" if each.id in pending else each.state,
                remaining=tuple(sorted(remaining.get(each.id, ()))),
            )
            for each in found
        )


def _update_snapshot(snapshot: Snapshot, refs: set[str], history: GitHistory) -> None:
    """Read again the refs that the steps touched, and record their tips as synced."""
    if refs:
        snapshot.read_again(refs)
        snapshot.save_last_synced()
