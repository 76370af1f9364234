"""`apeira stats`."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import get_args

import click

from apeira.backend import first_words
from apeira_gitstore import audit
from apeira_gitstore.audit.totals import Grouping
from apeira_gitstore.cli.output import coloured, json_option, page, progress_bar, show_json, table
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
    locator, project = await locator.of_project(Path.cwd()) if here else (locator, None)
    async with (await locator.having(name)).readable_part() as store:
        with progress_bar("Counting") as progress:
            found = await audit.stats(
                chosen := await narrowed(store, name),
                progress,
                since=since,
                until=until,
                by=by,
                project=project,
                nested=not is_top_level(store, name, chosen),
            )
        show_json(found) if as_json else page(_lines(found, by))


def _lines(found: audit.Stats, by: str | None) -> Iterator[str]:
    rows: list[list[str | tuple[str, str]]] = []
    second = [*(found.groups if by else found.by_day).items(), ("Total", found.total)]
    for title, groups in (("Model", found.by_model.items()), ((by or "day").title(), second)):
        rows += [[""] * (len(_COLUMNS) + 2)] * bool(rows)
        rows.append([(each, "bold") for each in (title, *_COLUMNS, "Cost")])
        rows += (
            [
                first_words(name, 60),
                *(f"{getattr(each, key):,}" for key in _COLUMNS.values()),
                _cost(each),
            ]
            for name, each in groups
        )
    yield from table(rows, numbers=range(1, len(_COLUMNS) + 2))
    if found.total.cost:
        rest = ' A "+" leaves out models whose price is unknown.' * bool(
            found.total.unpriced_tokens
        )
        yield coloured(f"\nCosts are estimates, at list prices.{rest}", "dim")


def _cost(totals: audit.Totals) -> str:
    if not totals.cost:
        return "unknown" if totals.unpriced_tokens else "-"
    return f"${totals.cost:,.{2 if totals.cost >= 0.1 else 4}f}" + "+" * bool(
        totals.unpriced_tokens
    )
