"""One pass over the coding agents' folders, into the store that each project belongs in."""

import asyncio
from collections import defaultdict
from functools import cache

from apeira import ApeiraError
from apeira_gitstore.capture.programs import session_files, working_folder
from apeira_gitstore.capture.settings import Destination, Settings
from apeira_gitstore.capture.status import note_run, note_sync
from apeira_gitstore.history.projects import Project
from apeira_gitstore.progress import Progress
from apeira_gitstore.store.git_store import GitStore, git_storage
from apeira_gitstore.store.locating import is_repository
from apeira_gitstore.transcripts.formats import ImportPlan
from apeira_gitstore.transcripts.importing import ImportReport, import_files
from apeira_gitstore.transcripts.storing import Erasures


async def capture(settings: Settings, progress: Progress | None = None) -> ImportReport:
    """Import what is new. A store that fails is a problem in the report, and stops no other."""
    total = ImportReport()
    for destination, plan in (await asyncio.to_thread(_plans, settings)).items():
        try:
            # A project that moves to another store must not bring back what was erased from it.
            for other in (each for each in settings.stores if each != destination):
                if is_repository(other.path):
                    async with _existing(other) as store:
                        plan.erased_elsewhere.append(await store.backend.run(Erasures.of))
            async with _existing(destination) as store:
                total.add(await import_files(store, plan, progress))
        except ApeiraError as error:
            total.problems.append(str(error))
    await asyncio.to_thread(note_run, settings, total.problems)
    return total


async def sync(settings: Settings) -> list[str]:
    """Sync each store that has a remote, and list the failures."""
    problems, has_a_remote = [], False
    for destination in settings.stores:
        try:
            async with _existing(destination) as store:
                if await store.backend.run(lambda history: history.settings.remote_names()):
                    has_a_remote = True
                    await store.sync()
        except ApeiraError as error:
            problems.append(f"{destination.path} was not synced: {error}")
    if not (has_a_remote or problems):
        problems.append(
            f"Nothing was synced. Run `git -C {settings.own_store.path} remote add origin URL`."
        )
    await asyncio.to_thread(note_sync, settings, problems)
    return problems


def _existing(destination: Destination) -> GitStore:
    """Open a store. One that is gone may only be unmounted, so it is not made again."""
    if not is_repository(destination.path):
        raise ApeiraError(
            f"The store {destination.path} is gone. Bring it back, or run `apeira capture install`."
        )
    return git_storage(destination.path, namespace=destination.namespace)


def _plans(settings: Settings) -> dict[Destination, ImportPlan]:
    plans, project_at = defaultdict[Destination, ImportPlan](ImportPlan), cache(Project.at)
    for path, format in session_files():
        destination: Destination | None = settings.own_store
        if settings.rules and (folder := working_folder(path, format)):
            destination = settings.destination_of(project_at(folder))
        elif settings.rules and format != "gemini":  # It has only begun, and may be left out.
            continue
        if destination:
            plans[destination].files[path] = format
    return plans
