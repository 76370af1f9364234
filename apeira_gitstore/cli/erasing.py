"""`apeira redact`, `expire` and `erasures`."""

import sys
from collections.abc import Sequence
from datetime import timedelta
from functools import partial

import click

from apeira_gitstore import Erasure, GitStore
from apeira_gitstore.checks import secrets
from apeira_gitstore.cli.erasure_descriptions import describe, headline, listed
from apeira_gitstore.cli.erasure_dialogue import erase, erase_in_each, inform
from apeira_gitstore.cli.output import json_option, say, show_json
from apeira_gitstore.cli.parameters import age
from apeira_gitstore.cli.store_locator import StoreLocator, opened, with_locator

yes_option = click.option("-y", "--yes", is_flag=True, help="Go ahead without asking.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Only show what would change.")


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
            nothing = "There is no personal context here."
            texts = None
        elif finding or everything:
            nothing = "Found no credential."
            texts = await _found_texts(stores, finding)
        else:
            nothing = "Nothing is left here that holds that text."
            texts = [_read_text()]
        works = {each.path: partial(each.redact, texts, personal=personal) for each in stores}
        await erase_in_each(works, yes, dry_run, as_json, nothing)


async def _found_texts(stores: list[GitStore], findings: Sequence[str]) -> list[str]:
    """Return the texts behind these findings, or with none given, behind all that are open."""
    texts: dict[str, str] = {}
    open_findings: set[str] = set()
    for store in stores:
        its_texts, its_findings = await store.backend.run(
            lambda history: secrets.Scanner(history).texts()
        )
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
        say(f"Old, but left alone as a turn is running: {listed(erased.skipped)}")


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
    if not found:
        say("No erasures.")
    for erasure in found:
        for line in describe(erasure):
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
        for chosen in ids:
            for erasure in known:
                if erasure.id == chosen:
                    inform(headline(erasure), as_json)
            work = partial(store.accept_erasure, chosen)
            results.append(await erase(work, yes, dry_run, as_json))
    if not ids:
        _explain_nothing_to_accept(known, as_json)
    if as_json:
        show_json(results)


def _explain_nothing_to_accept(known: list[Erasure], as_json: bool) -> None:
    message = "Nothing is left to accept."
    if any(each.state == "incoming" for each in known):
        message += " Pull first, for the newest."
    inform(message, as_json)
    for erasure in known:
        if erasure.leftovers:
            for line in describe(erasure):
                inform(line, as_json)


@erasures.command()
@click.argument("id")
@with_locator
async def restore(locator: StoreLocator, id: str) -> None:
    """Undo the erasure ID: bring this clone's old copies back as branches."""
    async with locator.store() as store:
        branches = await store.restore_erasure(id)
    if branches:
        say(f"Restored {listed(branches)}. The next push sends them, and ends the erasure.")
    else:
        say(f"The erasure {id} is undone. No branch came back here: pull to get the remote's.")


def _awaits_accept(erasure: Erasure) -> bool:
    """Whether an erasure has old copies here on no branch that a remote has, or was cut short."""
    return erasure.state == "received" or any(each.place == "objects" for each in erasure.leftovers)


def _read_text() -> str:
    if sys.stdin.isatty():
        return str(click.prompt("The text to erase", hide_input=True, err=True))
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise click.ClickException("The input is not UTF-8 text. Convert it first.") from None
