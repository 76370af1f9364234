"""`apeira capture status`."""

import asyncio
import shlex
from dataclasses import asdict

import click

from apeira import ApeiraError
from apeira_gitstore.audit.personal_context import count_personal_context
from apeira_gitstore.capture import capturing, installation
from apeira_gitstore.capture.status import CRASHED, Status, trouble_flag
from apeira_gitstore.cli.output import count, json_option, say, show, show_json, table
from apeira_gitstore.cli.store_locator import StoreLocator, with_locator
from apeira_gitstore.format.description import minute
from apeira_gitstore.locator.settings import Rule, Settings
from apeira_gitstore.locator.stores import is_repository


@click.command()
@json_option
@with_locator
async def status(locator: StoreLocator, as_json: bool) -> None:
    """Say what is hooked, when it last ran, and what failed or needs you.

    It exits with 1 if sessions are not being stored or synced.
    """
    settings = Settings.load()
    hooks = installation.hook_states(settings.file)
    last = Status.load(settings)
    held = await asyncio.to_thread(capturing.held_sessions, settings)
    problems = last.failures(settings)
    if not problems and trouble_flag(settings).exists():
        problems = [CRASHED]
    problems += dict.fromkeys(each.needs for each in hooks if each.needs and each.is_broken)
    personal = await _personal_context(settings, problems)
    if as_json:
        show_json(
            {
                "store": str(settings.own_store.path),
                "sync": settings.sync,
                "rules": list(map(asdict, settings.rules)),
                "last_run": round(last.last_run * 1000),
                "last_sync": round(last.last_sync * 1000),
                "hooks": [each._asdict() for each in hooks],
                "problems": problems,
                "skipped": last.skipped,
                "held": [{**e._asdict(), "file": str(e.file), "command": e.command} for e in held],
                "personal_context": personal,
            }
        )
    else:
        show(table(_rows(settings, last, hooks)))
        for each in held:
            say(f"Not stored, as its project cannot be told: a session in {each.folder or '?'}")
            say(f"  `{each.command}` takes it into your own store.")
        for store, entries in personal.items():
            erase = shlex.join(["apeira", "-C", store, "redact", "--personal"])
            say(f"{store} has personal context in {count(entries, 'entry', 'entries')}.")
            say(f"  `{erase}` erases it.")
        for part in last.skipped:
            say(f"Damaged: {part}")
        for problem in problems:
            say(f"Failed: {problem}")
        if last.failures(settings):
            again = "apeira capture --sync" if settings.sync else "apeira capture"
            say(f"The next turn tries again, and so does `{again}`.")
    if problems:
        raise click.exceptions.Exit(1)


async def _personal_context(settings: Settings, problems: list[str]) -> dict[str, int]:
    """Count the entries that have some, in each team's store that has any."""
    counts = {}
    for destination in settings.team_stores:
        try:
            async with capturing.existing_store(destination) as store:
                counts[str(store.path)] = await count_personal_context(store)
        except ApeiraError as error:
            if str(error) not in problems:
                problems.append(str(error))
    return {store: entries for store, entries in counts.items() if entries}


def _rows(
    settings: Settings, last: Status, hooks: list[installation.HookState]
) -> list[tuple[str, str]]:
    store = settings.own_store.path
    synced = f"on, last at {minute(round(last.last_sync * 1000))}" if last.last_sync else "on"
    return [
        ("Store", f"{store}{'' if is_repository(store) else ' (not there)'}"),
        *((e.program, e.needs or ("hooked" if e.is_installed else "not hooked")) for e in hooks),
        ("Last run", minute(round(last.last_run * 1000)) or "never"),
        ("Sync", synced if settings.sync else "off"),
        *((rule.project.folder, _effect(rule)) for rule in settings.rules),
    ]


def _effect(rule: Rule) -> str:
    if rule.store is None:
        return "left out"
    return f"goes to {rule.store}, which is synced" if rule.sync else f"goes to {rule.store}"
