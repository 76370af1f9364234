"""Printing. All text passes through `printable`, so no message can steer the terminal."""

from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from apeira_gitstore.format.description import printable


def styled(*parts: str | tuple[str, str]) -> Text:
    """A line of plain strings and (string, style) pairs."""
    pairs = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(*((printable(text), style) for text, style in pairs))


def show(lines: Iterable[Text]) -> None:
    console = Console(soft_wrap=True)
    for line in lines:
        console.print(line)


def say(message: str) -> None:
    show([styled(message)])


def note(message: str, style: str = "dim", end: str = "\n") -> None:
    """Tell the user something that is not the command's output."""
    Console(stderr=True, soft_wrap=True).print(styled((message, style)), end=end)


def count(number: int, one: str, many: str) -> str:
    return f"{number} {one if number == 1 else many}"
