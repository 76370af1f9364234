"""`apeira verify`, `scan`, and the check that the `pre-push` hook runs."""

import os
import sys
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import aclosing
from dataclasses import asdict
from pathlib import Path

import click
from rich.text import Text

from apeira_gitstore import GitStore, git_storage
from apeira_gitstore.checks.secrets import Scanner, Secret, texts_of
from apeira_gitstore.checks.verification import Verification
from apeira_gitstore.cli.erasure_descriptions import headline, listed
from apeira_gitstore.cli.output import (
    count,
    json_option,
    note,
    page,
    progress_bar,
    short_id,
    show_json,
    styled,
)
from apeira_gitstore.cli.store_locator import StoreLocator, opened, with_locator
from apeira_gitstore.store import hooks


@click.command()
@with_locator
async def anchor(locator: StoreLocator) -> None:
    """Print digests of all entries, for `verify --against`.

    It holds no text and no name. Keep it where the store's writers cannot reach.
    """
    async with locator.store() as store:
        click.echo(await store.anchor(), nl=False)


@click.command()
@click.option("--against", metavar="FILE|COMMIT", help="An anchor, or a commit that you noted.")
@click.option("--signed", is_flag=True, help="Every commit must be signed.")
@json_option
@with_locator
async def verify(locator: StoreLocator, against: str | None, signed: bool, as_json: bool) -> None:
    """Check the history's integrity, and list the changes to it.

    It exits with 1 on any finding. An erasure with a record is listed, and is no finding.
    """
    async with locator.store() as store:
        with progress_bar("Checking") as progress:
            file = Path(against) if against and os.path.exists(against) else None
            result = await store.verify(file or against, signed=signed, progress=progress)
    if as_json:
        show_json(result)
    else:
        page(_verification_lines(result, against))
    if result.findings:
        raise click.exceptions.Exit(1)


def _verification_lines(result: Verification, against: str | None) -> list[Text]:
    lines = [
        styled(
            (f"{each.kind:9}  ", "red"),
            (f"{each.commit[:12]}  " if each.commit else "", "yellow"),
            f"entry {short_id(each.entry_id)}: " if each.entry_id else "",
            each.message,
        )
        for each in result.findings
    ]
    for erasure in result.erasures:
        undone = f" {erasure.restored_by} undid it." if erasure.restored_by else ""
        lines.append(styled(("erased     ", "yellow"), headline(erasure) + undone))
    if result.anchored is not None:
        lines += map(styled, _about_the_anchor(result, result.anchored))
    if result.holders:
        lines.append(styled(f"History up to {against} is intact on {', '.join(result.holders)}."))
    commits = count(result.commits, "commit", "commits")
    findings = count(len(result.findings), "finding", "findings")
    lines.append(
        styled(f"Checked {commits}, {result.signed:,} of them validly signed: {findings}.")
    )
    return lines


def _about_the_anchor(result: Verification, anchored: int) -> Iterator[str]:
    if not result.findings:
        entries = count(anchored, "anchored entry", "anchored entries")
        yield f"Of {entries}, each is there unchanged, or is named by an erasure."
    elif all(each.kind == "removed" for each in result.findings):
        yield "If this clone is behind, or plain Git made it, run `apeira pull` and verify again."
    if result.unanchored:
        entries = count(result.unanchored, "other entry", "other entries")
        yield f"The anchor proves nothing about {entries}."
    if result.inserted:
        ids = listed(list(map(short_id, result.inserted)))
        yield f"These come before anchored ones, as after a sync, a rebase or a forgery: {ids}."
    if result.other_changes and not result.findings:
        changes = count(result.other_changes, "edit or removal", "edits or removals")
        yield f"The history also has {changes}, which `apeira verify` lists without --against."


@click.command()
@click.option("--allow", metavar="FINDING", multiple=True, help="Let this one be pushed from here.")
@click.option("--install-hook", is_flag=True, help="Check plain `git push` too, in any store.")
@json_option
@with_locator
async def scan(
    locator: StoreLocator, allow: tuple[str, ...], install_hook: bool, as_json: bool
) -> None:
    """List the credentials in the history, without showing them.

    Without -C, it covers every store that capture writes to. It exits with 1 if there are any.
    """
    found: dict[Path, list[Secret]] = {}
    async with opened(locator.with_all_of_captures()) as stores:
        for store, allowed in zip(stores, await _by_store(stores, allow), strict=True):
            if install_hook:
                await hooks.install_hook(store)
            found[store.path] = await store.scan(allow=allowed)
    if as_json:
        show_json(
            [{**asdict(each), "store": str(store)} for store in found for each in found[store]]
        )
    else:
        page(_scan_lines(found, "Found no other credential." if allow else "Found no credential."))
    if any(found.values()):
        if not as_json:
            note(
                "`apeira redact --all` erases them, `apeira redact --finding ID` erases one, and "
                "`apeira scan --allow ID` permits one."
            )
        raise click.exceptions.Exit(1)


async def _by_store(stores: list[GitStore], findings: Sequence[str]) -> list[Sequence[str]]:
    """Sort findings by the store that gave each its id."""
    if len(stores) == 1 or not findings:
        return [findings] * len(stores)
    known = []
    for store in stores:
        texts, _ = await store.backend.run(lambda history: Scanner(history).texts())
        known.append(texts)
    texts_of(findings, ChainMap(*known))  # Raises if no store has one of them.
    return [[each for each in findings if each in texts] for texts in known]


def _scan_lines(found: dict[Path, list[Secret]], nothing: str) -> Iterator[Text]:
    for store, secrets in found.items():
        if len(found) > 1:
            yield styled(f"In {store}:")
        yield from (styled(f"Found {each}") for each in secrets)
        if not secrets:
            yield styled(nothing)


async def warn_of_credentials(store: GitStore, document: str) -> None:
    tell_of_credentials(await store.backend.run(lambda h: Scanner(h).in_document(document)))


def tell_of_credentials(kinds: list[str]) -> None:
    if kinds:
        note(f"The output holds {', '.join(kinds)}. `apeira scan` says where.", "yellow")


@click.command("pre-push")
@click.argument("remote", required=False)
@click.argument("url", required=False)
@with_locator
async def pre_push(_: StoreLocator, /, remote: str | None, url: str | None) -> None:
    """Check a push for credentials, as Git's pre-push hook."""
    async with aclosing(git_storage(Path.cwd())) as store:  # Where Git runs its hooks.
        await hooks.check_push(store, remote, sys.stdin.buffer)
