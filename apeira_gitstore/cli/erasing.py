"""`apeira redact`, `expire` and `erasures`, and the confirmation shared with `delete --purge`."""

import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from datetime import timedelta
from functools import partial

import click

from apeira.backend import first_words
from apeira_gitstore import Erased, Erasure
from apeira_gitstore.capture.programs import session_folders
from apeira_gitstore.checks.verification import RecordedErasure
from apeira_gitstore.cli.output import (
    count,
    json_option,
    minute,
    note,
    progress_bar,
    say,
    show_json,
)
from apeira_gitstore.cli.parameters import age
from apeira_gitstore.cli.store_locator import StoreLocator, with_locator

yes_option = click.option("-y", "--yes", is_flag=True, help="Go ahead without asking.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Only show what would change.")

_MOST_NAMED = 10


@click.command()
@click.option(
    "--finding",
    metavar="ID",
    multiple=True,
    help="Erase what `scan` or a refused push has found. Repeatable.",
)
@yes_option
@dry_run_option
@json_option
@with_locator
async def redact(
    locator: StoreLocator, finding: tuple[str, ...], yes: bool, dry_run: bool, as_json: bool
) -> None:
    """Erase a text from the whole history, for good.

    It reads the text from a prompt or from standard input, so that no shell remembers it.
    """
    async with locator.store() as store:
        work = partial(store.redact, None if finding else _read_text(), finding=finding)
        erased = await erase(
            work, yes, dry_run, as_json, "Nothing is left here that holds that text."
        )
    if as_json:
        show_json(erased)


@click.command()
@click.option(
    "--older-than", metavar="AGE", required=True, callback=age, help="Such as 90d or '12 weeks'."
)
@yes_option
@dry_run_option
@json_option
@with_locator
async def expire(
    locator: StoreLocator, older_than: timedelta, yes: bool, dry_run: bool, as_json: bool
) -> None:
    """Purge the conversations that have had no new entry for some time."""
    async with locator.store() as store:
        work = partial(store.expire, older_than)
        erased = await erase(work, yes, dry_run, as_json, "There is nothing to expire.")
    if as_json:
        show_json(erased)
    elif erased.skipped:
        say(f"Old, but left alone as a turn is running: {_listed(erased.skipped)}")


@click.group(invoke_without_command=True)
@json_option
@with_locator
async def erasures(locator: StoreLocator, as_json: bool) -> None:
    """List the redactions and purges, and accept or undo those of other clones."""
    if click.get_current_context().invoked_subcommand:
        return
    async with locator.store() as store:
        found = await store.erasures()
    if as_json:
        show_json(found)
        return
    for line in (line for each in found for line in describe(each)) if found else ["No erasures."]:
        say(line)


@erasures.command()
@click.argument("id", required=False)
@yes_option
@dry_run_option
@json_option
@with_locator
async def accept(
    locator: StoreLocator, id: str | None, yes: bool, dry_run: bool, as_json: bool
) -> None:
    """Destroy this clone's old copies of what the erasure ID names, or of all received ones."""
    results = []
    async with locator.store() as store:
        known = await store.erasures()
        ids = [id] if id else [each.id for each in known if _awaits_accept(each)]
        for each in ids:
            for erasure in (erasure for erasure in known if erasure.id == each):
                _inform(next(describe(erasure)), as_json)
            results.append(await erase(partial(store.accept_erasure, each), yes, dry_run, as_json))
    if not ids:
        is_waiting = any(each.state == "incoming" for each in known)
        _inform("Nothing is left to accept." + " Pull first, for the newest." * is_waiting, as_json)
        for line in (line for each in known if each.leftovers for line in describe(each)):
            _inform(line, as_json)
    if as_json:
        show_json(results)


@erasures.command()
@click.argument("id")
@with_locator
async def restore(locator: StoreLocator, id: str) -> None:
    """Undo the erasure ID: bring this clone's old copies back as branches."""
    async with locator.store() as store:
        branches = await store.restore_erasure(id)
    if branches:
        say(f"Restored {_listed(branches)}. The next push sends them, and ends the erasure.")
    else:
        say(f"The erasure {id} is undone. No branch came back here: pull to get the remote's.")


def headline(erasure: Erasure | RecordedErasure) -> str:
    entries = count(len(erasure.entries), "entry", "entries")
    done = "redacted" if erasure.kind == "redaction" else "purged"
    return f"Erasure {erasure.id}: {erasure.author} {done} {entries} on {minute(erasure.time)}."


def describe(erasure: Erasure) -> Iterator[str]:
    """Yield lines that say what an erasure did and what the user can do about it."""
    id = erasure.id
    yield headline(erasure)
    copies = f"old copies of {_listed(erasure.branches)}" if erasure.branches else "old copies"
    match erasure.state:
        case "unpushed" if not erasure.remaining:
            yield "  A remote may still hold them. Run `apeira push --redacted`."
        case "incoming":
            yield "  A pull hides this clone's old copies, and destroys nothing."
        case "received":
            yield f"  This clone keeps {copies}, and does not push them."
            yield f"  `apeira erasures accept {id}` destroys them."
            yield f"  `apeira erasures restore {id}` brings them back."
        case "done" if not erasure.remaining:
            yield "  Nothing is left to do here."
        case "restored":
            yield f"  {erasure.restored_by} undid it."
            if erasure.branches:
                yield f"  `apeira erasures restore {id}` brings back this clone's {copies}."
    for each in erasure.leftovers:
        if not (erasure.state == "unpushed" and each.place == "remote"):
            yield from (f"  {line}" for line in str(each).split("\n"))
    if erasure.remaining:
        yield f"  It is not finished. On the remote, they remain in {_listed(erasure.remaining)}."
    if refs := [each for each in erasure.remaining if each.startswith("refs/")]:
        yield f"  No sync changes a tag or the like. `git push REMOTE :{refs[0]}` deletes it there."
    if len(erasure.remaining) > len(refs):
        if erasure.kind == "purge":
            yield "  That has these entries, or older ones under a purged name. To erase them too,"
            yield "  pull, and purge it."
        elif erasure.made_here:
            yield f"  To erase it there too, run `apeira erasures accept {id}` or, if it is in"
            yield "  other entries, pull and redact again. Then run `apeira push --redacted`."


async def erase(
    work: Callable[..., Awaitable[Erased]],
    yes: bool,
    dry_run: bool,
    as_json: bool,
    nothing: str = "Nothing is left to erase here.",
) -> Erased:
    """Preview an erasure, then confirm and run it, unless this is a dry run."""
    with progress_bar("Looking") as progress:
        erased = preview = await work(dry_run=True, progress=progress)
    for line in [nothing] if preview.is_empty else _preview_lines(preview):
        _inform(line, as_json)
    if not dry_run:
        if not (yes or preview.is_empty):
            _confirm()
        with progress_bar("Erasing") as progress:
            erased = await work(previewed=preview, progress=progress)
        if not preview.is_empty:
            _inform(f"{_verdict(erased)} This is the erasure {erased.id}.", as_json)
            if folders := ", ".join(str(each) for each in session_folders() if each.is_dir()):
                note(f"The coding agents' own files, in {folders}, are unchanged and may hold it.")
    for each in () if as_json else erased.leftovers:
        say(str(each))
    if not (as_json or dry_run) and not all(each.place == "remote" for each in erased.leftovers):
        say("Afterwards, run this command again, to destroy the objects that they held.")
    return erased


def _awaits_accept(erasure: Erasure) -> bool:
    """Whether an erasure has old copies here on no branch that a remote has, or was cut short."""
    return erasure.state == "received" or any(each.place == "objects" for each in erasure.leftovers)


def _verdict(erased: Erased) -> str:
    if not erased.leftovers:
        return "Done."
    is_gone_here = all(each.place == "remote" for each in erased.leftovers)
    return "Erased in this clone." if is_gone_here else "Not finished."


def _read_text() -> str:
    if sys.stdin.isatty():
        return str(click.prompt("The text to erase", hide_input=True, err=True))
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise click.ClickException("The input is not UTF-8 text. Convert it first.") from None


def _preview_lines(erased: Erased) -> list[str]:
    parts = {
        "Conversations": erased.conversations,
        "Entries": [first_words(each, 256)[:8] for each in erased.entries],
        "Of those, the ones that were added here and may exist nowhere else": [
            first_words(each, 256)[:8] for each in erased.added_here
        ],
        "Other files": erased.files,
        "Branches": erased.branches,
        "Branches that keep the entries they share with it": erased.sharing,
    }
    lines = [f"{title} ({len(each):,}): {_listed(each)}" for title, each in parts.items() if each]
    return [
        *lines,
        f"This destroys {count(erased.commits, 'old commit', 'old commits')}, for good.",
    ]


def _listed(names: Sequence[str]) -> str:
    return ", ".join([*names[:_MOST_NAMED], *["…"] * bool(names[_MOST_NAMED:])])


def _inform(line: str, as_json: bool) -> None:
    (note if as_json else say)(line)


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
