"""Finding and opening the store that a command works on."""

import asyncio
import gc
import logging
import shlex
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec

import click

import apeira
from apeira import ApeiraError, SessionError
from apeira.backend import printable
from apeira_gitstore.cli.output import address_advice_to, note, with_advice
from apeira_gitstore.format.info import is_named_by_import
from apeira_gitstore.locator.known_projects import KnownProjects
from apeira_gitstore.locator.projects import Project
from apeira_gitstore.locator.routing import Router
from apeira_gitstore.locator.settings import Destination, Settings
from apeira_gitstore.locator.stores import enclosing_store, is_repository
from apeira_gitstore.store.git_store import GitStore, git_storage

P = ParamSpec("P")


class StoreLocator:
    """Finds a command's store: the given one, else the one around this folder, else the user's."""

    def __init__(self, path: Path | None, namespace: str | None) -> None:
        self.given = path
        self.given_namespace = namespace

    @classmethod
    def current(cls) -> "StoreLocator":
        return cls(**click.get_current_context().find_root().params)

    @cached_property
    def settings(self) -> Settings:
        return Settings.load()

    @property
    def path(self) -> Path:
        return (self._chosen or self.settings.own_store.path).expanduser().absolute()

    @property
    def namespace(self) -> str | None:
        if self.given_namespace:
            return self.given_namespace
        return None if self._chosen else self.settings.namespace

    @property
    def options(self) -> list[str]:
        """The `-C` and `--namespace` arguments that select this store."""
        options = []
        if self.given:
            options += ["-C", str(self.given)]
        if self.given_namespace:
            options += ["--namespace", self.given_namespace]
        return options

    @property
    def exists(self) -> bool:
        return is_repository(self.path)

    def with_all_of_captures(self) -> list["StoreLocator"]:
        """List all stores that capture writes to, if this is one and was not named, else this."""
        if self.given or not self.settings.team_stores:
            return [self]
        if self.path.resolve() not in (each.path.resolve() for each in self.settings.stores):
            return [self]
        return [self._at(each) for each in self.settings.stores]

    async def with_the_teams(self, folder: Path) -> list["StoreLocator"]:
        """List this store, after the team's store of the project in `folder` if it has one.

        A store that was named, or found around the current folder, is listed alone.
        """
        if self._chosen or not self.settings.team_stores:
            return [self]
        _, team = await asyncio.to_thread(self._route, folder)
        if not self.settings.is_teams(team.path):
            return [self]
        note(f"This covers your own store and the team's, {team.path}.")
        own = self._at(self.settings.own_store)
        return [self._at(team), own] if own.exists else [self._at(team)]

    async def of_project(self, folder: Path) -> tuple["StoreLocator", Project]:
        """Return the store that the project in a folder has its sessions in, and that project."""
        project, store = await asyncio.to_thread(self._route, folder)
        if self.given:
            return self, project
        if store != self.settings.own_store:
            own = shlex.join(["apeira", "-C", str(self.settings.own_store.path)])
            note(f"This is the team's store, {store.path}. `{own}` uses your own.")
        return self._at(store), project

    async def having(self, target: str | None) -> "StoreLocator":
        """Return the store that has `target`: this one, or the team's store of the project here.

        A session that began before the team had a store is in both, and goes on in the team's.
        """
        if not target:
            return self
        team = await self._team_here()
        theirs = await team.meaning_of(target) if team else None
        if not (team and theirs):
            return self
        ours = await self.meaning_of(target)
        if ours is None or (is_named_by_import(ours.rpartition("/")[0]) and ours == theirs):
            note(f"That is in the team's store, {team.path}.")
            return team
        return self

    @asynccontextmanager
    async def creating(self) -> AsyncIterator[GitStore]:
        """Open the store, creating it if needed and telling the user so."""
        existed = self.exists
        await self._announce()
        async with git_storage(self.path, namespace=self.namespace) as store:
            if not existed:
                note(f"Created a store at {self.path}")
            yield store

    @asynccontextmanager
    async def store(self, *, may_be_code: bool = False) -> AsyncIterator[GitStore]:
        """Open an existing store. `may_be_code` allows a repository with no conversations yet."""
        if not self.exists:
            raise click.ClickException(
                f"There is no store at {self.path}. "
                "Start one with `apeira chat`, `import` or `capture install`, or name one with -C."
            )
        await self._announce()
        store = git_storage(self.path, namespace=self.namespace)
        async with aclosing(store) if may_be_code else store:
            yield store

    @asynccontextmanager
    async def readable_part(self) -> AsyncIterator[GitStore]:
        """Open the store, skipping unreadable branches. If any, list them after and exit 1."""
        async with self.store() as store:
            unreadable = await store.backend.skip_unreadable()
            try:
                yield store
            finally:
                for name, error in unreadable.items():
                    note(f"Left out {name}: {error}", "red")
        if unreadable:
            raise click.exceptions.Exit(1)

    @asynccontextmanager
    async def session(self) -> AsyncIterator["apeira.Session"]:
        async with self.store() as store:
            yield apeira.create_session(store)

    @cached_property
    def _chosen(self) -> Path | None:
        return self.given or enclosing_store(Path.cwd(), self.given_namespace)

    def _at(self, destination: Destination) -> "StoreLocator":
        return StoreLocator(destination.path, self.given_namespace or destination.namespace)

    def _route(self, folder: Path) -> tuple[Project, Destination]:
        known = KnownProjects()
        project = known.project_at(folder)
        store = Router(self.settings, known).store_of_project(project)
        return project, store or self.settings.own_store

    async def _team_here(self) -> "StoreLocator | None":
        """Return the team's store of the project here, if this is the user's own by default."""
        if self._chosen or not self.settings.team_stores:
            return None
        _, store = await asyncio.to_thread(self._route, Path.cwd())
        return self._at(store) if self.settings.is_teams(store.path) else None

    async def meaning_of(self, target: str) -> str | None:
        """Resolve a target in this store, or return `None` if it has no such thing."""
        from apeira_gitstore.cli.targets import as_target

        with suppress(click.ClickException, SessionError):
            if self.exists:
                async with git_storage(self.path, namespace=self.namespace) as store:
                    return await as_target(store, target)
        return None

    async def _announce(self) -> None:
        """Say which store this is where the user could expect another, and address advice to it."""
        address_advice_to(self.given)
        if team := await self._team_here():
            theirs = shlex.join(["apeira", "-C", str(team.path)])
            note(f"This is your own store, {self.path}. `{theirs}` uses this project's team's.")


@asynccontextmanager
async def opened(locators: list[StoreLocator]) -> AsyncIterator[list[GitStore]]:
    """Open several stores. Suggested commands then name none of them, and so cover them all."""
    async with AsyncExitStack() as stack:
        stores = [await stack.enter_async_context(each.store()) for each in locators]
        if len(stores) > 1:
            address_advice_to(None)
        yield stores


def with_locator(
    command: Callable[Concatenate[StoreLocator, P], Coroutine[Any, Any, None]],
) -> Callable[P, None]:
    """Wrap an async command as a click callback, passing it the `StoreLocator` first."""

    @wraps(command)
    def callback(*args: P.args, **kwargs: P.kwargs) -> None:
        logging.basicConfig(format="%(message)s")
        try:
            asyncio.run(command(StoreLocator.current(), *args, **kwargs))
        except BrokenPipeError:
            raise  # click exits quietly on this.
        except click.UsageError:
            raise
        except click.ClickException as error:
            raise click.ClickException(with_advice(error.message)) from error
        except (ApeiraError, OSError) as error:
            raise click.ClickException(with_advice(printable(str(error)))) from error
        finally:
            gc.freeze()  # Skip a slow, useless garbage collection at exit.

    return callback
