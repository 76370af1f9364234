"""Printing a turn as it happens: as Markdown on a terminal, and as plain text in a pipe."""

import os
import sys

import click
from rich.console import Console, RenderableType
from rich.live import Live

from apeira import AgentEvent
from apeira.backend import first_words, printable, text_of
from apeira_gitstore.cli.output import markdown, note, show


class ReplyPrinter:
    """A listener that prints replies to standard output, and the rest to standard error."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._live: Live | None = None
        self._failure: OSError | None = None

    def check(self) -> None:
        """Raise if a reply could not be printed. A closed pipe is no failure."""
        if self._failure and not isinstance(self._failure, BrokenPipeError):
            reason = self._failure.strerror
            raise click.ClickException(f"The reply is stored, but could not be printed: {reason}.")

    def __call__(self, event: AgentEvent) -> None:
        if event.type == "text.delta":
            self._add(event.delta)
        elif event.type == "text.done":
            self._finish()
        elif event.type == "reasoning.delta" and sys.stderr.isatty():
            note(event.delta, end="")
        elif event.type == "reasoning.done" and sys.stderr.isatty():
            note("")
        elif event.type == "tool-call.done":
            note(f"{event.name}({event.arguments})")
        elif event.type == "tool-result.done":
            note(f"{event.name} → {first_words(text_of(event.output), 200)}")

    def _add(self, text: str) -> None:
        self._pieces.append(text)
        if not sys.stdout.isatty():
            self._write(text)
        elif self._live is None:
            # What has scrolled away cannot be drawn again, so only the end shows until it is done.
            self._live = Live(console=Console(), transient=True, get_renderable=self._end)
            self._live.start()

    def _end(self) -> RenderableType:
        lines = "".join(self._pieces).split("\n")
        half_screen = Console().height // 2
        return markdown("\n".join(lines[-half_screen:]))

    def _finish(self) -> None:
        if self._live:
            self._live.stop()
            show([markdown("".join(self._pieces))])
        else:
            self._write("\n")
        self._pieces = []
        self._live = None

    def _write(self, text: str) -> None:
        try:
            click.echo(printable(text), nl=False)
        except OSError as error:  # The reply should still be recorded.
            self._failure = error
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), sys.stdout.fileno())
