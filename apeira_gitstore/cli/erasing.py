"""`apeira redact`, `expire` and `erasures`, and the confirmation shared with `delete --purge`."""

import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from datetime import timedelta
from functools import partial
from pathlib import Path

import click

from apeira.backend import first_words
from apeira_gitstore import Erased, Erasure, GitStore
from apeira_gitstore.checks import secrets
from apeira_gitstore.checks.verification import RecordedErasure
from apeira_gitstore.cli.output import (
    address_advice_to,
    count,
    json_option,
    note,
    progress_bar,
    say,
    show_json,
)
from apeira_gitstore.cli.parameters import age
from apeira_gitstore.cli.store_locator import StoreLocator, opened, with_locator
from apeira_gitstore.format.description import minute
from apeira_gitstore.sources.registry import session_places

yes_option = click.option("-y", "--yes", is_flag=True, help="Go ahead without asking.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Only show what would change.")

Work = Callable[..., Awaitable[Erased]]

_MOST_NAMED = 10
_NOTHING = "Nothing is left to erase here."


@click.command()
@click.option(
    "--finding",
    metavar="ID",
    multiple=True,
    help="Erase what `scan` or a refused push has found. Repeatable.",
)
@click.option("--all", "everything", is_flag=True, help="Erase all that `scan` finds.")
@click.option("--personal", is_flag=True, help="Erase personal context from a team's store.")
@yes_option
@dry_run_option
@json_option
@with_locator
async def redact(
    locator: StoreLocator,
    finding: tuple[str, ...],
    everything: bool,
    personal: bool,
    yes: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Erase a text from the whole history, for good.

    It reads the text from a prompt or from standard input, so that no shell remembers it.
    Without -C, it covers every store that capture writes to.
    """
    if sum(map(bool, [finding, everything, personal])) > 1:
        raise click.UsageError("Give only one of --finding, --all and --personal.")
    locators = locator.with_all_of_captures()
    if personal and not locator.given:
        locators = [each for each in locators if locator.settings.is_teams(each.path)]
        if not locators:
            raise click.UsageError("There is no team's store here. Name a store with -C.")
    async with opened(locators) as stores:
        if personal:
            nothing, texts = "There is no personal context here.", None
        elif finding or everything:
            nothing, texts = "Found no credential.", await _found_texts(stores, finding)
        else:
            nothing, texts = "Nothing is left here that holds that text.", [_read_text()]
        works = {each.path: partial(each.redact, texts, personal=personal) for each in stores}
        await erase_in_each(works, yes, dry_run, as_json, nothing)


async def _found_texts(stores: list[GitStore], findings: Sequence[str]) -> list[str]:
    """Return the texts behind these findings, or with none given, behind all that are open."""
    texts, open_findings = dict[str, str](), set[str]()
    for store in stores:
        its_texts, its_findings = await store.backend.run(lambda h: secrets.Scanner(h).texts())
        texts |= its_texts
        open_findings |= its_findings
    return list(dict.fromkeys(secrets.texts_of(findings or sorted(open_findings), texts)))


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
    previews, results = {}, []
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
    _inform(f"In {store}:", as_json)


async def _previewed(work: Work, as_json: bool, nothing: str) -> Erased:
    with progress_bar("Looking") as progress:
        preview = await work(dry_run=True, progress=progress)
    for line in [nothing] if preview.is_empty else _preview_lines(preview):
        _inform(line, as_json)
    return preview


async def _carried_out(work: Work, preview: Erased, dry_run: bool, as_json: bool) -> Erased:
    erased = preview
    if not dry_run:
        with progress_bar("Erasing") as progress:
            erased = await work(previewed=preview, progress=progress)
        if not preview.is_empty:
            _inform(f"{_verdict(erased)} This is the erasure {erased.id}.", as_json)
    for each in () if as_json else erased.leftovers:
        say(str(each))
    if not (as_json or dry_run) and not all(each.place == "remote" for each in erased.leftovers):
        say("Afterwards, run this command again, to destroy the objects that they held.")
    return erased


def _mention_session_files(previews: Iterable[Erased], dry_run: bool) -> None:
    folders = ", ".join(str(each) for each in session_places() if each.exists())
    if folders and not (dry_run or all(each.is_empty for each in previews)):
        note(f"The coding agents' own files, in {folders}, are unchanged and may hold it.")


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
