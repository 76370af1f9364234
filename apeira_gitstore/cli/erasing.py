"""`apeira redact`, and the dialogue that it shares with `delete --purge`."""

import sys
from collections.abc import Awaitable, Callable
from functools import partial

import click

from apeira_gitstore.cli.output import count, json_option, note, progress_bar, say, show_json
from apeira_gitstore.cli.store_locator import StoreLocator, with_locator
from apeira_gitstore.erasure.erasing import Erased
from apeira_gitstore.format.description import first_words

yes_option = click.option("-y", "--yes", is_flag=True, help="Go ahead without asking.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Only show what would change.")

_MOST_NAMED = 10


@click.command()
@yes_option
@dry_run_option
@json_option
@with_locator
async def redact(locator: StoreLocator, yes: bool, dry_run: bool, as_json: bool) -> None:
    """Erase a text from the whole history, for good.

    It reads the text from a prompt or from standard input, so that no shell remembers it.
    """
    async with locator.store() as store:
        if sys.stdin.isatty():
            text = click.prompt("The text to erase", hide_input=True, err=True)
        else:
            try:
                text = sys.stdin.buffer.read().decode("utf-8-sig")
            except UnicodeDecodeError:
                raise click.ClickException(
                    "The input is not UTF-8 text. Convert it first."
                ) from None
        await erase(partial(store.redact, text), yes, dry_run, as_json)


async def erase(
    work: Callable[..., Awaitable[Erased]], yes: bool, dry_run: bool, as_json: bool
) -> None:
    with progress_bar("Looking") as progress:
        erased = await work(dry_run=True, progress=progress)
    has_work = bool(erased.commits or erased.branches)
    for line in _plan(erased) if has_work else ["No commit here holds that text."]:
        (note if as_json else say)(line)
    if not dry_run and (has_work or yes):  # With nothing to change, it still clears old traces.
        if not yes:
            _confirm()
        with progress_bar("Erasing") as progress:
            erased = await work(progress=progress)
        if has_work:
            (note if as_json else say)(f"Done. The record of it says {erased.mark}.")
    if as_json:
        show_json({key: value for key, value in vars(erased).items() if key != "moved"})
        return
    for each in erased.leftovers:
        say(str(each))
    if erased.leftovers and not dry_run:
        say("Afterwards, run this command again with --yes, to clear what those leave behind.")


def _plan(erased: Erased) -> list[str]:
    entries = [first_words(each, 256)[:8] for each in erased.entries]
    parts = {
        "Entries": entries,
        "Other files": erased.files,
        "Branches": erased.branches,
        "Branches that keep the entries they share with it": erased.sharing,
    }
    lines = []
    for title, names in parts.items():
        listed = ", ".join([*names[:_MOST_NAMED], *["…"] * bool(names[_MOST_NAMED:])])
        lines += [f"{title} ({len(names):,}): {listed}"] * bool(names)
    return [*lines, f"This rewrites {count(erased.commits, 'commit', 'commits')}, for good."]


def _confirm() -> None:
    """On the terminal itself, since standard input may have brought the text."""
    try:
        with open("/dev/tty", "r+b", buffering=0) as terminal:
            terminal.write(b"Go ahead? [y/N] ")
            answer = terminal.readline().strip().lower()
    except OSError:
        raise click.ClickException("Nothing was changed. Pass --yes to go ahead.") from None
    if answer not in (b"y", b"yes"):
        raise click.ClickException("Nothing was changed.")
