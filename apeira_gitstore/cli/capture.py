"""`apeira capture` and its subcommands."""

import asyncio
from dataclasses import replace
from pathlib import Path

import click

from apeira_gitstore.capture import capturing, installation, remotes, watching
from apeira_gitstore.cli.capture_status import status
from apeira_gitstore.cli.erasing import dry_run_option, yes_option
from apeira_gitstore.cli.importing import summarise, verbose_option
from apeira_gitstore.cli.output import count, note, progress_bar, say
from apeira_gitstore.cli.store_locator import StoreLocator, with_locator
from apeira_gitstore.cli.sync import may_prompt
from apeira_gitstore.format.addresses import is_url, without_login
from apeira_gitstore.locator.known_projects import KnownProjects
from apeira_gitstore.locator.projects import Project
from apeira_gitstore.locator.routing import Router
from apeira_gitstore.locator.settings import Destination, Rule, Settings
from apeira_gitstore.locator.stores import enclosing_code
from apeira_gitstore.sources.common.settings_files import Edit
from apeira_gitstore.store.git_store import git_storage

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
    """Keep the sessions of Claude Code, Codex and other coding agents.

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
        return _settings(locator).with_sync(sync)

    if locator.given or not load().store:
        await _create(load().own_store)
    if not watch:
        await _capture_once(load(), verbose)
        return
    async for report in watching.watch(load):
        if report.changed or report.problems:
            summarise(report, locator.given_namespace, verbose)


capture.add_command(status)


@capture.command()
@click.option("--remote", metavar="URL", help="A private Git repository to sync with.")
@click.option(
    "--sync/--no-sync",
    default=None,
    help="Sync in the background too. Default: yes with --remote, else as before.",
)
@yes_option
@dry_run_option
@with_locator
async def install(
    locator: StoreLocator, remote: str | None, sync: bool | None, yes: bool, dry_run: bool
) -> None:
    """Bring in the sessions so far, add hooks that commit each new turn, and register `mcp`.

    With --remote, the command is the same on the first machine and on every other.
    """
    settings = _settings(locator)
    if Settings.load().is_teams(settings.own_store.path):
        raise click.ClickException("That is a team's store, so it cannot be your own as well.")
    code = enclosing_code(settings.own_store.path) if remote else None
    if code and code.path == locator.path:
        raise click.UsageError("--remote needs a store of its own, and not a repository of code.")
    if sync is not None or remote:
        settings = settings.with_sync(sync is not False)
    say(f"Sessions go to {settings.own_store.path}.")
    where = f", with {without_login(remote)}" if remote else ""
    say(f"Automatic sync is on{where}." if settings.sync else "Automatic sync is off.")
    if not _is_approved(installation.edits_to_install(settings.file), yes, dry_run):
        return
    if remote:
        await remotes.connect(settings, settings.own_store, remote, may_prompt())
        say("Pulled the sessions that the remote has. `apeira ls` lists them.")
    await _install(settings)
    await _capture_once(settings)


@capture.command()
@yes_option
@dry_run_option
@with_locator
async def uninstall(locator: StoreLocator, yes: bool, dry_run: bool) -> None:
    """Take the hooks and the MCP server out again. The store stays."""
    if _is_approved(installation.edits_to_uninstall(), yes, dry_run):
        settings = Settings.load()
        installation.uninstall(settings.file)
        if settings.synced_stores:
            settings.with_sync(False).save()


@capture.command()
@_folder_argument
@with_locator
async def exclude(locator: StoreLocator, folder: Path) -> None:
    """Leave out the sessions of the project in FOLDER, by default this one."""
    settings, project = await asyncio.to_thread(_without_rule_for, folder)
    settings.rules.append(Rule(project, None))
    settings.save()
    say(f"Sessions in {project.folder} are left out from now on. Those already captured stay.")
    say("This holds for this machine. On another, run it too, before `apeira capture install`.")


@capture.command()
@_folder_argument
@click.option("--to", metavar="URL|STORE", help="A team's repository, or a store on this machine.")
@click.option(
    "--session",
    "sessions",
    metavar="FILE",
    multiple=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="Only take this session into your own store, though its project cannot be told.",
)
@yes_option
@with_locator
async def include(
    locator: StoreLocator, folder: Path, to: str | None, sessions: tuple[Path, ...], yes: bool
) -> None:
    """Capture the project in FOLDER again, or into a team's store.

    With a URL, it also clones that store, adds the hooks and keeps the store synced.
    """
    if sessions and to:
        raise click.UsageError("A session whose project cannot be told never goes to a team.")
    if sessions:
        settings = Settings.load()
        await asyncio.to_thread(capturing.keep_private, settings, sessions)
    else:
        settings = await _include_project(folder, to, yes)
    if not settings.store:
        await _create(settings.own_store)
    await _capture_once(settings if to and is_url(to) else settings.with_sync(False))


async def _include_project(folder: Path, to: str | None, yes: bool) -> Settings:
    settings, project = await asyncio.to_thread(_without_rule_for, folder)
    url = to if to and is_url(to) else None
    if to:
        store = remotes.team_store_for(url) if url else Path(to).expanduser().resolve()
        settings.rules.append(Rule(project, str(store), sync=bool(url)))
    destination = Router(settings, KnownProjects()).store_of_project(project)
    if destination is None:
        raise click.ClickException("A folder around this project is left out. Include that first.")
    say(f"Sessions in {project.folder} go to {without_login(url or str(destination.path))}.")
    if to:
        say("Earlier ones go too, if this machine has their files. Personal context is left out.")
    if url:
        _is_approved(installation.edits_to_install(settings.file), yes, dry_run=False)
        await remotes.connect(Settings.load(), destination, url, may_prompt())
        await _install(settings)
    else:
        await _create(destination)
        settings.save()
    return settings


def _without_rule_for(folder: Path) -> tuple[Settings, Project]:
    settings = Settings.load()
    with KnownProjects.updating(settings.file) as known:
        project = known.project_at(folder)
    settings.forget(project)
    return settings, project


def _settings(locator: StoreLocator) -> Settings:
    settings = Settings.load()
    if locator.given:
        settings.store, settings.namespace = str(locator.path), None
    return replace(settings, namespace=locator.given_namespace or settings.namespace)


async def _create(destination: Destination) -> None:
    is_new = not StoreLocator(*destination).exists
    async with git_storage(destination.path, namespace=destination.namespace):
        if is_new:
            note(f"Created a store at {destination.path}")


async def _install(settings: Settings) -> None:
    await _create(settings.own_store)
    settings.store = str(settings.own_store.path)
    settings.save()
    installation.install(settings.file)
    for state in installation.hook_states(settings.file):
        if state.needs:
            note(state.needs, "yellow")


async def _capture_once(settings: Settings, verbose: bool = False) -> None:
    with progress_bar("Capturing") as progress:
        report = await capturing.capture(settings, progress)
    if settings.synced_stores:
        report.problems += await capturing.sync(settings)
    summarise(report, settings.namespace, verbose)
    held = await asyncio.to_thread(capturing.held_sessions, settings)
    if held:
        number = count(len(held), "session", "sessions")
        note(f"Not stored: {number} of no known project. See `apeira capture status`.", "yellow")
    if report.problems:
        raise click.exceptions.Exit(1)


def _is_approved(edits: list[Edit], yes: bool, dry_run: bool) -> bool:
    for edit in edits:
        say(f"In {edit.path}: {edit.description}")
    if not edits:
        say("The programs' settings need no change.")
    elif may_prompt() and not (yes or dry_run):
        click.confirm("Go ahead?", default=True, abort=True)
    return not dry_run
