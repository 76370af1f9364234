"""What the steps of a sync did, and the reports that are made of that. Blocking I/O."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from apeira import SessionError
from apeira_gitstore.errors import without_credentials
from apeira_gitstore.format import files, root
from apeira_gitstore.format.info import Info, branch_key, info_from
from apeira_gitstore.history.conversation_names import name_of, relative_name
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import DEFAULT_BRANCH, INFO, parse_ref
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.trees import changes
from apeira_gitstore.reports import Action, BranchChange, BranchReport, BranchState
from apeira_gitstore.sync.decision import RefState, Verdict, decide
from apeira_gitstore.sync.snapshot import Snapshot
from apeira_gitstore.sync.trash import OUT_OF_SCOPE

_IN_STEP = BranchReport("none", "in_step")


class Outcome(NamedTuple):
    """One thing that happened to a ref. `entries` were pulled or pushed, as `action` says."""

    ref: str
    action: Action = "none"
    entries: int = 0
    change: BranchChange | None = None
    new_ref: str | None = None
    error: SessionError | None = None


def failure(ref: str, reason: str) -> Outcome:
    return Outcome(ref, "failed", error=SessionError("conflict", reason))


def moved(
    history: GitHistory, ref: str, action: Action, old: Oid | None, new: Oid | None
) -> list[Outcome]:
    """Describe a move of a branch or an info, on either side."""
    if not ref.startswith(INFO):
        return [Outcome(ref, action, entries_gained(history, old, new))]
    before, after = _info_at(history, old), _info_at(history, new)
    outcomes = []
    if new and _title_and_meta(before) != _title_and_meta(after):
        outcomes.append(Outcome(ref, action))
    conversation = history.within(parse_ref(ref).namespace).conversation()
    if new and conversation.namespace and _active_key(before) != _active_key(after):
        for name in conversation.branch_names:
            if branch_key(name) == after.active_key:
                outcomes.append(Outcome(conversation.ref_names.branches + name, change="activated"))
    return outcomes


def entries_gained(history: GitHistory, old: Oid | None, new: Oid | None) -> int:
    """Count the entries that `new` has and `old` lacks, by the names of their files."""
    if new and not old and history.reader.has_loaded(new):
        return sum(not each.is_event for each in history.reader.load(new).all_records())
    objects = history.objects
    before = objects.commit(old).tree if old else None
    after = objects.commit(new).tree if new else None
    differing = [each for each in changes(objects, before, after) if files.position_in(each.path)]
    gained = {files.label_in(each.path) for each in differing if each.new}
    gained -= {files.label_in(each.path) for each in differing if each.old}
    return sum(not label.startswith(b"event-") for label in gained)


def branch_reports(
    history: GitHistory, snapshot: Snapshot, outcomes: Iterable[Outcome]
) -> dict[str, BranchReport]:
    """Report what happened to each branch, and its state now."""
    prefix = history.ref_names.branches
    by_ref = _by_ref(outcomes)
    reports = {ref: _IN_STEP for ref in snapshot.settled if ref.startswith(prefix)}
    touched = {ref for ref, own in by_ref.items() if _action(own) != "none" or ref in reports}
    for ref in {*snapshot.unsettled, *touched}:
        if not ref.startswith(INFO):
            reports[ref] = _report(history, _state_in(snapshot, ref), by_ref.get(ref, []))
    return {ref.removeprefix(prefix): reports[ref] for ref in sorted(reports)}


def info_reports(
    history: GitHistory, snapshot: Snapshot, outcomes: Iterable[Outcome]
) -> dict[str, BranchReport]:
    """Report on each title and metadata that moved, or that differ from the remote's."""
    by_ref = _by_ref(outcomes)
    reports = {}
    for ref in sorted(each for each in {*snapshot.unsettled, *by_ref} if each.startswith(INFO)):
        state = _state_in(snapshot, ref)
        own = by_ref.get(ref, [])
        conversation = history.within(parse_ref(ref).namespace).conversation()
        ours = _title_and_meta(_info_at(history, state.ours))
        theirs = _title_and_meta(_info_at(history, state.theirs))
        branches = (conversation.ref_names.branches + name for name in conversation.listed_names)
        is_renamed = any(_renamed_there(history, _state_in(snapshot, each)) for each in branches)
        differs = conversation.listed_names and not is_renamed and ours != theirs
        if own or differs:
            name = relative_name(history.ref_names, name_of(conversation.namespace))
            state_name = _state_name(history, state) if differs else "in_step"
            reports[name] = BranchReport(_action(own), state_name, error=_error(own))
    return reports


def _report(history: GitHistory, state: RefState, outcomes: list[Outcome]) -> BranchReport:
    now = _state_name(history, state)
    prefix = history.ref_names.branches
    change = _main_change(outcomes)
    ours, theirs = state.ours, state.theirs
    new_ref = change.new_ref if change else _renamed_there(history, state)
    return BranchReport(
        _action(outcomes),
        now,
        received=sum(each.entries for each in outcomes if each.action in ("pulled", "deferred")),
        sent=sum(each.entries for each in outcomes if each.action == "pushed"),
        ahead=entries_gained(history, theirs, ours) if now in ("ahead", "diverged") else 0,
        behind=entries_gained(history, ours, theirs) if now in ("behind", "diverged") else 0,
        error=_error(outcomes),
        change=change.change if change else None,
        new_name=new_ref.removeprefix(prefix) if new_ref else None,
    )


def _main_change(outcomes: list[Outcome]) -> Outcome | None:
    """Pick the change to report: a rename above all, and an activation only if it is alone."""
    changed = [each for each in outcomes if each.change and each.change != "activated"]
    if not changed:
        return next((each for each in outcomes if each.change), None)
    changed.sort(key=lambda each: each.change == "renamed")
    return changed[-1]


def _renamed_there(history: GitHistory, state: RefState) -> str | None:
    """Return the new ref of a branch whose rename on the remote has yet to be followed."""
    if not state.departures_there:
        return None
    with suppress(SessionError):
        verdict, new_ref = decide(state, history.reader)
        if verdict is Verdict.REMOVED_THERE and new_ref != OUT_OF_SCOPE:
            return new_ref
    return None


def _state_name(history: GitHistory, state: RefState) -> BranchState:
    """Compare the two tips as they stand, whatever a sync would go on to do about a removal."""
    if not (state.ours or state.theirs):
        return "deleted"
    tips = RefState(
        state.ours, state.theirs, state.synced_tip, was_pulled_over=state.was_pulled_over
    )
    try:
        verdict = decide(tips, history.reader).verdict
    except SessionError:  # One side cannot be read.
        verdict = decide(RefState(state.ours, state.theirs), history.reader).verdict
    if verdict is Verdict.REORDERED and state.theirs == state.synced_tip:
        return "ahead"
    return _STATE_NAMES.get(verdict, "diverged")


_STATE_NAMES: dict[Verdict, BranchState] = {
    Verdict.IN_STEP: "in_step",
    Verdict.AHEAD: "ahead",
    Verdict.BEHIND: "behind",
    Verdict.GONE: "gone",
    Verdict.DROPPED: "deleted",
}


def _state_in(snapshot: Snapshot, ref: str) -> RefState:
    tip = snapshot.settled.get(ref)
    return snapshot.unsettled.get(ref) or RefState(tip, tip, tip)


def _action(outcomes: list[Outcome]) -> Action:
    actions = {each.action for each in outcomes}
    if "failed" in actions:
        return "failed"
    pulls = [each.action for each in outcomes if each.action in ("pulled", "deferred")]
    if pulls and pulls[-1] == "deferred":
        return "deferred"
    if pulls:
        return "synced" if "pushed" in actions else "pulled"
    return "pushed" if "pushed" in actions else "none"


def _error(outcomes: list[Outcome]) -> str | None:
    return next((without_credentials(str(each.error)) for each in outcomes if each.error), None)


def _by_ref(outcomes: Iterable[Outcome]) -> dict[str, list[Outcome]]:
    found = defaultdict(list)
    for each in outcomes:
        found[each.ref].append(each)
    return found


def _info_at(history: GitHistory, tip: Oid | None) -> Info:
    with suppress(SessionError):  # The step that needed it has failed, and says why.
        return info_from(history.reader.load(tip or root.COMMIT).all_records())
    return Info()


def _title_and_meta(info: Info) -> object:
    return info.title, info.meta


def _active_key(info: Info) -> str:
    return info.active_key or branch_key(DEFAULT_BRANCH)
