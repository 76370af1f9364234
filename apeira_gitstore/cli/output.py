"""Terminal output. Text passes through `printable`, so it cannot inject escape sequences."""

import json
import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from itertools import zip_longest
from pathlib import Path

import click
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.text import Text

from apeira.backend import printable
from apeira_gitstore.locator.stores import advice_for
from apeira_gitstore.progress import Progress

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

_ADVISED_STORE = "apeira.store"
_LONG_SECONDS = 0.5


def styled(*parts: str | tuple[str, str]) -> Text:
    """Build a line from plain strings and (string, style) pairs."""
    pairs = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(*((printable(text), style) for text, style in pairs))


def show(lines: Iterable[RenderableType]) -> None:
    for text in _rendered(lines):
        sys.stdout.write(text)
    sys.stdout.flush()


def page(lines: Iterable[RenderableType]) -> None:
    """Print lines, through the pager on a terminal. By default, `less` exits if they all fit."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        show(lines)
        return
    os.environ.setdefault("LESS", "FRX")
    click.echo_via_pager(_rendered(lines), color=True)


def _rendered(lines: Iterable[RenderableType]) -> Iterator[str]:
    is_plain = not sys.stdout.isatty() or bool(os.environ.get("NO_COLOR"))
    console = Console(color_system=None if is_plain else "auto")
    for line in lines:
        if is_plain and isinstance(line, Text):
            yield f"{line.plain}\n"
            continue
        with console.capture() as captured:
            console.print(line, soft_wrap=isinstance(line, Text))
        yield captured.get()


def markdown(text: str) -> RenderableType:
    """Render Markdown, showing HTML, entities and link definitions as is, so none is hidden."""
    from markdown_it import MarkdownIt  # These are slow to import.
    from rich.markdown import Markdown

    rendered = Markdown("", hyperlinks=False)
    parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
    rendered.parsed = parser.disable(["entity", "reference", "image", "autolink"]).parse(
        printable(text)
    )
    return rendered


def show_json(value: object) -> None:
    """Print JSON, escaped to ASCII so that it cannot control the terminal."""
    click.echo(json.dumps(value, default=asdict, indent=2))


def table(
    rows: Sequence[Sequence[str | tuple[str, str]]], numbers: Sequence[int] = ()
) -> Iterator[Text]:
    """Align rows in columns. `numbers` are the indexes of the right-aligned columns."""
    cells = [[styled(cell) for cell in row] for row in rows]
    widths = [
        max(cell_len(cell.plain) for cell in column)
        for column in zip_longest(*cells, fillvalue=Text())
    ]
    for row in cells:
        for index, cell in enumerate(row):
            cell.align("right" if index in numbers else "left", widths[index])
        line = Text("  ").join(row)
        line.rstrip()
        yield line


def address_advice_to(store: Path | None) -> None:
    """Have the commands that later messages suggest name this store, as the user had to."""
    if context := click.get_current_context(silent=True):
        context.meta[_ADVISED_STORE] = store


def with_advice(message: str) -> str:
    context = click.get_current_context(silent=True)
    store = context and context.meta.get(_ADVISED_STORE)
    return advice_for(message, store) if store else message


def say(message: str) -> None:
    show([styled(with_advice(message))])


def note(message: str, style: str = "dim", end: str = "\n") -> None:
    """Print a message to standard error."""
    Console(stderr=True, soft_wrap=True).print(styled((with_advice(message), style)), end=end)


@contextmanager
def progress_bar(label: str) -> Iterator[Progress | None]:
    """Yield a progress callback, or `None` without a terminal. Only slow work shows a bar."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.progress import Progress as Bar

    bar, began = Bar(console=Console(stderr=True), transient=True), time.monotonic()
    task = bar.add_task(label)

    def report(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        if time.monotonic() - began > _LONG_SECONDS:
            bar.start()

    try:
        yield report
    finally:
        if bar.live.is_started:
            bar.stop()


def count(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"


def minute(timestamp: int) -> str:
    with suppress(OverflowError, OSError, ValueError):
        if timestamp:
            return time.strftime("%Y-%m-%d %H:%M", time.localtime(timestamp / 1000))
    return ""
