"""Which store a command works on."""

import asyncio
import gc
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec

import click
import platformdirs

from apeira import ApeiraError, Session, SessionError, create_session
from apeira_gitstore.cli.output import note
from apeira_gitstore.format.description import printable
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.repo.location import is_repository
from apeira_gitstore.repo.repository import shared_repository
from apeira_gitstore.store.git_store import GitStore, git_storage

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
        default = platformdirs.user_data_path("apeira") / "conversations"
        return (self.given or self._enclosing_store() or default).expanduser().absolute()

    @property
    def options(self) -> list[str]:
        """The options of a command line that leads here."""
        path = ["-C", str(self.given)] if self.given else []
        return [*path, *(["--namespace", self.namespace] if self.namespace else [])]

    @property
    def exists(self) -> bool:
        return is_repository(self.path)

    @asynccontextmanager
    async def creating(self) -> AsyncIterator[GitStore]:
        """Open the store, and say so if that creates it."""
        existed = self.exists
        async with git_storage(self.path, namespace=self.namespace) as store:
            if not existed:
                note(f"Created a store at {self.path}")
            yield store

    @asynccontextmanager
    async def store(self) -> AsyncIterator[GitStore]:
        """A store that exists. Opening it writes nothing."""
        if not self.exists:
            raise click.ClickException(
                f"There is no store at {self.path}. "
                "Start one with `apeira chat` or `apeira import`, or name one with -C."
            )
        async with git_storage(self.path, namespace=self.namespace) as store:
            yield store

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Session]:
        async with self.store() as store:
            yield create_session(store)

    def _enclosing_store(self) -> Path | None:
        """A repository of code counts only if it holds the namespace already."""
        here = Path.cwd()
        folder = next(filter(is_repository, (here, *here.parents)), None)
        try:
            repository = folder and shared_repository(folder)
        except SessionError:
            return None  # Apeira cannot have written to it.
        if not repository:
            return None
        everything = GitHistory(repository, None)
        if self.namespace and GitHistory(repository, self.namespace).view().names():
            return folder
        if everything.holds_other_work():
            return None
        return folder if repository.own_folder.exists() or everything.view().names() else None


def with_locator(
    command: Callable[Concatenate[StoreLocator, P], Coroutine[Any, Any, None]],
) -> Callable[P, None]:
    """Make a click callback of a coroutine function whose first argument is the `StoreLocator`."""

    @wraps(command)
    def callback(*args: P.args, **kwargs: P.kwargs) -> None:
        logging.basicConfig(format="%(message)s")
        try:
            asyncio.run(command(StoreLocator.current(), *args, **kwargs))
        except BrokenPipeError:
            raise  # click ends quietly on this.
        except (ApeiraError, OSError) as error:
            raise click.ClickException(printable(str(error))) from error
        finally:
            gc.freeze()  # Or Python would search all that was read for cycles, only to exit.

    return callback
