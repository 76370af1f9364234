"""`apeira grep`."""

import re

import click

from apeira_gitstore import audit
from apeira_gitstore.cli.output import (
    coloured,
    json_option,
    page,
    progress_bar,
    short_id,
    show_json,
)
from apeira_gitstore.cli.parameters import Target
from apeira_gitstore.cli.store_locator import StoreLocator, with_locator
from apeira_gitstore.cli.targets import is_top_level, narrowed

_AROUND_A_MATCH = 60


@click.command()
@click.argument("pattern")
@click.argument("name", required=False, type=Target())
@click.option("-i", "--ignore-case", is_flag=True, help="Whatever the case.")
@click.option("-F", "--fixed-strings", is_flag=True, help="PATTERN is plain text.")
@json_option
@with_locator
async def grep(
    locator: StoreLocator,
    pattern: str,
    name: str | None,
    ignore_case: bool,
    fixed_strings: bool,
    as_json: bool,
) -> None:
    """Search every conversation, or one, for a regular expression.

    It shows each entry once, kept work included, and exits with 1 if there is none.
    """
    pattern = re.escape(pattern) if fixed_strings else pattern
    locator = await locator.having(name)
    async with locator.readable_part() as store:
        with progress_bar("Searching") as progress:
            chosen = await narrowed(store, name)
            hits = await audit.search(
                chosen,
                pattern,
                nested=not is_top_level(store, name, chosen),
                ignore_case=ignore_case,
                progress=progress,
            )
        if as_json:
            show_json(hits)
        else:
            page(map(_hit_line, hits))
    if not hits:
        raise click.exceptions.Exit(1)


def _hit_line(hit: audit.Hit) -> str:
    start = max(0, hit.start - _AROUND_A_MATCH)
    end = hit.end + _AROUND_A_MATCH
    before = ("…" if start else "") + hit.line[start : hit.start]
    after = hit.line[hit.end : end] + ("…" if end < len(hit.line) else "")
    parts = [
        coloured(f"{hit.branch}  ", "cyan"),
        coloured(f"{short_id(hit.entry_id):8}  ", "yellow"),
        coloured(f"{hit.kind:9}  ", "dim"),
        coloured(before),
        coloured(hit.line[hit.start : hit.end][:500], "bold red"),
        coloured(after),
    ]
    return "".join(parts)
