"""`apeira ls`, `show`, `diff`, `grep`, `stats` and `view`."""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import astuple
from pathlib import Path

import click
from rich.console import RenderableType
from rich.text import Text

from apeira.backend import disk, first_words, printable
from apeira_gitstore import audit
from apeira_gitstore.cli import render
from apeira_gitstore.cli.integrity import warn_of_credentials
from apeira_gitstore.cli.output import (
    count,
    json_option,
    minute,
    note,
    page,
    progress_bar,
    say,
    show_json,
    styled,
    table,
)
from apeira_gitstore.cli.parameters import Target
from apeira_gitstore.cli.store_locator import StoreLocator, with_locator
from apeira_gitstore.store.locating import enclosing_code
from apeira_gitstore.viewer.page import data_in_page, default_page_path, render_page

_SHARED_SHOWN = 3
_AROUND_A_MATCH = 60


@click.command()
@json_option
@with_locator
async def ls(locator: StoreLocator, as_json: bool) -> None:
    """List the conversations and their branches, the latest first."""
    if not as_json:
        _point_to_conversations_beside_code(locator)
    async with locator.readable_part() as store:
        with progress_bar("Reading") as progress:
            branches = await audit.list_branches(store, progress)
        show_json(branches) if as_json else page(table(list(map(_row, branches)), numbers=(1, 2)))


def _row(branch: audit.BranchSummary) -> list[str | tuple[str, str]]:
    return [
        (f"{'*' if branch.is_head else ' '} {branch.branch}", "bold cyan" * branch.is_head),
        count(branch.entries, "entry", "entries"),
        f"{-(-branch.bytes // 1000):,} kB",
        (minute(branch.last_activity), "dim"),
        # Outside refs/heads, plain Git needs the full ref name.
        *([] if branch.ref.startswith("refs/heads/") else [(branch.ref, "dim")]),
        branch.first_words,
    ]


def _point_to_conversations_beside_code(locator: StoreLocator) -> None:
    if not (found := enclosing_code((locator.given or Path.cwd()).expanduser().absolute())):
        return
    command = shlex.join(["apeira", "-C", str(found.path)])
    if not found.has_conversations:
        hint = f"Git does not clone conversations. `{command} pull` gets any that the remote has."
        if locator.path.resolve() == found.path:
            raise click.ClickException(hint)
        note(hint)
    elif locator.path.resolve() != found.path:
        note(f"This repository has conversations of its own. `{command} ls` lists them.")


@click.command()
@click.argument("target", type=Target())
@json_option
@with_locator
async def show(locator: StoreLocator, target: str, as_json: bool) -> None:
    """Show one entry in full, with the turn that it is part of."""
    async with locator.store() as store:
        detail = await audit.describe(store, target)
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
    if detail.kind in ("user", "assistant", "system", "developer", "reasoning", "compact"):
        yield _markdown(detail.text)
    else:
        yield styled(json.dumps(entry.data, indent=2, ensure_ascii=False))
    if instructions := setup.get("instructions"):
        yield from (styled(), styled(("Instructions", "dim")), styled(str(instructions)))


def _markdown(text: str) -> RenderableType:
    """Render Markdown, showing HTML, entities and link definitions as is, so none is hidden."""
    from markdown_it import MarkdownIt  # These are slow to import.
    from rich.markdown import Markdown

    rendered = Markdown("", hyperlinks=False)
    parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
    rendered.parsed = parser.disable(["entity", "reference", "image", "autolink"]).parse(
        printable(text)
    )
    return rendered


@click.command()
@click.argument("a", type=Target())
@click.argument("b", type=Target())
@json_option
@with_locator
async def diff(locator: StoreLocator, a: str, b: str, as_json: bool) -> None:
    """Compare two conversations, and their states."""
    async with locator.store() as store:
        comparison = await audit.compare(store, a, b)
    show_json(comparison) if as_json else page(_compared(comparison, a, b))


def _compared(comparison: audit.Comparison, a: str, b: str) -> Iterator[Text]:
    shared = list(render.rows(comparison.shared))
    ending = ", ending with" * (len(shared) > _SHARED_SHOWN)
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


@click.command()
@click.argument("pattern")
@click.option("-i", "--ignore-case", is_flag=True, help="Whatever the case.")
@click.option("-F", "--fixed-strings", is_flag=True, help="PATTERN is plain text.")
@json_option
@with_locator
async def grep(
    locator: StoreLocator, pattern: str, ignore_case: bool, fixed_strings: bool, as_json: bool
) -> None:
    """Search every conversation for a regular expression.

    It shows each entry once, kept work included, and exits with 1 if there is none.
    """
    pattern = re.escape(pattern) if fixed_strings else pattern
    async with locator.readable_part() as store:
        with progress_bar("Searching") as progress:
            hits = await audit.search(store, pattern, ignore_case=ignore_case, progress=progress)
        show_json(hits) if as_json else page(map(_hit_line, hits))
    if not hits:
        raise click.exceptions.Exit(1)


def _hit_line(hit: audit.Hit) -> Text:
    start, end = max(0, hit.start - _AROUND_A_MATCH), hit.end + _AROUND_A_MATCH
    before, after = "…" * (start > 0), "…" * (end < len(hit.line))
    return styled(
        (f"{hit.branch}  ", "cyan"),
        (f"{first_words(hit.entry_id, 256)[:8]:8}  ", "yellow"),
        (f"{hit.kind:9}  ", "dim"),
        before + hit.line[start : hit.start],
        (hit.line[hit.start : hit.end][:500], "bold red"),
        hit.line[hit.end : end] + after,
    )


@click.command()
@json_option
@with_locator
async def stats(locator: StoreLocator, as_json: bool) -> None:
    """Count turns, failures, tool calls and tokens, by model and by day."""
    async with locator.readable_part() as store:
        with progress_bar("Counting") as progress:
            found = await audit.stats(store, progress)
        show_json(found) if as_json else page(_totals(found))


def _totals(found: audit.Stats) -> Iterator[Text]:
    columns = ("Turns", "Failures", "Tool calls", "Tokens in", "Tokens out")
    rows: list[list[str | tuple[str, str]]] = []
    for title, groups in (
        ("Model", found.by_model),
        ("Day", found.by_day | {"Total": found.total}),
    ):
        if rows:
            rows.append([""] * 6)
        rows.append([(each, "bold") for each in (title, *columns)])
        rows += (
            [first_words(name, 60), *(f"{n:,}" for n in astuple(each))]
            for name, each in groups.items()
        )
    return table(rows, numbers=range(1, 6))


@click.command()
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Default: in the store's cache.",
)
@click.option(
    "--open/--no-open", "launch", default=True, help="Open it in a browser. Default: yes."
)
@json_option
@with_locator
async def view(locator: StoreLocator, output: Path | None, launch: bool, as_json: bool) -> None:
    """Write every branch to one HTML file, and open it."""
    async with locator.readable_part() as store:
        with progress_bar("Reading") as progress:
            html = await render_page(store, progress)
        output = output.absolute() if output else await default_page_path(store)
        disk.replace_durably(output, html.encode())
        show_json({"path": str(output)}) if as_json else say(f"Wrote {output}")
        await warn_of_credentials(store, data_in_page(html))
        if launch:
            import webbrowser

            if not webbrowser.open(output.as_uri()):
                note("No browser could be started. Open the file yourself.")
