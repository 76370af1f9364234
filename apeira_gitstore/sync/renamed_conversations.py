"""Recognising a conversation that the two sides have under different names. Blocking I/O.

A rename records the conversation's origin in its info. Two conversations are the same if they have
one origin, and begin with the same entry: that tells them from a new one under the old name.
"""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product

from apeira import SessionError
from apeira.backend import nodes_of
from apeira_gitstore.format.info import info_from, origin_of
from apeira_gitstore.history.reader import Reader
from apeira_gitstore.history.ref_names import enclosing_namespaces, parse_ref
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.sync.decision import RefState


@dataclass
class _Copy:
    """One side's copy of a conversation."""

    tips: list[Oid] = field(default_factory=list)
    info: Oid | None = None
    recorded_origin: str | None = None


def renamed_conversations(
    reader: Reader, states: Mapping[str, RefState], our_tips: Mapping[str, Oid]
) -> tuple[dict[str, str], dict[str, str], list[str]]:
    """Return the renames made here, the renames made there, and the names that clash.

    Renames map old namespaces to new ones. A name clashes if a rename gave it on one side, and a
    new conversation took it on the other. If both sides have renamed a conversation, the name that
    reached the remote first wins.
    """
    ours: defaultdict[str, _Copy] = defaultdict(_Copy)
    theirs: defaultdict[str, _Copy] = defaultdict(_Copy)
    synced = set()
    for ref, state in states.items():
        parts = parse_ref(ref)
        if state.synced_tip:
            synced.add(parts.namespace)
        for copies, tip in ((ours, state.ours), (theirs, state.theirs)):
            if tip and parts.is_branch:
                copies[parts.namespace].tips.append(tip)
            elif tip:
                copies[parts.namespace].info = tip
    if not (ours and theirs) or (synced and len({*ours, *theirs}) < 2):
        return {}, {}, []

    here, there = _find_renames(reader, ours, theirs, synced)
    unexplained = (ours.keys() & theirs.keys()) - {*synced, *here, *there}
    clashing = [
        name
        for name in sorted(unexplained)
        if _clashes(reader, name, ours[name], theirs[name], our_tips)
    ]
    return _with_nested(here, theirs, ours), _with_nested(there, ours, theirs), clashing


def _find_renames(
    reader: Reader,
    ours: defaultdict[str, _Copy],
    theirs: defaultdict[str, _Copy],
    synced: set[str],
) -> tuple[dict[str, str], dict[str, str]]:
    """Pair up the copies of each conversation by origin, and tell which side has renamed it."""
    here: dict[str, str] = {}
    there: dict[str, str] = {}
    our_names = _by_origin(reader, ours)
    their_names = _by_origin(reader, theirs)
    for origin in our_names.keys() & their_names.keys():
        for our_name, their_name in product(our_names[origin], their_names[origin]):
            our_copy, their_copy = ours[our_name], theirs[their_name]
            if our_name == their_name or not _begin_alike(reader, our_copy, their_copy):
                continue
            we_have_both = _begin_alike(reader, ours[their_name], their_copy)
            they_have_both = _begin_alike(reader, theirs[our_name], our_copy)
            is_ours_newer = our_copy.recorded_origin and (
                their_name in synced or not their_copy.recorded_origin
            )
            # A side with both names was stopped halfway through a sync, or has made a copy.
            they_may_follow = not we_have_both and (their_name in synced or not they_have_both)
            we_may_follow = not they_have_both and (our_name in synced or not we_have_both)
            if is_ours_newer and they_may_follow:
                here[their_name] = our_name
            elif their_copy.recorded_origin and we_may_follow:
                there[our_name] = their_name
    return here, there


def _clashes(
    reader: Reader, namespace: str, ours: _Copy, theirs: _Copy, our_tips: Mapping[str, Oid]
) -> bool:
    """Whether a rename has left the two sides with different conversations in one namespace."""
    if not (ours.tips and theirs.tips) or _begin_alike(reader, ours, theirs):
        return False
    origins = {copy.recorded_origin or origin_of(namespace) for copy in (ours, theirs)}
    return len(origins) > 1 or _continues_one_of_ours(reader, namespace, theirs, our_tips)


def _continues_one_of_ours(
    reader: Reader, namespace: str, theirs: _Copy, our_tips: Mapping[str, Oid]
) -> bool:
    """Whether we have their conversation under another name, as after a plain `git push`."""
    with suppress(SessionError):
        commits = {node.key for node in nodes_of(map(reader.load, theirs.tips)) if node.parent}
        refs = (ref for ref, tip in our_tips.items() if tip.decode() in commits)
        return bool(namespace) and any(parse_ref(ref).namespace != namespace for ref in refs)
    return False


def _with_nested(
    moves: dict[str, str], followers: Mapping[str, _Copy], renamers: Mapping[str, _Copy]
) -> dict[str, str]:
    """Add the conversations that were begun inside a renamed one, before the rename was seen."""
    nested = {}
    for namespace, copy in followers.items():
        is_unknown = copy.tips and not (namespace in renamers and renamers[namespace].tips)
        outer = [each for each in enclosing_namespaces(namespace) if each in moves]
        if is_unknown and outer:
            nested[namespace] = moves[outer[-1]] + namespace.removeprefix(outer[-1])
    return nested | moves


def _by_origin(reader: Reader, copies: Mapping[str, _Copy]) -> dict[str, list[str]]:
    """Group namespaces by origin, and fill in each copy's `recorded_origin`."""
    found = defaultdict(list)
    for namespace, copy in copies.items():
        if not (namespace and copy.tips):
            continue
        if copy.info:
            with suppress(SessionError):  # The step that needs it will say so.
                copy.recorded_origin = info_from(reader.load(copy.info).all_records()).origin
        found[copy.recorded_origin or origin_of(namespace)].append(namespace)
    return found


def _begin_alike(reader: Reader, one: _Copy, other: _Copy) -> bool:
    """Whether both exist, and have a branch with the same first entry or one has no entry."""
    if not (one.tips and other.tips):
        return False
    with suppress(SessionError):
        first, second = _first_ids(reader, one.tips), _first_ids(reader, other.tips)
        return not first or not second or not first.isdisjoint(second)
    return False


def _first_ids(reader: Reader, tips: list[Oid]) -> set[str]:
    return {id for id in map(reader.first_id, tips) if id}
