"""Counting turns, failures, tool calls and tokens."""

import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

from apeira import Usage
from apeira_gitstore.audit.tips import each_node, named_tips
from apeira_gitstore.audit.turns import in_context, usage_in
from apeira_gitstore.format.tool_names import calls_of
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.progress import Progress
from apeira_gitstore.store.git_store import GitStore

_UNKNOWN = "unknown"


@dataclass
class Totals:
    turns: int = 0
    failures: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Stats:
    """Totals overall, by model, and by the local day on which each turn began."""

    total: Totals
    by_model: dict[str, Totals]
    by_day: dict[str, Totals]


async def stats(store: GitStore, progress: Progress | None = None) -> Stats:
    """Compute totals over every branch and all kept work. Shared entries count once."""
    return await store.backend.run(lambda history: _count(history, progress))


def _count(history: GitHistory, progress: Progress | None) -> Stats:
    total, by_model, by_day = (
        Totals(),
        defaultdict[str, Totals](Totals),
        defaultdict[str, Totals](Totals),
    )

    def add(model: object, timestamp: int, usage: Usage | None, **counts: int) -> None:
        if usage:
            counts |= {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
        for totals in (total, by_model[str(model or _UNKNOWN)], by_day[_day(timestamp)]):
            for name, number in counts.items():
                setattr(totals, name, getattr(totals, name) + number)

    entries = in_context(node for _, node in each_node(named_tips(history, progress)))
    itemised = set()  # Turns whose usage was counted per entry, and must not count twice.
    for entry, _, _, turn, _ in {each.entry.origin: each for each in entries}.values():
        calls = calls_of(entry.data) if entry.type == "input" else []
        if (usage := usage_in(entry.meta)) or calls:
            model = entry.meta.get("model") or (turn and turn.model)
            add(model, (turn or entry).timestamp, usage, tool_calls=len(calls))
        if usage and turn:
            itemised.add(turn.id)
    for turn in {each.turn.id: each.turn for each in entries if each.turn}.values():
        usage = None if turn.id in itemised else turn.usage
        add(turn.model, turn.timestamp, usage, turns=1, failures=turn.outcome == "failed")
    return Stats(total, dict(sorted(by_model.items())), dict(sorted(by_day.items())))


def _day(timestamp: int) -> str:
    with suppress(OverflowError, OSError, ValueError):
        if timestamp:
            return time.strftime("%Y-%m-%d", time.localtime(timestamp / 1000))
    return _UNKNOWN
