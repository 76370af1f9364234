"""`apeira blame`."""

import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import click
from rich.text import Text

from apeira.backend import first_words
from apeira_gitstore import audit
from apeira_gitstore.cli.output import count, json_option, page, short_id, show_json, styled
from apeira_gitstore.cli.store_locator import StoreLocator, opened, with_locator
from apeira_gitstore.format.description import minute


def _line_range(context: click.Context, option: click.Parameter, text: str | None) -> slice:
    if text is None:
        return slice(0, None)
    if found := re.fullmatch(r"([1-9]\d{0,9})(?:,(\+?)([1-9]\d{0,9})?)?", text):
        first, plus, number = found.groups()
        start = int(first) - 1
        if not number:
            return slice(start, None)
        end = start + int(number) if plus else int(number)
        if end > start:
            return slice(start, end)
    raise click.BadParameter("give the first and the last line, such as 10,20 or 10,+5")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("-L", "lines", metavar="A,B", callback=_line_range, help="Only these lines.")
@json_option
@with_locator
async def blame(locator: StoreLocator, file: Path, lines: slice, as_json: bool) -> None:
    """Show which prompt led to each line of a file that an agent wrote."""
    async with opened(await locator.with_the_teams(file.resolve().parent)) as stores:
        in_each = [await audit.blame(store, file) for store in stores]
    # Where several stores explain a line, the latest edit wins.
    found = [max(each, key=_time_of_edit) for each in zip(*in_each, strict=False)]
    if lines.start and lines.start >= len(found):
        raise click.UsageError(f"{file} has only {count(len(found), 'line', 'lines')}.")
    if as_json:
        show_json(
            [
                {"line": each.number, "text": each.text, **asdict(each.origin)}
                for each in found[lines]
                if each.origin
            ]
        )
    else:
        page(_annotated(found[lines]))


def _time_of_edit(line: audit.BlamedLine) -> int:
    return line.origin.timestamp if line.origin else -1


def _annotated(lines: list[audit.BlamedLine]) -> Iterator[Text]:
    last = None
    width = len(str(lines[-1].number)) if lines else 0
    for line in lines:
        if line.origin and line.origin != last:
            last = line.origin
            yield from _heading(line.origin)
        entry = short_id(line.origin.entry) if line.origin else ""
        yield styled((f"{entry:8}  ", "yellow"), (f"{line.number:{width}}  ", "dim"), line.text)


def _heading(origin: audit.Origin) -> Iterator[Text]:
    facts = "  ".join(filter(None, [origin.model, minute(origin.timestamp)]))
    yield styled((f"{origin.conversation}  ", "cyan"), (first_words(facts, 80), "dim"))
    yield styled((f"> {first_words(origin.prompt, 96)}", "bold green"))
    if origin.plan:
        yield styled((f"Plan: {first_words(origin.plan, 92)}", "green"))
