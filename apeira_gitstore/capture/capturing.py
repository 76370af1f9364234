"""One pass over the coding agents' folders, into the store that each project belongs in."""

import asyncio
import shlex
from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from apeira import ApeiraError
from apeira_gitstore.capture.session_files import SessionFiles
from apeira_gitstore.capture.status import note_run, note_sync
from apeira_gitstore.locator.known_projects import Claims, KnownProjects
from apeira_gitstore.locator.routing import Router
from apeira_gitstore.locator.settings import Destination, Settings
from apeira_gitstore.locator.stores import advice_for, is_repository
from apeira_gitstore.progress import Progress
from apeira_gitstore.sources.common.source_file import SourceFile
from apeira_gitstore.sources.registry import PROGRAMS, session_files
from apeira_gitstore.store.git_store import GitStore, git_storage
from apeira_gitstore.transcripts.import_plan import ImportPlan
from apeira_gitstore.transcripts.importer import ErasedContent
from apeira_gitstore.transcripts.importing import ImportReport, import_files


class HeldSession(NamedTuple):
    """A session that is not stored, since it may belong to an excluded project."""

    file: Path
    folder: str | None

    @property
    def command(self) -> str:
        return shlex.join(["apeira", "capture", "include", "--session", str(self.file)])


async def capture(settings: Settings, progress: Progress | None = None) -> ImportReport:
    """Import what is new. A store that fails is a problem in the report, and stops no other."""
    total, strayed = ImportReport(), dict[Path, str]()

    async def take(files: Iterable[tuple[Path, str]]) -> None:
        for destination, plan in (await asyncio.to_thread(plans_for, settings, files)).items():
            try:
                report = await import_into(destination, plan, settings, progress)
            except ApeiraError as error:
                total.fail(advice_for(str(error), destination.path))
                continue
            total.add(report)
            if plan.is_shared:
                strayed.update({each: plan.files[each] for each in map(Path, report.set_aside)})

    await take(session_files(on_error=total.fail))
    if strayed:  # These went on in another repository, so the team gets no more of them.
        await asyncio.to_thread(keep_private, settings, [*strayed])
        await take([*strayed.items()])
    await asyncio.to_thread(note_run, settings, total.problems, total.failures)
    return total


async def import_into(
    destination: Destination, plan: ImportPlan, settings: Settings, progress: Progress | None = None
) -> ImportReport:
    # A project that moves to another store must not bring back what was erased from it.
    for other in (each for each in settings.stores if each.path != destination.path):
        if is_repository(other.path):
            async with existing_store(other) as store:
                plan.erased_elsewhere.append(await store.backend.run(ErasedContent.of))
    async with existing_store(destination) as store:
        return await import_files(store, plan, progress)


async def sync(settings: Settings) -> list[str]:
    """Sync each of the chosen stores that has a remote, and list the failures."""
    problems, has_a_remote = [], False
    for destination in settings.synced_stores:
        try:
            async with existing_store(destination) as store:
                if await store.backend.run(lambda history: history.settings.remote_names()):
                    has_a_remote = True
                    await store.sync()
        except ApeiraError as error:
            why = advice_for(str(error), destination.path)
            problems.append(f"{destination.path} was not synced: {why}")
    if not (has_a_remote or problems):
        problems.append("Nothing was synced. Run `apeira capture install --remote URL`.")
    await asyncio.to_thread(note_sync, settings, problems)
    return problems


def existing_store(destination: Destination) -> GitStore:
    """Open a store. One that is gone may only be unmounted, so it is not made again."""
    if not is_repository(destination.path):
        raise ApeiraError(
            f"The store {destination.path} is gone. Bring it back, or make it again with "
            "`apeira capture install` or, for a team's, `apeira capture include --to`."
        )
    return git_storage(destination.path, namespace=destination.namespace)


def plans_for(
    settings: Settings, files: Iterable[tuple[Path, str]]
) -> dict[Destination, ImportPlan]:
    """Sort session files by the store that they go to."""
    plans: dict[Destination, ImportPlan] = {}
    with KnownProjects.updating(settings.file) as known:
        sessions = _sessions(settings, known)
        origins = [(path, format, sessions.origin_of(path, format)) for path, format in files]
        router = Router(settings, known)
    for path, format, origin in origins:
        destination = router.store_of_session(origin)
        if destination is None:
            continue
        if destination not in plans:
            plan = ImportPlan(meta_of=sessions.meta_of, is_excluded=router.excludes_any_of)
            if settings.is_teams(destination.path):
                plan.is_shared = True
                plan.is_excluded = partial(router.strays_from, destination)
            plans[destination] = plan
        plans[destination].files[path] = format
    return plans


def leave_out_excluded(settings: Settings, plan: ImportPlan, named: Collection[Path]) -> int:
    """Take excluded projects' sessions out of a plan, unless their files were named. Count them."""
    known = KnownProjects(settings.file)
    sessions, router = _sessions(settings, known), Router(settings, known)
    found = [
        (e, format) for e, format in plan.files.items() if format in PROGRAMS and e not in named
    ]
    excluded = [
        path for path, format in found if router.is_excluded(sessions.origin_of(path, format))
    ]
    for path in excluded:
        del plan.files[path]
    return len(excluded)


def held_sessions(settings: Settings) -> list[HeldSession]:
    """List the sessions that wait for the user to say that they may be stored."""
    if not settings.excludes_any:
        return []
    held: dict[str, HeldSession] = {}
    with KnownProjects.updating(settings.file) as known:
        sessions, router = _sessions(settings, known), Router(settings, known)
        for path, format in sorted(session_files(), key=lambda each: len(each[0].parts)):
            origin = sessions.origin_of(path, format)
            if router.is_held(origin) and (origin.folder or _has_messages(path, format)):
                held.setdefault(origin.session, HeldSession(path, origin.folder))
    return list(held.values())


def keep_private(settings: Settings, files: Iterable[Path]) -> None:
    """Have sessions go to the user's own store, whether or not their project can be told."""
    formats = {path.resolve(): (path, format) for path, format in session_files()}
    with KnownProjects.updating(settings.file) as known:
        sessions = _sessions(settings, known)
        for file in files:
            if file.resolve() not in formats:
                raise ApeiraError(f"{file} is no session that capture sees. Use `apeira import`.")
            path, format = formats[file.resolve()]
            origin = known.origin_of(path) or known.decide(path, sessions.claims_of(path, format))
            known.keep_private(origin.session)


def keep_private_in_advance(settings: Settings, file: Path, claims: Claims) -> None:
    """Do the same for a session's file that is about to be written."""
    with KnownProjects.updating(settings.file) as known:
        known.keep_private(known.decide(file, claims).session)


def _sessions(settings: Settings, known: KnownProjects) -> SessionFiles:
    return SessionFiles(known, (rule.project.folder for rule in settings.rules))


def _has_messages(path: Path, format: str) -> bool:
    source = SourceFile(path)
    with source.reporting("The file"):
        return next(PROGRAMS[format].read(source), None) is not None
    return False
