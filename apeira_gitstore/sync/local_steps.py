"""Carrying out the steps of a plan in this clone, each in its own transaction. Blocking I/O."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, count

from apeira import SessionError
from apeira.backend import Change, check_name, disk, fold_case
from apeira_gitstore.history.changes import stage_change, stage_log_entries
from apeira_gitstore.history.conversation_names import relative_name
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.info_changes import stage_active_branch
from apeira_gitstore.history.preloading import preload
from apeira_gitstore.history.ref_names import INFO, parse_ref
from apeira_gitstore.history.renames import (
    rename_conversation,
    stage_moves,
    stage_new_name,
    stage_ref_renames,
)
from apeira_gitstore.history.replay import rebase_onto
from apeira_gitstore.history.transaction import Transaction
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.ref_snapshot import RefSnapshot
from apeira_gitstore.repo.refs import RefMoved
from apeira_gitstore.sync import steps
from apeira_gitstore.sync.branch_updates import receive, stage_pull
from apeira_gitstore.sync.diverged_imports import split_off_our_import
from apeira_gitstore.sync.last_synced import LastSyncedTips
from apeira_gitstore.sync.outcomes import Outcome, moved

_NEW_AT_ONCE = 32  # Each branch's claim holds a file descriptor.


class LocalSteps:
    """Takes steps, and collects their `outcomes`. One that fails holds up only its own refs.

    `deferred` has the tip that a branch will get when its turn ends. `side_branches` are those
    that a step has split off, which the plan could not foresee.
    """

    def __init__(self, history: GitHistory, last_synced: LastSyncedTips) -> None:
        self.outcomes: list[Outcome] = []
        self.deferred: dict[str, Oid] = {}
        self.side_branches: list[str] = []
        self.has_displaced_a_conversation = False  # If so, the sync must plan again.
        self._history = history
        self._last_synced = last_synced

    def take(self, planned: Sequence[steps.LocalStep]) -> None:
        history = self._history
        failed: dict[str, SessionError] = {}
        adopted: dict[str, Oid] = {}
        taken = self._take_new_conversations(planned)
        for step in planned:
            if not taken.isdisjoint(step.refs):
                continue
            error = next((failed[ref] for ref in step.refs if ref in failed), None)
            if isinstance(step, steps.Adopt):
                adopted[step.ref] = step.tip
            elif error is None:
                history.reader.refresh()
                try:
                    with disk.storage_errors(history.path):
                        self.outcomes += self._take(step)
                except SessionError as raised:
                    error = raised
            if error:
                failed |= {ref: error for ref in step.refs if ref not in failed}
        self.outcomes += (Outcome(ref, "failed", error=error) for ref, error in failed.items())
        history.set_refs(adopted)

    def _take_new_conversations(self, planned: Sequence[steps.LocalStep]) -> set[str]:
        """Receive whole conversations that are new here, many to a transaction. List their refs.

        If a batch fails, its steps are left to be taken one by one.
        """
        history = self._history
        taken: set[str] = set()
        conversations = _steps_of_new_conversations(history, planned)
        receives = chain.from_iterable(conversations)
        preload(history, [step.tip for step in receives if not step.ref.startswith(INFO)])
        if len(conversations) < 2:
            return taken
        for start in range(0, len(conversations), _NEW_AT_ONCE):
            batch = list(chain.from_iterable(conversations[start : start + _NEW_AT_ONCE]))
            history.reader.refresh()
            with suppress(SessionError, RefMoved), disk.storage_errors(history.path):
                with Transaction(history.repository) as transaction:
                    for step in batch:  # Before the lock, so that no writer waits for this.
                        history.reader.load(step.tip)
                    transaction.lock()
                    self._stage_new(transaction, batch)
                    transaction.commit()
                taken.update(each.ref for each in batch)
                for step in batch:
                    self.outcomes += moved(history, step.ref, "pulled", None, step.tip)
        return taken

    def _stage_new(self, transaction: Transaction, batch: list[steps.Receive]) -> None:
        for step in batch:
            if transaction.before.value(step.ref):
                raise RefMoved
            if step.ref.startswith(INFO):
                transaction.set(step.ref, step.tip)
                continue
            name = self._name(step.ref)
            received = stage_pull(self._history, transaction, name, step.tip, keep_order=False)
            if received.is_deferred:
                raise _busy()

    def _take(self, step: steps.LocalStep) -> list[Outcome]:
        transact = self._history.transact
        match step:
            case steps.Fail():
                raise step.error
            case steps.Report():
                return [Outcome(step.ref, change=step.change, new_ref=step.new_ref)]
            case steps.Delete():
                transact(partial(self._stage_deletion, ref=step.ref, tip=step.tip))
                return [Outcome(step.ref, "pulled", change="deleted")]
            case steps.Displace():
                transact(partial(self._stage_displacement, step=step))
                return [Outcome(step.ref, change="displaced", new_ref=step.new_ref)]
            case steps.DisplaceConversation():
                return self._displace_conversation(parse_ref(step.ref).namespace)
            case steps.Merge():
                transact(partial(self._stage_merge, step=step))
                return _renamed({step.ref: step.new_ref})
            case steps.Rename():
                transact(partial(self._stage_renames, step=step))
                return _renamed(step.branches)
            case steps.Receive() if step.ref.startswith(INFO):
                return self._receive_info(step)
            case steps.Receive():
                return self._receive_branch(step)
            case steps.UpdateInfo():
                transact(partial(self._stage_info, step=step))
        return []

    def _stage_deletion(self, transaction: Transaction, ref: str, tip: Oid) -> None:
        """Delete a branch and keep its entries. A head that is on it is detached at its tip."""
        history = self._history
        if self._claimed_tip(transaction, ref) != tip:
            raise _busy()
        history.detach_head_if_on(transaction, {ref}, tip)
        change = Change("delete", {self._name(ref): None}, keep=(history.reader.load(tip),))
        stage_change(history, transaction, change)
        self._last_synced.stage(transaction, {ref: None})

    def _stage_displacement(self, transaction: Transaction, step: steps.Displace) -> None:
        tip = self._history.reader.load(self._claimed_tip(transaction, step.ref))
        check_name(self._name(step.new_ref))
        change = Change("rename", {self._name(step.new_ref): tip, self._name(step.ref): None})
        stage_change(self._history, transaction, change)
        self._last_synced.stage(transaction, {step.ref: None})

    def _displace_conversation(self, namespace: str) -> list[Outcome]:
        """Rename our conversation to `NAME-2` or the like, since the remote's has its name."""
        history = self._history
        scope = history.conversation()
        if namespace == scope.namespace:
            raise SessionError(
                "conflict", "The remote has another conversation of this name. Rename this one."
            )
        old = scope.at(namespace)
        name = relative_name(history.ref_names, old.name)
        branches = old.branch_names
        for number in count(2):
            new_name = f"{name}-{number}"
            new = scope.at(history.find_namespace(new_name))
            if not any(each.listed_names for each in new.with_nested()):
                break
        rename_conversation(history, name, new_name)
        self.has_displaced_a_conversation = True
        before, after = old.ref_names.branches, new.ref_names.branches
        return [
            Outcome(before + each, change="displaced", new_ref=after + each) for each in branches
        ]

    def _stage_merge(self, transaction: Transaction, step: steps.Merge) -> None:
        tip = self._claimed_tip(transaction, step.ref)
        self._claimed_tip(transaction, step.new_ref)
        stage_pull(self._history, transaction, self._name(step.new_ref), tip, keep_order=True)
        if transaction.before.value("HEAD") == step.ref:
            transaction.set("HEAD", step.new_ref)
        change = Change("delete", {self._name(step.ref): None})
        stage_change(self._history, transaction, change)
        self._last_synced.stage(transaction, {step.ref: None})

    def _stage_renames(self, transaction: Transaction, step: steps.Rename) -> None:
        history = self._history
        tips = {ref: self._claimed_tip(transaction, ref) for ref in step.branches}
        for new_ref in set(step.branches.values()) - step.branches.keys():
            history.check_branch_is_free(self._name(new_ref))
        stage_ref_renames(history, transaction, step.branches)
        stage_moves(history, transaction, step.conversations)
        for ref, new_ref in step.branches.items():
            renamed = {self._name(new_ref): history.reader.load(tips[ref]), self._name(ref): None}
            stage_log_entries(history, transaction, Change("rename", renamed))
        synced_tips = {new_ref: step.synced_tips.get(new_ref) for new_ref in step.branches.values()}
        self._last_synced.stage(transaction, dict.fromkeys(step.branches) | synced_tips)

    def _receive_branch(self, step: steps.Receive) -> list[Outcome]:
        history = self._history
        name = self._name(step.ref)
        side_branch = None if step.keep_order else split_off_our_import(history, name, step.tip)
        if side_branch:
            side_ref = history.ref_names.branches + side_branch
            self.side_branches.append(side_ref)
            return [Outcome(step.ref, "pulled", change="split", new_ref=side_ref)]
        before, after, is_deferred = receive(history, name, step.tip, keep_order=step.keep_order)
        if step.synced_ref:
            self._last_synced.update({step.synced_ref: step.tip})
        if is_deferred:
            self.deferred[step.ref] = after
        if before == after:
            return []
        return moved(history, step.ref, "deferred" if is_deferred else "pulled", before, after)

    def _receive_info(self, step: steps.Receive) -> list[Outcome]:
        """Rebase our info onto the remote's. If both changed a key, the later sync wins."""
        history = self._history.within(parse_ref(step.ref).namespace)
        if not history.repository.refs.children(history.ref_names.branches):
            return []

        def plan(transaction: Transaction) -> tuple[Oid | None, Oid]:
            history.reader.load(step.tip)  # Raises if it is unreadable.
            ours = transaction.before.commit(step.ref)
            tip = rebase_onto(history, ours, step.tip) if ours else step.tip
            transaction.set(step.ref, tip)
            return ours, tip

        before, after = history.transact(plan)
        return moved(history, step.ref, "pulled", before, after)

    def _stage_info(self, transaction: Transaction, step: steps.UpdateInfo) -> None:
        history = self._history.within(parse_ref(step.ref).namespace)
        conversation = history.conversation(transaction.before)
        if branch := conversation.active_branch():
            stage_active_branch(history, transaction, branch)
        if step.old_namespace and conversation.exists:
            stage_new_name(history, transaction, step.old_namespace, conversation.name)

    def _claimed_tip(self, transaction: Transaction, ref: str) -> Oid:
        """Claim a branch and return its tip. Raise if it is gone, or a turn is running on it."""
        tip = transaction.before.commit(ref)
        if tip is None or not transaction.claim(parse_ref(ref).name):
            raise _busy()
        return tip

    def _name(self, ref: str) -> str:
        return ref.removeprefix(self._history.ref_names.branches)


def _steps_of_new_conversations(
    history: GitHistory, planned: Sequence[steps.LocalStep]
) -> list[list[steps.Receive]]:
    """Group the steps of each conversation that needs nothing but to have its refs created."""
    now = history.snapshot()
    creations: dict[str, list[steps.Receive]] = defaultdict(list)
    with_other_steps: set[str] = set()
    for step in planned:
        if isinstance(step, steps.Receive) and _only_creates(step, now):
            creations[parse_ref(step.ref).namespace].append(step)
        else:
            with_other_steps.update(parse_ref(ref).namespace for ref in step.refs)
    return [
        group
        for namespace, group in creations.items()
        if namespace not in with_other_steps
        and not all(step.ref.startswith(INFO) for step in group)
    ]


def _only_creates(step: steps.Receive, now: RefSnapshot) -> bool:
    if step.synced_ref or now.value(step.ref):
        return False
    # Names that differ only in case could clash with each other, unseen within a batch.
    return _is_in_lower_case(step.ref)


def _is_in_lower_case(ref: str) -> bool:
    name = parse_ref(ref).name
    return fold_case(name) == name


def _renamed(renames: Mapping[str, str]) -> list[Outcome]:
    return [Outcome(old, "pulled", change="renamed", new_ref=new) for old, new in renames.items()]


def _busy() -> SessionError:
    return SessionError("busy", "The branch is busy. Sync again afterwards.")
