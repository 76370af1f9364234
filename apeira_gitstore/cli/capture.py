"""`apeira capture` and its subcommands."""

import asyncio
from dataclasses import replace
from pathlib import Path

import click

from apeira_gitstore.capture import capturing, installing, watching
from apeira_gitstore.capture.settings import Rule, Settings
from apeira_gitstore.capture.status import Status
from apeira_gitstore.cli.erasing import dry_run_option, yes_option
from apeira_gitstore.cli.importing import summarise, verbose_option
from apeira_gitstore.cli.output import (
    json_option,
    minute,
    note,
    progress_bar,
    say,
    show,
    show_json,
    table,
)
from apeira_gitstore.cli.store_locator import StoreLocator, with_locator
from apeira_gitstore.cli.sync import may_prompt
from apeira_gitstore.store.locating import Project, is_repository

_folder_argument = click.argument(
    "folder",
    default=".",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
)


@click.group(invoke_without_command=True)
@click.option("--watch", is_flag=True, help="Go on, as the sessions change.")
@click.option("--sync", is_flag=True, help="Also sync with the store's remote.")
@click.option("--after-turn", "hook_settings", hidden=True, type=click.Path(path_type=Path))
@verbose_option
@with_locator
async def capture(
    locator: StoreLocator, watch: bool, sync: bool, hook_settings: Path | None, verbose: bool
) -> None:
    """Keep the sessions of Claude Code, Codex, Gemini CLI and pi.

    They go to -C, else to the store that `install` chose, else to your own.
    """
    if click.get_current_context().invoked_subcommand:
        if watch or sync:
            raise click.UsageError("Put a subcommand's options after its name.")
        return
    if hook_settings:
        await watching.after_turn(hook_settings)
        return

    def load() -> Settings:
        return replace(_settings(locator), sync=sync)

    if locator.given or not load().store:
        await _create_store(load())
    if not watch:
        await _capture_once(load(), verbose)
        return
    async for report in watching.watch(load):
        if report.changed or report.problems:
            summarise(report, locator.namespace, verbose)


@capture.command()
@click.option(
    "--sync/--no-sync",
    default=None,
    help="Sync in the background too. Default: as before, at first no.",
)
@yes_option
@dry_run_option
@with_locator
async def install(locator: StoreLocator, sync: bool | None, yes: bool, dry_run: bool) -> None:
    """Bring in the sessions so far, and add hooks that commit each new turn."""
    settings = _settings(locator)
    settings.store = str(settings.own_store.path)
    settings.sync = settings.sync if sync is None else sync
    edits = installing.edits_to_install(settings.file)
    say(f"Sessions go to {settings.store}. Automatic sync is {'on' if settings.sync else 'off'}.")
    if not _is_approved(edits, yes, dry_run):
        return
    await _create_store(settings)
    settings.save()
    for edit in installing.edits_to_install(settings.file):  # They may have changed meanwhile.
        installing.apply(edit)
    for state in installing.hook_states():
        if state.needs:
            note(state.needs, "yellow")
    await _capture_once(settings, verbose=False)


@capture.command()
@yes_option
@dry_run_option
@with_locator
async def uninstall(locator: StoreLocator, yes: bool, dry_run: bool) -> None:
    """Take the hooks out again. The store stays."""
    if _is_approved(installing.edits_to_uninstall(), yes, dry_run):
        for edit in installing.edits_to_uninstall():
            installing.apply(edit)
        if (settings := Settings.load()).sync:
            replace(settings, sync=False).save()


@capture.command()
@json_option
@with_locator
async def status(locator: StoreLocator, as_json: bool) -> None:
    """Say what is hooked, when it last ran, and what failed or needs you."""
    settings, hooks = Settings.load(), installing.hook_states()
    last, store = Status.load(settings), settings.own_store.path
    problems = [*last.problems, *(last.sync_problems if settings.sync else ())]
    if as_json:
        facts = {"store": str(store), "sync": settings.sync, "rules": settings.rules}
        times = {"last_run": round(last.last_run * 1000), "last_sync": round(last.last_sync * 1000)}
        show_json(facts | times | {"hooks": [e._asdict() for e in hooks], "problems": problems})
        return
    synced = f"on, last at {minute(round(last.last_sync * 1000))}" if last.last_sync else "on"
    rows = [
        ("Store", f"{store}{'' if is_repository(store) else ' (not there)'}"),
        *((e.program, e.needs or ("hooked" if e.is_installed else "not hooked")) for e in hooks),
        ("Last run", minute(round(last.last_run * 1000)) or "never"),
        ("Sync", synced if settings.sync else "off"),
        *(
            (e.project.folder, f"goes to {e.store}" if e.store else "left out")
            for e in settings.rules
        ),
    ]
    show(table(rows))
    for problem in problems:
        say(f"Failed: {problem}")


@capture.command()
@_folder_argument
@with_locator
async def exclude(locator: StoreLocator, folder: Path) -> None:
    """Leave out the sessions of the project in FOLDER, by default this one."""
    settings, project = Settings.load(), await asyncio.to_thread(Project.at, folder)
    settings.forget(project)
    settings.rules.append(Rule(project, None))
    settings.save()
    say(f"Sessions in {project.folder} are left out from now on. Those already captured stay.")


@capture.command()
@_folder_argument
@click.option(
    "--to",
    metavar="STORE",
    type=click.Path(file_okay=False, resolve_path=True),
    help="A store for this project alone.",
)
@with_locator
async def include(locator: StoreLocator, folder: Path, to: str | None) -> None:
    """Capture the project in FOLDER again, or into a store of its own."""
    settings, project = Settings.load(), await asyncio.to_thread(Project.at, folder)
    settings.forget(project)
    if to:
        settings.rules.append(Rule(project, to))
    if (destination := settings.destination_of(project)) is None:
        raise click.ClickException("A folder around this project is left out. Include that first.")
    async with StoreLocator(*destination).creating():
        settings.save()
    say(f"Sessions in {project.folder} now go to {destination.path}.")
    if to:
        say("Earlier ones go too, if this machine has their files. Sync that store with -C.")
    if not settings.store:
        await _create_store(settings)
    await _capture_once(replace(settings, sync=False), verbose=False)


def _settings(locator: StoreLocator) -> Settings:
    settings = Settings.load()
    if locator.given:
        settings.store, settings.namespace = str(locator.path), locator.namespace
    return replace(settings, namespace=locator.namespace or settings.namespace)


async def _create_store(settings: Settings) -> None:
    async with StoreLocator(*settings.own_store).creating():
        pass


async def _capture_once(settings: Settings, verbose: bool) -> None:
    with progress_bar("Capturing") as progress:
        report = await capturing.capture(settings, progress)
    report.problems += await capturing.sync(settings) if settings.sync else []
    summarise(report, settings.namespace, verbose)
    if report.problems:
        raise click.exceptions.Exit(1)


def _is_approved(edits: list[installing.Edit], yes: bool, dry_run: bool) -> bool:
    for edit in edits:
        say(f"In {edit.path}: {edit.description}")
    if not edits:
        say("The programs' settings need no change.")
    elif may_prompt() and not (yes or dry_run):
        click.confirm("Go ahead?", default=True, abort=True)
    return not dry_run
