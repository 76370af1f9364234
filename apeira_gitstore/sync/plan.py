"""Planning a sync: a pure function from the states of refs to the steps that reconcile them.

"Here" and "ours" are this clone; "there" and "theirs" are the remote. A conversation's "info" is
the ref that holds its title, metadata and active branch.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

from apeira import SessionError
from apeira_gitstore.history.ref_names import (
    RefNames,
    enclosing_namespaces,
    in_namespace,
    parse_ref,
)
from apeira_gitstore.sync import steps
from apeira_gitstore.sync.decision import Decision, Graph, RefState, Verdict, decide

Removals = dict[str, str | None]
"""The refs that one side has removed, each with its new ref, or `None` if it was deleted."""

_TO_PULL = (Verdict.BEHIND, Verdict.KEPT_THERE)
_TO_PUSH = (Verdict.AHEAD, Verdict.KEPT_HERE)
_TO_COMBINE = (Verdict.DIVERGED, Verdict.REORDERED)


@dataclass(frozen=True)
class SyncRequest:
    """The options of a push, pull or sync. `GitStore` describes them."""

    pull: bool = False
    push: bool = False
    kept: bool = False
    redacted: bool = False
    gone: bool = False
    is_fetched: bool = False  # Skip the fetch: `git clone` has just done it.


@dataclass(frozen=True)
class Differences:
    """What a sync has to settle.

    `refs` has every branch and the info of each conversation in which something differs.
    `shared` has the refs that are never merged: kept work, logs and erasure records.
    `renamed_here` and `renamed_there` map the old namespaces of conversations to their new ones.
    `clashing` are the namespaces in which a rename has left each side with another conversation.
    """

    refs: Mapping[str, RefState]
    shared: Mapping[str, RefState] = field(default_factory=dict)
    renamed_here: dict[str, str] = field(default_factory=dict)
    renamed_there: dict[str, str] = field(default_factory=dict)
    clashing: Sequence[str] = ()


@dataclass
class Plan:
    """The steps in this clone, in order, and then those on the remote."""

    local: list[steps.LocalStep] = field(default_factory=list)
    remote: list[steps.RemoteStep] = field(default_factory=list)


def plan_sync(differences: Differences, graph: Graph, request: SyncRequest) -> Plan:
    """Plan a sync. Whatever needs the name of a clashing conversation waits for the next plan."""
    clashing = differences.clashing
    refs = differences.refs
    here = differences.renamed_here
    there = differences.renamed_there
    waiting = {*clashing, *(old for old, new in (here | there).items() if new in clashing)}

    def is_due(namespace: str) -> bool:
        return waiting.isdisjoint(enclosing_namespaces(f"{namespace}/"))

    if waiting:
        differences = replace(
            differences,
            refs={ref: state for ref, state in refs.items() if is_due(_namespace(ref))},
            renamed_here={old: new for old, new in here.items() if is_due(old)},
            renamed_there={old: new for old, new in there.items() if is_due(old)},
        )
    plan = _Planner(differences, graph, request).run()
    plan.local += (steps.DisplaceConversation(_info_ref(namespace)) for namespace in clashing)
    return plan


class _Planner:
    """Adds steps to a plan, and keeps `_states` as the steps so far will leave them."""

    def __init__(self, differences: Differences, graph: Graph, request: SyncRequest) -> None:
        self._differences = differences
        self._graph = graph
        self._request = request
        self._plan = Plan()
        self._states = defaultdict(RefState, differences.refs)
        self._by_namespace: defaultdict[str, list[str]] = defaultdict(list)
        self._decisions: dict[str, Decision] = {}
        self._new_refs: dict[str, str] = {}  # Of our branches that an earlier step renames.
        self._changed: set[str] = set()  # Refs whose tips an earlier step changes.
        self._with_renames: set[str] = set()  # Namespaces that a branch is renamed into.

    def run(self) -> Plan:
        """Settle the names first, and then the entries."""
        self._decide_each_ref()
        removed_here = self._removals(Verdict.REMOVED_HERE)
        removed_there = self._removals(Verdict.REMOVED_THERE)
        moved_here = self._moved_by_git(removed_here) | self._differences.renamed_here
        moved_there = self._differences.renamed_there

        # A branch that was renamed there ends up wherever its conversation has moved here.
        for ref, new_ref in list(removed_there.items()):
            if new_ref and _namespace(new_ref) in moved_here:
                removed_there[ref] = in_namespace(new_ref, moved_here[_namespace(new_ref)])
        reused = removed_there.values()
        removed_here = {ref: new_ref for ref, new_ref in removed_here.items() if ref not in reused}
        removed_here = self._all_branches(moved_here, lambda state: state.theirs) | removed_here
        removed_there = self._all_branches(moved_there, lambda state: state.ours) | removed_there

        self._follow(removed_there, moved_there)
        removed_here |= self._finish_moves(moved_here)
        for ref, new_ref in removed_here.items():
            with self._failing(ref):
                self._remove_from_remote(ref, new_ref, removed_here)

        former_names = {new: old for old, new in (moved_here | moved_there).items()}
        self._exchange_entries(removed_here, former_names)
        self._exchange_shared()
        if not self._request.push:
            self._plan.remote.clear()
        return self._plan

    def _decide_each_ref(self) -> None:
        for ref, state in self._differences.refs.items():
            self._by_namespace[_namespace(ref)].append(ref)
            with self._failing(ref):
                self._decisions[ref] = decide(state, self._graph)

    def _removals(self, verdict: Verdict) -> Removals:
        found: Removals = {}
        for ref, decision in list(self._decisions.items()):
            if decision.verdict is not verdict:
                continue
            if decision.new_ref is None or decision.new_ref in self._differences.refs:
                found[ref] = decision.new_ref
            elif self._states[ref].ours:
                self._hold_back(ref)
        return found

    def _hold_back(self, ref: str) -> None:
        """Fail a branch that was renamed out of the sync's scope, and any that would follow it."""
        branches = self._branches_in(_namespace(ref))
        has_all_left = not any(self._states[each].theirs for each in branches)
        error = SessionError("conflict", "It was renamed. Sync the whole store to follow that.")
        failing = branches if has_all_left else [ref]
        self._plan.local += (steps.Fail(each, error) for each in failing)

    def _moved_by_git(self, removals: Removals) -> dict[str, str]:
        """Find each conversation whose branches `git branch -m` has all moved to a new one."""
        destinations: defaultdict[str, set[str]] = defaultdict(set)
        for ref, new_ref in removals.items():
            if new_ref:
                destinations[_namespace(ref)].add(_namespace(new_ref))
        moved = {}
        for namespace, (destination, *others) in destinations.items():
            is_vacated = not any(self._states[ref].ours for ref in self._branches_in(namespace))
            is_new = not any(self._states[ref].theirs for ref in self._branches_in(destination))
            if namespace and destination and is_vacated and is_new and not others:
                moved[namespace] = destination
        return moved

    def _all_branches(
        self, moved: Mapping[str, str], tip: Callable[[RefState], object]
    ) -> Removals:
        """Have each branch that one side has in a renamed conversation follow it, new ones too."""
        return {
            ref: in_namespace(ref, destination)
            for namespace, destination in moved.items()
            for ref in self._branches_in(namespace)
            if tip(self._states[ref])
        }

    def _branches_in(self, namespace: str) -> list[str]:
        return list(filter(_is_branch, self._by_namespace[namespace]))

    def _follow(self, removals: Removals, moved: Mapping[str, str]) -> None:
        """Repeat the deletions and renames of other clones."""
        for ref, decision in list(self._decisions.items()):
            if decision.verdict is Verdict.NAME_REUSED and ref not in removals:
                self._displace(ref)
        renames: dict[str, str] = {}
        merges: dict[str, str] = {}
        for ref, new_ref in removals.items():
            state = self._states[ref]
            if new_ref is None and state.ours:
                self._plan.local.append(steps.Delete(ref, state.ours))
            elif new_ref:
                with self._failing(ref):
                    is_free = new_ref in removals or self._states[new_ref].ours is None
                    is_claimed = new_ref in renames.values()
                    if is_claimed or (not is_free and not self._clashes(ref, new_ref)):
                        merges[ref] = new_ref
                        continue
                    if not is_free:
                        self._displace(new_ref)
                    renames[ref] = new_ref
        infos = {_info_ref(old): _info_ref(new) for old, new in moved.items()}
        self._note_renames(renames, vacated=[*removals, *infos])
        for branches, conversations in _in_groups(renames, moved):
            synced_tips = {ref: self._states[ref].synced_tip for ref in branches.values()}
            self._plan.local.append(steps.Rename(branches, conversations, synced_tips))
        self._plan.local += (steps.Merge(ref, new_ref) for ref, new_ref in merges.items())
        self._new_refs |= merges
        self._changed |= {*merges.values(), *infos.values()}
        self._with_renames |= set(map(_namespace, merges.values()))

    def _clashes(self, ref: str, new_ref: str) -> bool:
        """Whether our branch at `new_ref` is unrelated to the one that was renamed to it."""
        synced_tip = self._states[ref].synced_tip
        target = self._states[new_ref]
        if not (synced_tip and target.ours):
            return False
        has_all = self._graph.has_all_entries
        is_included = target.theirs and has_all(target.theirs, of=target.ours)
        return not (is_included or has_all(target.ours, of=synced_tip))

    def _finish_moves(self, moved: Mapping[str, str]) -> Removals:
        """Have the info follow each conversation that was renamed here, on both sides."""
        removals: Removals = {}
        for old, new in moved.items():
            info = _info_ref(old)
            is_reused = any(self._states[each].ours for each in self._branches_in(old))
            if not is_reused:
                self._plan.local.append(steps.Rename({}, {old: new}))
                self._changed.add(_info_ref(new))
            is_outdated = self._verdict(info) in (Verdict.BEHIND, Verdict.DIVERGED)
            if self._states[info].theirs and (is_outdated or not is_reused):
                removals[info] = _info_ref(new)
        return removals

    def _remove_from_remote(self, ref: str, new_ref: str | None, removals: Removals) -> None:
        """Remove from the remote what was removed here. A rename first pulls any new entries."""
        state = self._states[ref]
        assert state.theirs
        if new_ref:
            if new_ref in self._new_refs:
                new_ref = self._new_refs[new_ref]
            elif new_ref not in removals and self._is_taken_on_remote(new_ref, state):
                new_ref = self._displace(new_ref)
            synced_tip = state.synced_tip
            synced_ref = ref if synced_tip else None
            is_rebased = synced_tip and not self._graph.contains(state.theirs, synced_tip)
            keep_order = _is_branch(ref) and not is_rebased
            self._plan.local.append(steps.Receive(new_ref, state.theirs, keep_order, synced_ref))
            self._changed.add(new_ref)
            self._with_renames.add(_namespace(new_ref))
        if _is_branch(ref):
            self._plan.local.append(steps.Report(ref, "renamed" if new_ref else "deleted", new_ref))
        self._plan.remote.append(steps.RemoveFromRemote(ref, state.theirs, new_ref))

    def _is_taken_on_remote(self, new_ref: str, renamed: RefState) -> bool:
        """Whether the remote has another branch under the name that ours was renamed to."""
        target = self._states[new_ref]
        if not (target.ours and target.theirs and renamed.synced_tip):
            return False
        if self._graph.contains(target.ours, target.theirs):
            return False
        return not self._graph.has_all_entries(target.theirs, of=renamed.synced_tip)

    def _displace(self, ref: str) -> str:
        """Rename our branch to `NAME-2` or the like, and return its new ref."""
        candidates = (f"{ref}-{number}" for number in count(2))
        new_ref = next(each for each in candidates if self._states[each] == RefState())
        self._plan.local.append(steps.Displace(ref, new_ref))
        self._states[ref] = replace(self._states[ref], synced_tip=None)
        self._note_renames({ref: new_ref}, vacated=[ref])
        return new_ref

    def _note_renames(self, renames: Mapping[str, str], vacated: list[str]) -> None:
        """Update the states and decisions to what they will be after some local renames."""
        before = {ref: self._states[ref] for ref in renames}
        for ref in vacated:
            self._states[ref] = RefState(theirs=self._states[ref].theirs)
        for ref, new_ref in renames.items():
            theirs = self._states[new_ref].theirs
            synced_tip = before[ref].synced_tip if theirs else None
            self._states[new_ref] = RefState(before[ref].ours, theirs, synced_tip)
            self._with_renames.add(_namespace(new_ref))
        self._new_refs |= renames
        for ref in (*vacated, *renames.values()):
            self._decisions.pop(ref, None)
            with self._failing(ref):
                self._decisions[ref] = decide(self._states[ref], self._graph)

    def _exchange_entries(self, removed: Removals, former_names: Mapping[str, str]) -> None:
        """Combine and send each branch, and then each info, which may have to name a branch."""
        namespaces = set(map(_namespace, (*self._states, *self._changed)))
        branches = sorted(filter(_is_branch, {*self._decisions, *self._changed}))
        for ref in branches:
            if ref in removed:
                continue
            if self._verdict(ref) in (Verdict.KEPT_HERE, Verdict.KEPT_THERE):
                self._plan.local.append(steps.Report(ref, "kept"))
            self._receive(ref, ref in self._changed)
            self._send(ref)
        for namespace in sorted(namespaces):
            info = _info_ref(namespace)
            has_renames = namespace in self._with_renames
            if info not in removed:
                self._receive(info, has_renames or info in self._changed)
                # Earlier steps may record an active branch, whatever the verdict was.
                self._plan.remote.append(steps.Send(info, self._states[info].theirs))
            if has_renames and namespace:
                self._plan.local.append(steps.UpdateInfo(info, former_names.get(namespace)))

    def _receive(self, ref: str, is_required: bool) -> None:
        verdict = self._verdict(ref)
        theirs = self._states[ref].theirs
        is_wanted = verdict in _TO_COMBINE or (verdict in _TO_PULL and self._request.pull)
        if theirs and (is_wanted or is_required):
            keep_order = verdict is Verdict.REORDERED
            synced_ref = ref if keep_order else None
            self._plan.local.append(steps.Receive(ref, theirs, keep_order, synced_ref))

    def _send(self, ref: str) -> None:
        verdict = self._verdict(ref)
        is_wanted = verdict in _TO_PUSH + _TO_COMBINE or ref in self._changed
        if is_wanted or (verdict is Verdict.GONE and self._request.gone):
            is_forced = verdict is Verdict.REORDERED
            self._plan.remote.append(steps.Send(ref, self._states[ref].theirs, is_forced))

    def _exchange_shared(self) -> None:
        for ref, state in self._differences.shared.items():
            verdict = decide(state, self._graph).verdict
            if verdict in (Verdict.AHEAD, Verdict.REORDERED):
                send = steps.Send(ref, state.theirs, is_forced=True, tip=state.ours)
                self._plan.remote.append(send)
            elif verdict is Verdict.BEHIND and self._request.pull and state.theirs:
                self._plan.local.append(steps.Adopt(ref, state.theirs))

    def _verdict(self, ref: str) -> Verdict | None:
        return self._decisions[ref].verdict if ref in self._decisions else None

    @contextmanager
    def _failing(self, ref: str) -> Iterator[None]:
        """Turn a history that cannot be read into a failure of that ref alone."""
        try:
            yield
        except SessionError as error:
            self._plan.local.append(steps.Fail(ref, error))


class _RenameGroup(NamedTuple):
    branches: dict[str, str]
    conversations: dict[str, str]


def _in_groups(renames: Mapping[str, str], moved: Mapping[str, str]) -> list[_RenameGroup]:
    """Group the renames that share a conversation, so that none has to wait for a free name."""
    links = list(moved.items())
    links += ((_namespace(ref), _namespace(new_ref)) for ref, new_ref in renames.items())
    connected: dict[str, set[str]] = {}  # For each namespace, all that renames link it to.
    for old, new in links:
        namespaces = connected.get(old, {old}) | connected.get(new, {new})
        connected |= dict.fromkeys(namespaces, namespaces)

    groups: dict[str, _RenameGroup] = defaultdict(lambda: _RenameGroup({}, {}))

    def group_of(namespace: str) -> _RenameGroup:
        return groups[min(connected[namespace])]

    for ref, new_ref in renames.items():
        group_of(_namespace(ref)).branches[ref] = new_ref
    for old, new in moved.items():
        group_of(old).conversations[old] = new
    return list(groups.values())


def _namespace(ref: str) -> str:
    return parse_ref(ref).namespace


def _is_branch(ref: str) -> bool:
    return parse_ref(ref).is_branch


def _info_ref(namespace: str) -> str:
    return RefNames(namespace or None).info
