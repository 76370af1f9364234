"""Counting turns, failures, tool calls, tokens and cost."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import datetime
from functools import cache
from itertools import groupby
from typing import Any, Literal

from apeira.backend import USAGE_EVENT, Node
from apeira_gitstore.audit.selection import Filter, authors_of
from apeira_gitstore.audit.tips import NamedTip, each_node, named_tips
from apeira_gitstore.audit.turns import EntryInContext, in_context
from apeira_gitstore.format.tool_names import calls_of
from apeira_gitstore.history.conversation_names import name_of
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.progress import Progress
from apeira_gitstore.store.git_store import GitStore

Grouping = Literal["conversation", "project", "person"]

_UNKNOWN = "unknown"


@dataclass
class Totals:
    """`cost` is an estimate in US dollars. It leaves out `unpriced_tokens`, of unknown models."""

    turns: int = 0
    failures: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    cost: float = 0.0
    unpriced_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Stats:
    """Totals overall, by model, by the local day on which each turn began, and as asked for."""

    total: Totals
    by_model: dict[str, Totals]
    by_day: dict[str, Totals]
    groups: dict[str, Totals] = field(default_factory=dict)


async def stats(
    store: GitStore,
    progress: Progress | None = None,
    *,
    since: datetime | None = None,
    until: datetime | None = None,
    by: Grouping | None = None,
    nested: bool = True,
) -> Stats:
    """Compute totals over every branch and all kept work. Shared entries count once."""
    period = Filter(since=since, until=until)
    return await store.backend.run(
        lambda history: _count(history, named_tips(history, progress, nested), period, by)
    )


def counted_once(entries: Iterable[EntryInContext]) -> list[EntryInContext]:
    """Drop edited copies, and the usage of child agents whose own turns are here."""
    unique = list({each.entry.origin: each for each in reversed([*entries])}.values())[::-1]
    turns = {each.turn.id for each in unique if each.turn}

    def is_repeated(each: EntryInContext) -> bool:
        match each.kind, each.entry.data:
            case "event", {"type": type, "of": str(turn)}:
                is_known = turn in turns
                turns.add(turn)  # Each turn around it has recorded it.
                return type == USAGE_EVENT and is_known
        return False

    return [each for each in unique if not is_repeated(each)]


def _count(history: GitHistory, tips: list[NamedTip], period: Filter, by: Grouping | None) -> Stats:
    def rank(named: NamedTip) -> tuple[int, bool]:
        """What a subagent or a fork inherits belongs to its source."""
        return named.namespace.count("/"), bool(by and _meta(history, named.namespace).get("fork"))

    owners = {node: named for named, node in each_node(sorted(tips, key=rank))}
    entries = counted_once(in_context(owners))
    group_of = _grouper(history, by, entries, owners)
    total, tables = Totals(), [defaultdict[str, Totals](Totals) for _ in range(3)]
    for each, model, counts in _contributions(entries):
        if period.has_time(began := (each.turn or each.entry).timestamp):
            keys = (model, _day(began), group_of(each))
            for totals in (total, *(table[key] for table, key in zip(tables, keys, strict=True))):
                for name, number in counts.items():
                    setattr(totals, name, getattr(totals, name) + number)
    by_model, by_day, groups = (dict(sorted(table.items())) for table in tables)
    return Stats(total, by_model, by_day, groups if by else {})


def _contributions(
    entries: list[EntryInContext],
) -> Iterator[tuple[EntryInContext, str, dict[str, float]]]:
    """Yield what each entry adds to the totals, and for which model."""
    from apeira_gitstore.audit.prices import cost_of  # Slow to import.

    turns = set()
    for each in entries:
        entry, turn = each.entry, each.turn
        if turn and turn.id not in turns:
            turns.add(turn.id)
            yield each, turn.model or _UNKNOWN, {"turns": 1, "failures": turn.outcome == "failed"}
        model = str(entry.meta.get("model") or (turn and turn.model) or _UNKNOWN)
        if entry.type == "input" and (calls := calls_of(entry.data)):
            yield each, model, {"tool_calls": len(calls)}
        if each.usage:
            writes = count if type(count := entry.meta.get("cacheWrites")) is int else 0
            cost = cost_of(model, each.usage, writes, entry.timestamp)
            unpriced = each.usage.total_tokens if cost is None else 0
            yield (
                each,
                model,
                {**asdict(each.usage), "cost": cost or 0, "unpriced_tokens": unpriced},
            )


def _grouper(
    history: GitHistory,
    by: Grouping | None,
    entries: list[EntryInContext],
    owners: dict[Node, NamedTip],
) -> Callable[[EntryInContext], str]:
    @cache
    def label(namespace: str) -> str:
        full_name = (history.ref_names.folder + namespace).rstrip("/")
        meta = _meta(history, namespace)
        if by == "project":
            return str(
                meta.get("repository") or meta.get("project") or meta.get("folder") or "none"
            )
        return name_of(str(meta.get("parent") or full_name)) or "(no namespace)"

    if by != "person":
        return lambda each: label(owners[each.node].namespace) if by else ""
    people: dict[str, str | None] = {}
    prompts = (each for each in entries if each.kind == "user" and each.turn)
    for named, run in groupby(prompts, lambda each: owners[each.node]):
        group = list(run)
        authors = authors_of(history, named, [each.node for each in group])
        for each in group:
            people.setdefault(each.turn.id if each.turn else "", authors[each.entry.id])
    return lambda each: people.get(each.turn.id if each.turn else "") or _UNKNOWN


def _meta(history: GitHistory, namespace: str) -> dict[str, Any]:
    return history.inside(namespace).conversation().info.meta


def _day(timestamp: int) -> str:
    with suppress(OverflowError, OSError, ValueError):
        if timestamp:
            return time.strftime("%Y-%m-%d", time.localtime(timestamp / 1000))
    return _UNKNOWN
