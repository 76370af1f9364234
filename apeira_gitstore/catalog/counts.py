"""The catalog's turns, tool calls and requests, each with its tokens and cost."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from itertools import groupby
from operator import add
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from apeira import Usage
from apeira.backend import USAGE_EVENT
from apeira_gitstore.catalog.section import Contents, Section
from apeira_gitstore.format.tool_names import calls_of
from apeira_gitstore.history.turns import EntryInContext, usage_in

UNKNOWN = "unknown"

Numbers = tuple[float, ...]
"""The fields of `audit.Totals`, in their order."""

Group = tuple[int, str, str]
"""When a turn began, the model, and the person who gave the prompt."""


class Count(NamedTuple):
    """What one turn or entry adds to the totals.

    Counts with the same `key` are added only once, even across conversations. A parent's report
    of its child's usage has the key of the child's turn, and counts only if that turn is missing.
    """

    key: int
    is_report: bool
    group: Group
    numbers: Numbers


_counted: WeakKeyDictionary[Contents, list[Count]] = WeakKeyDictionary()


def summed(counts: Iterable[tuple[Group, Numbers]]) -> dict[Group, Numbers]:
    sums: dict[Group, Numbers] = {}
    for group, numbers in counts:
        if group in sums:
            sums[group] = tuple(map(add, sums[group], numbers))
        else:
            sums[group] = numbers
    return sums


def _requests(contents: Contents) -> list[tuple[object, ...]]:
    return list(map(tuple, _counts(contents)))


def _totals(contents: Contents) -> tuple[list[int], dict[Group, Numbers]]:
    """Return the keys, and the sums that hold as long as no other conversation has one of them."""
    counts = _counts(contents)
    keys = [each.key for each in counts]
    return keys, summed((each.group, each.numbers) for each in counts)


def _counts(contents: Contents) -> list[Count]:
    if contents not in _counted:
        first: dict[int, Count] = {}
        for each in sorted(_each_count(contents), key=lambda each: each.is_report):
            first.setdefault(each.key, each)
        _counted[contents] = list(first.values())
    return _counted[contents]


def _each_count(contents: Contents) -> Iterator[Count]:
    people = _people(contents)
    turns = set()
    origins = set()
    for each in contents.entries:
        entry, turn, usage = each.entry, each.turn, each.usage
        if entry.origin in origins:  # An edited copy.
            continue
        origins.add(entry.origin)
        began = turn.timestamp if turn else entry.timestamp
        person = people.get(turn.id if turn else "") or UNKNOWN
        turn_model = turn.model if turn and turn.model else UNKNOWN
        if turn and turn.id not in turns:
            turns.add(turn.id)
            numbers = (1, int(turn.outcome == "failed"), 0, 0, 0, 0, 0, 0.0, 0)
            yield Count(_key("turn", turn.id), False, (began, turn_model, person), numbers)
        calls = len(calls_of(entry.data)) if entry.type == "input" else 0
        if calls or usage:
            model = str(entry.meta.get("model") or turn_model)
            child = _reported_turn(each)
            key = _key("turn", child) if child else _key("entry", entry.origin)
            spent = _spent(each, model, usage) if usage else (0, 0, 0, 0, 0.0, 0)
            yield Count(key, bool(child), (began, model, person), (0, 0, calls, *spent))


def _spent(each: EntryInContext, model: str, usage: Usage) -> Numbers:
    """Return an entry's four token counts, their cost, and how many tokens have no known price."""
    from apeira_gitstore.catalog.prices import cost_of  # Slow to import.

    cost = 0.0
    unpriced = 0
    for meta, tokens in _priced_apart(each) or [(each.entry.meta, usage)]:
        price = cost_of(str(meta.get("model") or model), tokens, meta, each.entry.timestamp)
        if price is None:
            unpriced += tokens.total_tokens
        else:
            cost += price
    counts = usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.reasoning_tokens
    return (*counts, cost, unpriced)


def _priced_apart(each: EntryInContext) -> list[tuple[dict[str, Any], Usage]]:
    """List the requests of a child's turn, since a request's size sets its price."""
    if not _reported_turn(each):
        return []
    listed = each.entry.data.get("requests")
    if not isinstance(listed, list):
        return []
    requests = []
    for meta in listed:
        if usage := usage_in(meta):
            requests.append((meta, usage))
    return requests


def _reported_turn(each: EntryInContext) -> str | None:
    """Return the id of the child's turn whose usage this entry reports, if it is such a report."""
    match each.kind, each.entry.data:
        case "event", {"type": type, "of": str(turn)} if type == USAGE_EVENT:
            return turn
    return None


def _people(contents: Contents) -> dict[str, str | None]:
    """Map each turn to the author of its prompt."""
    people: dict[str, str | None] = {}
    prompts = (each for each in contents.entries if each.kind == "user" and each.turn)
    for tip, run in groupby(prompts, lambda each: contents.owners[each.node]):
        group = list(run)
        authors = contents.view.authors(tip.node, [each.node for each in group])
        for each in group:
            people.setdefault(each.turn.id if each.turn else "", authors[each.entry.id])
    return people


def _key(kind: str, id: str) -> int:
    return int.from_bytes(hashlib.blake2b(f"{kind} {id}".encode(), digest_size=8).digest())


def _price_list() -> str:
    """Identify the installed price list, without the time that importing it takes."""
    spec = find_spec("genai_prices")
    folder = os.path.dirname(str(spec.origin if spec else None))
    return f"2 {sum(each.stat().st_size for each in os.scandir(folder) if each.is_file())}"


REQUESTS = Section("requests", _requests, _price_list())
TOTALS = Section("totals", _totals, REQUESTS.version)
