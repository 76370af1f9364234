"""Terminal output. Text passes through `printable`, so it cannot inject escape sequences."""

import json
import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

import click

from apeira.backend import first_words, printable
from apeira_gitstore.locator.stores import advice_for
from apeira_gitstore.progress import Progress

if TYPE_CHECKING:  # rich is slow to import, and a table does without it.
    from rich.console import RenderableType
    from rich.text import Text

Cell = str | tuple[str, str]
"""A text, perhaps with a style such as `bold cyan`."""

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

_ADVISED_STORE = "apeira.store"
_LONG_SECONDS = 0.5


def styled(*parts: Cell) -> "Text":
    """Build a line from plain strings and (string, style) pairs."""
    from rich.text import Text

    return Text.assemble(*map(_printable_pair, parts))


def coloured(text: str, style: str = "", *, on_stderr: bool = False) -> str:
    """Make a text printable, and give it a style if it goes to a terminal."""
    return _with_style(printable(text), style if _has_colours(on_stderr) else "")


def _printable_pair(cell: Cell) -> tuple[str, str]:
    return (printable(cell), "") if isinstance(cell, str) else (printable(cell[0]), cell[1])


def _has_colours(on_stderr: bool = False) -> bool:
    is_wanted = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    stream = sys.stderr if on_stderr else sys.stdout
    return is_wanted and stream.isatty()


def _with_style(text: str, style: str) -> str:
    if not (style and text):
        return text
    words = set(style.split())
    colour = min(words - {"bold", "dim"}, default=None)
    # With `False`, click would add a code that switches the attribute off.
    bold = True if "bold" in words else None
    dim = True if "dim" in words else None
    return click.style(text, fg=colour, bold=bold, dim=dim)


def show(lines: Iterable["RenderableType"]) -> None:
    for text in _rendered(lines):
        sys.stdout.write(text)
    sys.stdout.flush()


def page(lines: Iterable["RenderableType"]) -> None:
    """Print lines, through the pager on a terminal. By default, `less` exits if they all fit."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        show(lines)
        return
    os.environ.setdefault("LESS", "FRX")
    click.echo_via_pager(_rendered(lines), color=True)


def _rendered(lines: Iterable["RenderableType"]) -> Iterator[str]:
    """Render lines. A plain string has to be printable already, as from `table` or `coloured`."""
    is_plain = not _has_colours()
    console = None
    for line in lines:
        if isinstance(line, str):
            yield f"{line}\n"
            continue
        from rich.text import Text

        if is_plain and isinstance(line, Text):
            yield f"{line.plain}\n"
            continue
        from rich.console import Console

        if console is None:
            console = Console(color_system=None if is_plain else "auto")
        with console.capture() as captured:
            console.print(line, soft_wrap=isinstance(line, Text))
        yield captured.get()


def markdown(text: str) -> "RenderableType":
    """Render Markdown, showing HTML, entities and link definitions as is, so none is hidden."""
    from markdown_it import MarkdownIt  # These are slow to import.
    from rich.markdown import Markdown

    rendered = Markdown("", hyperlinks=False)
    parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
    parser.disable(["entity", "reference", "image", "autolink"])
    rendered.parsed = parser.parse(printable(text))
    return rendered


def show_json(value: object) -> None:
    """Print JSON, escaped to ASCII so that it cannot control the terminal."""
    click.echo(json.dumps(value, default=asdict, indent=2))


def table(rows: Sequence[Sequence[Cell]], numbers: Sequence[int] = ()) -> Iterator[str]:
    """Align rows in columns. `numbers` are the indexes of the right-aligned columns."""
    cells = [list(map(_printable_pair, row)) for row in rows]
    columns = zip_longest(*cells, fillvalue=("", ""))
    widths = [max(_width(text) for text, _ in column) for column in columns]
    has_colours = _has_colours()
    for row in cells:
        parts = []
        for index, (text, style) in enumerate(row):
            gap = " " * (widths[index] - _width(text))
            shown = _with_style(text, style) if has_colours else text
            parts.append(gap + shown if index in numbers else shown + gap)
        yield "  ".join(parts).rstrip()


def _width(text: str) -> int:
    if text.replace("…", "").isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def address_advice_to(store: Path | None) -> None:
    """Have the commands that later messages suggest name this store, as the user had to."""
    if context := click.get_current_context(silent=True):
        context.meta[_ADVISED_STORE] = store


def with_advice(message: str) -> str:
    """Add `-C STORE` to the commands that a message suggests, if `address_advice_to` gave one."""
    context = click.get_current_context(silent=True)
    store = context.meta.get(_ADVISED_STORE) if context else None
    return advice_for(message, store) if store else message


def say(message: str) -> None:
    """Print a message to standard output."""
    show([coloured(with_advice(message))])


def note(message: str, style: str = "dim", end: str = "\n") -> None:
    """Print a message to standard error."""
    text = coloured(with_advice(message), style, on_stderr=True)
    print(text, end=end, file=sys.stderr, flush=True)


@contextmanager
def progress_bar(label: str) -> Iterator[Progress | None]:
    """Yield a progress callback, or `None` without a terminal. Only slow work shows a bar."""
    if not sys.stderr.isatty():
        yield None
        return
    bar = None
    began = time.monotonic()

    def report(done: int, total: int) -> None:
        nonlocal bar
        if bar is None and time.monotonic() - began > _LONG_SECONDS:
            from rich.console import Console
            from rich.progress import Progress as Bar

            bar = Bar(console=Console(stderr=True), transient=True)
            bar.add_task(label)
            bar.start()
        if bar:
            bar.update(bar.task_ids[0], completed=done, total=total)

    try:
        yield report
    finally:
        if bar:
            bar.stop()


def short_id(entry_id: str) -> str:
    """Abbreviate an entry's id. It may be any text, so it is first reduced to one line."""
    return first_words(entry_id, 256)[:8]


def count(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"
