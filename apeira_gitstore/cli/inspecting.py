"""`apeira show` and `diff`."""

import json
from collections.abc import Iterator

import click
from rich.console import RenderableType
from rich.text import Text

from apeira.backend import first_words
from apeira_gitstore import audit
from apeira_gitstore.cli import render
from apeira_gitstore.cli.output import (
    count,
    json_option,
    markdown,
    page,
    show_json,
    styled,
    table,
)
from apeira_gitstore.cli.parameters import Target
from apeira_gitstore.cli.store_locator import StoreLocator, with_locator
from apeira_gitstore.cli.targets import as_target
from apeira_gitstore.format.description import minute

_SHARED_SHOWN = 3


@click.command()
@click.argument("target", type=Target())
@json_option
@with_locator
async def show(locator: StoreLocator, target: str, as_json: bool) -> None:
    """Show one entry in full, with the turn that it is part of."""
    async with (await locator.having(target)).store() as store:
        detail = await audit.describe(store, await as_target(store, target))
    show_json(detail) if as_json else page(_in_full(detail))


def _in_full(detail: audit.Detail) -> Iterator[RenderableType]:
    entry, turn = detail.entry, detail.turn
    facts = {"Entry": entry.id, "Kind": detail.kind, "Branch": detail.branch}
    facts["Author"] = detail.author or ""
    facts["Time"] = minute(entry.timestamp)
    if turn:
        took = "" if turn.duration_ms is None else f" in {turn.duration_ms / 1000:.1f} s"
        facts["Turn"] = "" if turn.outcome == "unknown" else f"{turn.id}, {turn.outcome}{took}"
        facts["Model"] = turn.model or ""
        if turn.usage.total_tokens:
            facts["Tokens"] = f"{turn.usage.input_tokens:,} in, {turn.usage.output_tokens:,} out"
        if turn.error:
            facts["Error"] = f"{turn.error.get('type')}: {turn.error.get('message')}"
    setup = (turn and turn.setup) or {}
    tools = (each.get("name") for each in setup.get("tools") or () if isinstance(each, dict))
    facts["Tools"] = ", ".join(map(str, tools))
    yield from table(
        [((name, "dim"), first_words(value, 500)) for name, value in facts.items() if value]
    )
    yield styled()
    if detail.kind in (
        "user",
        "assistant",
        "system",
        "developer",
        "context",
        "reasoning",
        "compact",
    ):
        yield markdown(detail.text)
    else:
        yield styled(json.dumps(entry.data, indent=2, ensure_ascii=False))
    if instructions := setup.get("instructions"):
        yield from (styled(), styled(("Instructions", "dim")), styled(str(instructions)))


@click.command()
@click.argument("a", type=Target())
@click.argument("b", type=Target())
@json_option
@with_locator
async def diff(locator: StoreLocator, a: str, b: str, as_json: bool) -> None:
    """Compare two conversations, and their states."""
    async with locator.store() as store:
        comparison = await audit.compare(
            store, await as_target(store, a), await as_target(store, b)
        )
    show_json(comparison) if as_json else page(_compared(comparison, a, b))


def _compared(comparison: audit.Comparison, a: str, b: str) -> Iterator[Text]:
    shared = list(render.rows(comparison.shared))
    ending = ", ending with" if len(shared) > _SHARED_SHOWN else ""
    yield styled((f"Shared: {count(len(shared), 'entry', 'entries')}{ending}", "bold"))
    yield from (row.brief() for row in shared[-_SHARED_SHOWN:])
    for name, own, style in ((a, comparison.a, "bold red"), (b, comparison.b, "bold green")):
        rows = list(render.rows([*comparison.shared, *own]))[len(shared) :]
        yield from (
            styled(),
            styled((f"Only {name}: {count(len(rows), 'entry', 'entries')}", style)),
        )
        yield from render.conversation(rows)
    yield from (
        styled(),
        styled(("State" if comparison.state else "The states are the same.", "bold")),
    )
    for key, values in comparison.state.items():
        old, new = (
            json.dumps(values[side], ensure_ascii=False) if side in values else "(unset)"
            for side in "ab"
        )
        yield styled(f"{key}: ", (old, "red"), " → ", (new, "green"))
