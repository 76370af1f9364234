"""`apeira search`."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import click

from apeira.backend import first_words
from apeira_gitstore.cli.output import (
    coloured,
    json_option,
    note,
    page,
    progress_bar,
    short_id,
    show_json,
)
from apeira_gitstore.cli.parameters import since_option, until_option
from apeira_gitstore.cli.store_locator import StoreLocator, with_locator
from apeira_gitstore.format.description import minute
from apeira_gitstore.locator.working_trees import WorkingTree
from apeira_gitstore.search.hits import ROLES, SearchHit, merged
from apeira_gitstore.search.query import Query
from apeira_gitstore.search.snippets import matches_in


@click.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("words", nargs=-1, required=True)
@click.option("--here", is_flag=True, help="Only the sessions of the project in this folder.")
@click.option("--in", "prefix", metavar="NAME", default="", help="A conversation, or a prefix.")
@since_option
@until_option
@click.option("--file", metavar="PATH", help="Only conversations that edited this file.")
@click.option("--role", "roles", type=click.Choice(ROLES), multiple=True, help="Only these.")
@click.option("--limit", type=click.IntRange(min=0), default=10, metavar="N", help="Default: 10.")
@json_option
@with_locator
async def search(
    locator: StoreLocator,
    words: tuple[str, ...],
    here: bool,
    prefix: str,
    since: datetime | None,
    until: datetime | None,
    file: str | None,
    roles: tuple[str, ...],
    limit: int,
    as_json: bool,
) -> None:
    """Find the conversations that best match some words, or a question.

    A "phrase in double quotes" must be there as it is. It exits with 1 if nothing is found.
    """
    query = " ".join(words)
    hits: list[SearchHit] = []
    for each in await locator.with_the_teams(Path.cwd()):
        async with each.readable_part() as store:
            with progress_bar("Indexing") as progress:
                found = await store.search(
                    query,
                    limit=limit,
                    prefix=prefix,
                    project=Path.cwd() if here else None,
                    since=since,
                    until=until,
                    role=roles,
                    file=_from_the_top(file) if file else file,
                    progress=progress,
                )
            hits = merged(hits, found, limit)
    if as_json:
        show_json(hits)
    elif hits:
        page(line for hit in hits for line in _lines(hit, Query(query)))
    else:
        note("Nothing matches.")
    if not hits:
        raise click.exceptions.Exit(1)


def _from_the_top(file: str) -> str:
    """Name a file here from the top of its project, so that it matches on any machine."""
    path = Path(file).resolve()
    tree = WorkingTree.around(path.parent) if path.exists() else None
    return path.relative_to(tree.top).as_posix() if tree else file


def _lines(hit: SearchHit, query: Query) -> Iterator[str]:
    facts = "  ".join(filter(None, [hit.project, minute(hit.timestamp)]))
    name = first_words(hit.conversation, 200) or "(no namespace)"
    title = first_words(hit.title, 70)
    yield "  ".join([coloured(name, "cyan"), coloured(title, "bold"), coloured(facts, "dim")])
    entry = coloured(f"  {short_id(hit.entry_id)}", "yellow")
    parts = [entry, coloured(f"  {hit.role}  ", "dim")]
    done = 0  # How much of the snippet is in `parts`.
    for start, end, _ in matches_in(hit.snippet, query):
        start = max(start, done)
        parts.append(coloured(hit.snippet[done:start]))
        parts.append(coloured(hit.snippet[start:end], "bold red"))
        done = max(done, end)
    yield "".join([*parts, coloured(hit.snippet[done:])])
    yield ""
