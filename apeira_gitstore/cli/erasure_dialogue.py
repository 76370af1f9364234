"""The steps that every erasing command shares: preview, ask, erase and report."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import asdict
from pathlib import Path

import click

from apeira_gitstore import Erased
from apeira_gitstore.cli.erasure_descriptions import preview_lines, verdict
from apeira_gitstore.cli.output import address_advice_to, note, progress_bar, say, show_json
from apeira_gitstore.cli.store_locator import StoreLocator

Work = Callable[..., Awaitable[Erased]]
"""An erasing method of a store, lacking only `dry_run`, `previewed` and `progress`."""

_NOTHING = "Nothing is left to erase here."


async def erase(
    work: Work, yes: bool, dry_run: bool, as_json: bool, nothing: str = _NOTHING
) -> Erased:
    """Preview an erasure, then confirm and run it, unless this is a dry run."""
    preview = await _previewed(work, as_json, nothing)
    if not (dry_run or yes or preview.is_empty):
        _confirm()
    erased = await _carried_out(work, preview, dry_run, as_json)
    _mention_session_files([preview], dry_run)
    return erased


async def erase_in_each(
    works: Mapping[Path, Work], yes: bool, dry_run: bool, as_json: bool, nothing: str = _NOTHING
) -> None:
    """Do as `erase` in one store or several, with one question after all the previews."""
    if len(works) == 1 and StoreLocator.current().path in works:
        [work] = works.values()
        erased = await erase(work, yes, dry_run, as_json, nothing)
        if as_json:
            show_json(erased)
        return
    previews = {}
    results = []
    for store, work in works.items():
        _turn_to(store, as_json)
        previews[store] = await _previewed(work, as_json, nothing)
    if not (dry_run or yes or all(each.is_empty for each in previews.values())):
        _confirm()
    for store, work in works.items():
        if not previews[store].is_empty and (previews[store].leftovers or not dry_run):
            _turn_to(store, as_json)
        erased = await _carried_out(work, previews[store], dry_run, as_json)
        results.append({"store": str(store), **asdict(erased)})
    _mention_session_files(previews.values(), dry_run)
    if as_json:
        show_json(results)


def _turn_to(store: Path, as_json: bool) -> None:
    address_advice_to(store)
    inform(f"In {store}:", as_json)


async def _previewed(work: Work, as_json: bool, nothing: str) -> Erased:
    with progress_bar("Looking") as progress:
        preview = await work(dry_run=True, progress=progress)
    lines = [nothing] if preview.is_empty else preview_lines(preview)
    for line in lines:
        inform(line, as_json)
    return preview


async def _carried_out(work: Work, preview: Erased, dry_run: bool, as_json: bool) -> Erased:
    erased = preview
    if not dry_run:
        with progress_bar("Erasing") as progress:
            erased = await work(previewed=preview, progress=progress)
        if not preview.is_empty:
            inform(f"{verdict(erased)} This is the erasure {erased.id}.", as_json)
    if as_json:
        return erased
    for each in erased.leftovers:
        say(str(each))
    if not dry_run and any(each.place != "remote" for each in erased.leftovers):
        say("Afterwards, run this command again, to destroy the objects that they held.")
    return erased


def _mention_session_files(previews: Iterable[Erased], dry_run: bool) -> None:
    from apeira_gitstore.sources.registry import session_places  # It loads every source.

    folders = ", ".join(str(each) for each in session_places() if each.exists())
    if folders and not (dry_run or all(each.is_empty for each in previews)):
        note(f"The coding agents' own files, in {folders}, are unchanged and may hold it.")


def inform(line: str, as_json: bool) -> None:
    """Print a line, to standard error if standard output is for JSON."""
    if as_json:
        note(line)
    else:
        say(line)


def _confirm() -> None:
    """Ask for confirmation on /dev/tty, since standard input may carry the text to erase."""
    try:
        with open("/dev/tty", "r+b", buffering=0) as terminal:
            terminal.write(b"Go ahead? [y/N] ")
            answer = terminal.readline().strip().lower()
    except OSError:
        raise click.ClickException("Nothing was changed. Pass --yes to go ahead.") from None
    if answer not in (b"y", b"yes"):
        raise click.ClickException("Nothing was changed.")
