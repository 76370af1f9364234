"""Finding and opening the store that a command works on."""

import asyncio
import gc
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import aclosing, asynccontextmanager
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec

import click

from apeira import ApeiraError, Session, create_session
from apeira.backend import printable
from apeira_gitstore.capture.settings import Settings
from apeira_gitstore.cli.output import note
from apeira_gitstore.store.git_store import GitStore, git_storage
from apeira_gitstore.store.locating import Project, default_store, enclosing_store, is_repository

P = ParamSpec("P")


class StoreLocator:
    def __init__(self, path: Path | None, namespace: str | None) -> None:
        self.given = path
        self.namespace = namespace

    @classmethod
    def current(cls) -> "StoreLocator":
        return cls(**click.get_current_context().find_root().params)

    @cached_property
    def path(self) -> Path:
        found = self.given or enclosing_store(Path.cwd(), self.namespace) or default_store()
        return found.expanduser().absolute()

    @property
    def options(self) -> list[str]:
        """The `-C` and `--namespace` arguments that select this store."""
        path = ["-C", str(self.given)] if self.given else []
        return [*path, *(["--namespace", self.namespace] if self.namespace else [])]

    @property
    def exists(self) -> bool:
        return is_repository(self.path)

    @asynccontextmanager
    async def creating(self) -> AsyncIterator[GitStore]:
        """Open the store, creating it if needed and telling the user so."""
        existed = self.exists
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
    async def session(self) -> AsyncIterator[Session]:
        async with self.store() as store:
            yield create_session(store)


async def store_of_project(locator: StoreLocator, folder: Path) -> tuple[StoreLocator, Project]:
    """Return the store that holds the sessions of the project in a folder, and that project."""
    project = await asyncio.to_thread(Project.at, folder)
    if locator.given:
        return locator, project
    settings = Settings.load()
    path, namespace = settings.destination_of(project) or settings.own_store
    return StoreLocator(path, locator.namespace or namespace), project


def with_locator(
    command: Callable[Concatenate[StoreLocator, P], Coroutine[Any, Any, None]],
) -> Callable[P, None]:
    """Wrap an async command as a click callback, passing it the `StoreLocator` first."""

    @wraps(command)
    def callback(*args: P.args, **kwargs: P.kwargs) -> None:
        logging.basicConfig(format="%(message)s")
        gc.set_threshold(100_000)  # A read makes many objects, and none of them is garbage.
        try:
            asyncio.run(command(StoreLocator.current(), *args, **kwargs))
        except BrokenPipeError:
            raise  # click exits quietly on this.
        except (ApeiraError, OSError) as error:
            raise click.ClickException(printable(str(error))) from error
        finally:
            gc.freeze()  # Skip a slow, useless garbage collection at exit.

    return callback
