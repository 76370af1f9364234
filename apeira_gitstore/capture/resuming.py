"""Writing a conversation as a new session of a coding agent. No existing file is ever changed."""

import asyncio
import re
import shutil
import uuid
from pathlib import Path
from typing import NamedTuple

from apeira import ApeiraError, create_session
from apeira.backend import disk
from apeira_gitstore.capture import claude_session, codex_session
from apeira_gitstore.capture.programs import session_files
from apeira_gitstore.format.imported import digest
from apeira_gitstore.store.git_store import GitStore
from apeira_gitstore.transcripts.formats import ImportPlan
from apeira_gitstore.transcripts.importing import import_files
from apeira_gitstore.transcripts.resumed import Origin

WRITERS = {"claude-code": claude_session.write, "codex": codex_session.write}

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Resumed(NamedTuple):
    file: Path
    command: list[str]
    branch: str


async def resume(
    store: GitStore, namespace: str, folder: Path, program: str | None, at: str | None
) -> Resumed:
    """Write the conversation in a namespace of `store`, for a program that will run in `folder`.

    `at` is a branch to continue, or an entry to start a new branch at.
    """
    conversation = store.within(namespace)
    info, full_name = await conversation.info(), conversation.namespace or ""
    meta = info.meta if info else {}
    await _capture_own_files(store, full_name, meta.get("sessions") or [])

    session = create_session(conversation)
    branch = (await session.head()).ref if at is None else at
    if branch not in await session.refs():
        path = await session.path(at)
        branch = f"resume-{uuid.uuid4().hex[:8]}"
        if any(each.type == "input" for each in path):
            await session.fork(branch, at)
    else:
        path = await session.path(branch)
    if not any(each.type == "input" for each in path):
        raise ApeiraError("There is nothing to resume: no message is there.")

    if program is None:
        installed = (
            "claude-code" if shutil.which("claude") or not shutil.which("codex") else "codex"
        )
        program = str(meta["source"]) if meta.get("source") in WRITERS else installed
    id = str(uuid.uuid4())[:-12] + digest(full_name)
    info = await conversation.info()
    file, content, command = WRITERS[program](
        path, Origin(full_name, str(branch)), id, folder, info.title if info else ""
    )
    await asyncio.to_thread(disk.replace_durably, file, content)
    return Resumed(file, command, str(branch))


async def _capture_own_files(store: GitStore, namespace: str, sessions: list[str]) -> None:
    """Import this conversation's files, and no others: the store may be a shared one."""

    def is_its_own(path: Path) -> bool:
        ids = _UUID.findall(path.name) or [path.stem]
        return any(id in sessions or id.endswith(digest(namespace)) for id in ids)

    files = await asyncio.to_thread(lambda: {p: f for p, f in session_files() if is_its_own(p)})
    if files:
        await import_files(store, ImportPlan(files))
