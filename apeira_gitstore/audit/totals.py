"""Counting turns, failures, tool calls, tokens and cost."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from itertools import chain
from typing import Any, Literal, TypeVar

from apeira_gitstore.catalog.catalog import Catalog
from apeira_gitstore.catalog.counts import REQUESTS, TOTALS, UNKNOWN, Count, Group, Numbers
from apeira_gitstore.catalog.period import Period
from apeira_gitstore.catalog.summaries import SUMMARIES
from apeira_gitstore.history.conversation_names import name_of
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.locator.projects import Project
from apeira_gitstore.progress import Progress
from apeira_gitstore.store.git_store import GitStore

Grouping = Literal["conversation", "project", "person", "week", "month"]

Metas = Mapping[str, dict[str, Any]]
Row = tuple[str, Group, Numbers]
Label = TypeVar("Label", str, tuple[str, str, str])

_DATE_FORMATS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}


@dataclass
class Totals:
    """Sums over some turns.

    `cost` is an estimate in US dollars. It leaves out `unpriced_tokens`, of unknown models.
    """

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
    project: Project | None = None,
) -> Stats:
    """Compute totals over every branch and all kept work. Shared entries count once."""

    def work(history: GitHistory) -> Stats:
        catalog = Catalog(history, progress)
        namespaces = catalog.namespaces() if nested else [history.ref_names.namespace or ""]
        metas: Metas = {}
        if project or by in ("conversation", "project"):
            metas = {name: each["meta"] for name, each in catalog.read(SUMMARIES, namespaces)}
        if project:
            namespaces = project.owned_among(metas)
        period = Period(since, until)
        rows = [each for each in _rows(catalog, namespaces, metas) if period.has(each[1][0])]
        catalog.report_errors()
        return Stats(
            _total([numbers for *_, numbers in rows]),
            _table(rows, lambda _, group: group[1]),
            _table(rows, _labeller("day", metas)),
            _table(rows, _labeller(by, metas)) if by else {},
        )

    return await store.backend.run(work)


def totals_by_model(history: GitHistory, names: list[str]) -> dict[str, Totals]:
    """Sum up some conversations, with those inside them. Blocking I/O."""
    top = history.conversation()
    chosen = (top.at(history.ref_names.absolute(each)) for each in names)
    namespaces = {
        e for each in chosen for e in (each.nested_namespaces() if each.namespace else [""])
    }
    rows = list(_rows(Catalog(history), sorted(namespaces), {}))
    return _table(rows, lambda _, group: group[1])


def total_of(catalog: Catalog, namespaces: list[str]) -> Totals:
    """Sum up just these conversations, which are named in full. Blocking I/O."""
    return _total([numbers for *_, numbers in _rows(catalog, namespaces, {})])


def daily_totals(catalog: Catalog) -> dict[tuple[str, str, str], Totals]:
    """Sum up by full namespace, local day and model. Shared entries count once. Blocking I/O."""
    namespaces = catalog.namespaces()
    metas = {name: each["meta"] for name, each in catalog.read(SUMMARIES, namespaces)}
    day_of = _labeller("day", metas)
    rows = list(_rows(catalog, namespaces, metas))
    return _table(rows, lambda namespace, group: (namespace, day_of(namespace, group), group[1]))


def project_label(meta: Mapping[str, Any]) -> str | None:
    """Name the project that a conversation is counted under."""
    label = meta.get("repository") or meta.get("project") or meta.get("folder")
    return str(label) if label else None


def _rows(catalog: Catalog, namespaces: list[str], metas: Metas) -> Iterator[Row]:
    """Yield sums for each conversation, or single counts for those that have some in common."""
    totals = dict(catalog.read(TOTALS, namespaces))
    uses = Counter(chain.from_iterable(keys for keys, _ in totals.values()))
    shared = {key for key, times in uses.items() if times > 1}
    sharing = []
    for namespace, (keys, sums) in totals.items():
        if shared.isdisjoint(keys):
            yield from ((namespace, group, numbers) for group, numbers in sums.items())
        else:
            sharing.append(namespace)
    # What a subagent or a fork inherits belongs to its source.
    sharing.sort(key=lambda each: (each.count("/"), bool(metas.get(each, {}).get("fork"))))
    first: dict[int, tuple[str, Count]] = {}
    for namespace, counts in catalog.read(REQUESTS, sharing):
        for each in map(Count._make, counts):
            earlier = first.get(each.key)
            # A child's own count replaces its parent's report of it.
            if earlier is None or (earlier[1].is_report and not each.is_report):
                first[each.key] = namespace, each
    yield from ((namespace, each.group, each.numbers) for namespace, each in first.values())


def _table(rows: list[Row], label: Callable[[str, Group], Label]) -> dict[Label, Totals]:
    columns = defaultdict[Label, list[Numbers]](list)
    for namespace, group, numbers in rows:
        columns[label(namespace, group)].append(numbers)
    return {name: _total(columns[name]) for name in sorted(columns)}


def _total(rows: list[Numbers]) -> Totals:
    sums: list[Any] = [sum(column) for column in zip(*rows, strict=True)]
    return Totals(*sums)


def _labeller(by: str, metas: Metas) -> Callable[[str, Group], str]:
    @cache
    def of_conversation(namespace: str) -> str:
        meta = metas.get(namespace, {})
        if by == "project":
            return project_label(meta) or "none"
        return name_of(str(meta.get("parent") or namespace)) or "(no namespace)"

    if by in _DATE_FORMATS:
        return lambda _, group: _date(group[0], _DATE_FORMATS[by])
    if by == "person":
        return lambda _, group: group[2]
    return lambda namespace, _: of_conversation(namespace)


def _date(timestamp: int, format: str) -> str:
    with suppress(OverflowError, OSError, ValueError):
        if timestamp:
            return time.strftime(format, time.localtime(timestamp / 1000))
    return UNKNOWN
