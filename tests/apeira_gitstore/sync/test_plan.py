"""Deciding and planning a sync, with no repository.

A tip is written as its entries, a letter each. It contains the tips that it starts with.
"""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apeira import SessionError
from apeira_gitstore.history.conversation import Departure
from apeira_gitstore.sync.decision import Decision, RefState, Verdict, decide
from apeira_gitstore.sync.plan import Differences, SyncRequest, plan_sync
from apeira_gitstore.sync.steps import (
    Delete,
    Displace,
    Fail,
    Receive,
    RemoveFromRemote,
    Rename,
    Send,
)

SYNC = SyncRequest(pull=True, push=True)


class Letters:
    def contains(self, tip, commit):
        if "!" in tip + commit:
            raise SessionError("corrupt", "Unreadable.")
        return tip.startswith(commit)

    def has_all_entries(self, tip, *, of):
        return set(of) <= set(tip)


def ref(name):
    return f"refs/heads/{name}"


def deleted(tip):
    return (Departure(tip),)


def renamed(tip, name):
    return (Departure(tip, ref(name)),)


@pytest.mark.parametrize(
    ("state", "verdict"),
    [
        (RefState("ab", "ab", "a"), Verdict.IN_STEP),
        (RefState("ab", None), Verdict.AHEAD),
        (RefState("ab", "a", "a"), Verdict.AHEAD),
        (RefState("ab", "a", "ab"), Verdict.AHEAD),  # The remote was reset.
        (RefState(None, "ab"), Verdict.BEHIND),
        (RefState("a", "ab", "ab"), Verdict.BEHIND),  # We were.
        (RefState("ab", "ac", "a"), Verdict.DIVERGED),
        (RefState("b", "c"), Verdict.DIVERGED),  # Two new branches of one name.
        (RefState("amb", "ab", "ab"), Verdict.REORDERED),
        (RefState("amb", "abc", "ab"), Verdict.REORDERED),
        (RefState("amb", "ab", "ab", was_pulled_over=True), Verdict.DIVERGED),
        (RefState("ab", "amb", "ab"), Verdict.DIVERGED),
        (RefState("ab", None, "ab"), Verdict.GONE),
        (RefState("abc", None, "ab"), Verdict.AHEAD),
        (RefState(None, "ab", "ab"), Verdict.DROPPED),
        (RefState(None, "abc", "ab"), Verdict.BEHIND),
        (RefState(None, "ab", "ab", deleted("ab")), Verdict.REMOVED_HERE),
        (RefState("x", "ab", "ab", deleted("ab")), Verdict.REMOVED_HERE),
        (RefState(None, "abc", "ab", deleted("ab")), Verdict.KEPT_THERE),
        (RefState("x", "abc", "ab", deleted("ab")), Verdict.NAME_REUSED),
        (RefState(None, "ab", "ab", deleted("z")), Verdict.DROPPED),  # An earlier branch's record.
        (RefState("abc", "ab", "ab", deleted("ab")), Verdict.AHEAD),  # It was brought back.
        (RefState("x", "y", "ab", deleted("ab"), deleted("ab")), Verdict.NAME_REUSED),
        (RefState(None, "a", "ab", deleted("ab"), deleted("ab")), Verdict.BEHIND),
    ],
)
def test_each_verdict(state, verdict):
    assert decide(state, Letters()) == Decision(verdict)


def test_a_rename_holds_whatever_the_other_side_has_added():
    state = RefState(None, "abc", "ab", renamed("ab", "new"))
    assert decide(state, Letters()) == Decision(Verdict.REMOVED_HERE, ref("new"))


tips = st.none() | st.text("abc", min_size=1, max_size=3)
departures = st.lists(
    st.builds(Departure, tips.filter(bool), st.none() | st.just(ref("new"))), max_size=2
).map(tuple)
states = st.builds(RefState, tips, tips, tips, departures, departures)
MIRRORED = [
    {Verdict.AHEAD, Verdict.BEHIND},
    {Verdict.REMOVED_HERE, Verdict.REMOVED_THERE},
    {Verdict.KEPT_HERE, Verdict.KEPT_THERE},
    {Verdict.GONE, Verdict.DROPPED},
    {Verdict.REORDERED, Verdict.DIVERGED},
    {Verdict.DIVERGED},
    {Verdict.NAME_REUSED},
    {Verdict.IN_STEP},
]


@given(states)
def test_the_two_sides_decide_alike(state):
    mirror = RefState(
        state.theirs, state.ours, state.synced_tip, state.departures_there, state.departures_here
    )
    assert {decide(each, Letters()).verdict for each in (state, mirror)} in MIRRORED


@given(states)
def test_no_deletion_takes_an_entry_that_its_author_did_not_have(state):
    verdict, new_ref = decide(state, Letters())
    sides = {
        Verdict.REMOVED_HERE: (state.theirs, state.departures_here),
        Verdict.REMOVED_THERE: (state.ours, state.departures_there),
    }
    if verdict in sides and new_ref is None:
        removed, records = sides[verdict]
        assert any(set(removed) <= set(each.tip) for each in records)


def plan(request=SYNC, **branches):
    """The steps that do something to a branch."""
    refs = {ref(name): state for name, state in branches.items()}
    found = plan_sync(Differences(refs), Letters(), request)
    kinds = (Delete, Displace, Fail, Receive, Rename, RemoveFromRemote, Send)
    steps = (each for each in (*found.local, *found.remote) if isinstance(each, kinds))
    return [each for each in steps if "/info/" not in each.refs[0]]


def test_a_pull_sends_nothing_and_a_push_takes_only_what_is_in_its_way():
    branches = {"x": RefState("ab", "a"), "y": RefState("a", "ab"), "z": RefState("ab", "ac")}
    assert plan(SyncRequest(pull=True), **branches) == [
        Receive(ref("y"), "ab"),
        Receive(ref("z"), "ac"),
    ]
    assert plan(SyncRequest(push=True), **branches) == [
        Receive(ref("z"), "ac"),
        Send(ref("x"), "a"),
        Send(ref("z"), "ac"),
    ]


def test_names_that_were_swapped_move_in_one_step():
    [step] = plan(
        x=RefState("ax", "ay", "ax", departures_there=renamed("ax", "y")),
        y=RefState("ay", "ax", "ay", departures_there=renamed("ay", "x")),
    )
    assert step.branches == {ref("x"): ref("y"), ref("y"): ref("x")}


def test_a_fork_that_replaced_main_makes_way_if_another_clone_has_added_to_main():
    assert plan(
        main=RefState("ax", "amb", "am", deleted("am")),
        x=RefState(None, "ax", "ax", renamed("ax", "main")),
    ) == [
        Displace(ref("main"), ref("main-2")),
        Receive(ref("main-2"), "ax", keep_order=True, synced_ref=ref("x")),
        Receive(ref("main"), "amb"),
        RemoveFromRemote(ref("x"), "ax", ref("main-2")),
        Send(ref("main-2"), None),
    ]


def test_a_branch_that_cannot_be_read_fails_alone():
    failure, send = plan(bad=RefState("a!", "ab"), good=RefState("ab", "a"))
    assert (failure.ref, failure.error.code, send) == (
        ref("bad"),
        "corrupt",
        Send(ref("good"), "a"),
    )
