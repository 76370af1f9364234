"""`apeira stats`."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import get_args

import click

from apeira.backend import first_words
from apeira_gitstore import audit
from apeira_gitstore.audit.totals import Grouping
from apeira_gitstore.cli.output import (
    Cell,
    coloured,
    json_option,
    page,
    progress_bar,
    show_json,
    table,
)
from apeira_gitstore.cli.parameters import Target, since_option, until_option
from apeira_gitstore.cli.store_locator import StoreLocator, with_locator
from apeira_gitstore.cli.targets import is_top_level, narrowed

_COLUMNS = {
    "Turns": "turns",
    "Failures": "failures",
    "Tool calls": "tool_calls",
    "Tokens in": "input_tokens",
    "Cached": "cached_tokens",
    "Tokens out": "output_tokens",
    "Reasoning": "reasoning_tokens",
}


@click.command()
@click.argument("name", required=False, type=Target())
@click.option("--here", is_flag=True, help="Only the sessions of the project in this folder.")
@since_option
@until_option
@click.option("--by", type=click.Choice(get_args(Grouping)), help="In place of the days.")
@json_option
@with_locator
async def stats(
    locator: StoreLocator,
    name: str | None,
    here: bool,
    since: datetime | None,
    until: datetime | None,
    by: Grouping | None,
    as_json: bool,
) -> None:
    """Count turns, failures, tool calls, tokens and cost, in all or in one conversation."""
    project = None
    if here:
        locator, project = await locator.of_project(Path.cwd())
    locator = await locator.having(name)
    async with locator.readable_part() as store:
        with progress_bar("Counting") as progress:
            chosen = await narrowed(store, name)
            found = await audit.stats(
                chosen,
                progress,
                since=since,
                until=until,
                by=by,
                project=project,
                nested=not is_top_level(store, name, chosen),
            )
        if as_json:
            show_json(found)
        else:
            page(_lines(found, by))


def _lines(found: audit.Stats, by: str | None) -> Iterator[str]:
    width = len(_COLUMNS) + 2  # With the name and the cost.
    groups = found.groups if by else found.by_day
    by_model = _section("Model", found.by_model.items())
    by_group = _section((by or "day").title(), [*groups.items(), ("Total", found.total)])
    blank: list[Cell] = [""] * width
    yield from table([*by_model, blank, *by_group], numbers=range(1, width))
    if found.total.cost:
        remark = "Costs are estimates, at list prices."
        if found.total.unpriced_tokens:
            remark += ' A "+" leaves out models whose price is unknown.'
        yield coloured(f"\n{remark}", "dim")


def _section(title: str, groups: Iterable[tuple[str, audit.Totals]]) -> Iterator[list[Cell]]:
    yield [(heading, "bold") for heading in (title, *_COLUMNS, "Cost")]
    for name, totals in groups:
        counts = [f"{getattr(totals, key):,}" for key in _COLUMNS.values()]
        yield [first_words(name, 60), *counts, _cost(totals)]


def _cost(totals: audit.Totals) -> str:
    if not totals.cost:
        return "unknown" if totals.unpriced_tokens else "-"
    decimals = 2 if totals.cost >= 0.1 else 4
    plus = "+" if totals.unpriced_tokens else ""
    return f"${totals.cost:,.{decimals}f}{plus}"
