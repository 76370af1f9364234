"""From a transcript file to one namespace for each of its conversations."""

import codecs
import hashlib
import re
import uuid
from collections import Counter
from dataclasses import dataclass, field
from json import JSONDecodeError
from pathlib import Path

import orjson

from apeira import AgentEntry, ApeiraError, SessionError, create_session, mem
from apeira.records import checked
from apeira.values import json_copy, parse_json
from apeira_gitstore.store import GitStore
from apeira_gitstore.transcripts import openai_chat

BRANCH = "main"
MAX_FILE_BYTES = 512 * 2**20


@dataclass(frozen=True)
class Conversation:
    """Its name and ids follow from its contents, so importing it again, or elsewhere, agrees."""

    name: str
    entries: list[AgentEntry]


@dataclass
class Transcript:
    conversations: list[Conversation] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def read_transcript(path: Path) -> Transcript:
    """Every line that is a conversation, and what is wrong with each other one."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ApeiraError(f"{path} is over 512 MiB. Split it by lines, and import the parts.")
    stem = re.sub(r"[\W_]+", "-", path.stem.lower())[:40].strip("-") or "chat"
    transcript = Transcript()
    copies: Counter[bytes] = Counter()
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if text := line.removeprefix(codecs.BOM_UTF8).strip():
                try:
                    transcript.conversations.append(_conversation(text, stem, copies))
                except (ValueError, SessionError) as error:
                    transcript.problems.append(f"Line {number} was skipped: {_reason(error)}.")
    if not transcript.conversations:
        raise ApeiraError(
            f"{path} holds no conversation. Expected UTF-8 JSON Lines, each like "
            f'{{"messages": [...]}}. {"".join(transcript.problems[:1])}'.strip()
        )
    return transcript


async def store_conversation(conversation: Conversation, store: GitStore) -> bool:
    """Write it whole into its namespace. False if that was done before."""
    if await store.read():
        return False
    draft = create_session(mem(), default_ref=BRANCH)
    await draft.storage.append(*conversation.entries)
    await draft.clone(store)
    return True


def _conversation(line: bytes, stem: str, copies: Counter[bytes]) -> Conversation:
    source = json_copy(parse_json(line.decode()), "line")
    drafts = openai_chat.convert(source)
    content = hashlib.sha256(orjson.dumps(source, option=orjson.OPT_SORT_KEYS)).digest()
    copies[content] += 1  # Equal lines are distinct conversations.
    identity = uuid.uuid5(uuid.UUID(bytes=content[:16]), str(copies[content]))
    # The format has no times, and the time of the import would differ between machines.
    entries = [
        checked(AgentEntry(str(uuid.uuid5(identity, str(index))), type, data, 0, meta=meta))
        for index, (type, data, meta) in enumerate(drafts)
    ]
    return Conversation(f"{stem}-{identity.hex[:12]}", entries)


def _reason(error: Exception) -> str:
    match error:
        case UnicodeDecodeError():
            return "it is not UTF-8"
        case JSONDecodeError():
            return f"it is not JSON (at column {error.colno})"
    return str(error).rstrip(".")
