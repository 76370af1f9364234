"""Writing a conversation as a new session of a coding agent. No existing file is ever changed."""

import asyncio
import re
import shutil
import time
import uuid
from pathlib import Path
from typing import NamedTuple

from apeira import ApeiraError, SessionError, create_session
from apeira_gitstore.capture import capturing
from apeira_gitstore.capture.code_drift import differences
from apeira_gitstore.format.imported import digest
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.locator.known_projects import Claims
from apeira_gitstore.locator.settings import Destination, Settings
from apeira_gitstore.sources.common.protocol import NewSession, Resumption
from apeira_gitstore.sources.common.resumed import Origin
from apeira_gitstore.sources.registry import PROGRAMS, session_files
from apeira_gitstore.store.git_store import GitStore

WRITERS = {name: each.write for name, each in PROGRAMS.items() if each.write}

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Resumed(NamedTuple):
    """`warnings` say what is missing from the session, or from the code that it works on."""

    file: Path
    command: list[str]
    branch: str
    warnings: list[str]


async def pull(store: GitStore, interactive: bool) -> list[str]:
    """Pull, if there is a remote. If that fails, return a warning."""
    try:
        if await store.backend.run(GitHistory.conversation_remotes):
            await store.pull(interactive=interactive)
    except SessionError as error:
        return [f"The pull failed, so turns from other machines may be missing. {error}"]
    return []


async def capture_own_files(store: GitStore, namespace: str) -> None:
    """Import what this machine's files of one conversation have gained, if they belong here."""
    conversation, settings = store.within(namespace), Settings.load()
    info = await conversation.info()
    sessions = (info and info.meta.get("sessions")) or []
    ending = digest(conversation.namespace or "")

    def is_its_own(path: Path) -> bool:
        ids = _UUID.findall(f"{path.parent.name}/{path.name}") or [path.stem]
        return any(id in sessions or id.endswith(ending) for id in ids)

    files = (each for each in session_files() if is_its_own(each[0]))
    is_shared = settings.is_teams(store.path)
    for destination, plan in (
        await asyncio.to_thread(capturing.plans_for, settings, files)
    ).items():
        if destination.path.resolve() == store.path.resolve() or not is_shared:
            plan.is_shared = is_shared
            await capturing.import_into(Destination(store.path, store.namespace), plan, settings)


async def resume(
    store: GitStore, namespace: str, folder: Path, program: str | None, at: str | None
) -> Resumed:
    """Write the conversation in a namespace of `store`, for a program that will run in `folder`.

    `at` is a branch to continue, or an entry to start a new branch at.
    """
    conversation = store.within(namespace)
    session = create_session(conversation)
    branch = (await session.head()).ref if at is None else at
    path = await session.path(at)
    if not any(each.type == "input" for each in path):
        raise ApeiraError("There is nothing to resume: no message is there.")
    if branch is None or branch not in await session.refs():
        branch = f"resume-{uuid.uuid4().hex[:8]}"
        await session.fork(branch, at)

    info, full_name = await conversation.info(), conversation.namespace or ""
    meta = info.meta if info else {}
    id = str(uuid.uuid4())[:-12] + digest(full_name)
    program = program or _program_for(meta.get("source"))
    origin, title = Origin(full_name, branch), info.title if info else ""
    new = await asyncio.to_thread(WRITERS[program], Resumption(path, origin, id, folder, title))
    await asyncio.to_thread(_save, new, program, folder, store)

    def compare(history: GitHistory) -> list[str]:
        view = history.view()
        return list(differences(folder, meta, view.branch(branch) or view.root))

    return Resumed(new.path, new.command, branch, await conversation.backend.run(compare))


def _program_for(source: object) -> str:
    if source in WRITERS:
        return str(source)
    installed = (name for name in WRITERS if shutil.which(PROGRAMS[name].executable))
    return next(installed, next(iter(WRITERS)))


def _save(new: NewSession, program: str, folder: Path, store: GitStore) -> None:
    """Write the session. Unless it comes from a team, capture will never send it to one."""
    settings = Settings.load()
    if not settings.is_teams(store.path):
        session = f"{program} {new.id}"
        claims = Claims(session, str(folder), time.time(), first_message=new.first_message)
        capturing.keep_private_in_advance(settings, new.path, claims)
    new.save()
