"""Finding the other files of a Codex thread: its other rollouts, its parent's, and its title."""

import re
from collections import defaultdict
from pathlib import Path

from apeira_gitstore.sources.common.protocol import Beginning
from apeira_gitstore.sources.common.source_file import Line, SourceFile, text_in

FOLDERS = ("sessions", "archived_sessions")
_KINDS = ("session_meta", "turn_context", "response_item", "event_msg", "compacted")
_COMMIT = re.compile(r"^[0-9a-f]{7,40}\b")
_NAME = re.compile(r"rollout-[\d-]{10}T[\d-]{8}-([^_.]+)(?:_([^.]+))?\.jsonl(?:\.zst)?")


def fits(line: Line) -> bool:
    is_early_header = {"id", "timestamp", "instructions"} <= line.keys()
    is_line = "payload" in line and line.get("type") in _KINDS
    return is_early_header or is_line or "record_type" in line


def header_of(path: Path) -> Line:
    """Return a rollout's `session_meta`, with the other fields of its line."""
    line = SourceFile(path).first_line(fits)
    match line:
        case {"type": "session_meta", "payload": dict(payload)}:
            return line | payload
    return {} if "payload" in line else line


def beginning_of(source: SourceFile) -> Beginning:
    header = header_of(source.path)
    git = header["git"] if isinstance(header.get("git"), dict) else None
    original = header.get("forked_from_id")
    earlier = original or parent_id(header)
    files = rollouts_of(source, earlier) if earlier else []
    return Beginning(
        text_in(header, "id"),
        text_in(header, "cwd"),
        repository_url=text_in(git or {}, "repository_url"),
        was_in_a_repository=git is not None,
        commits=_COMMIT.findall(str((git or {}).get("commit_hash"))),
        made_from=(str(earlier), next(iter(files), None)) if original or files else None,
    )


def parent_id(header: Line) -> object:
    match header.get("source"):
        case {"subagent": {"thread_spawn": {"parent_thread_id": id}}}:
            return id
    return header.get("parent_thread_id")


def rollouts_of(source: SourceFile, id: object) -> list[Path]:
    """List the files of the thread that has this id, or a file with this id, oldest first."""
    return source.context.once(_index, _home(source.path)).get(str(id), [])


def file_id(path: Path) -> str | None:
    """Return the id that a file has besides its thread's. A rewind starts such a file."""
    name = _NAME.fullmatch(path.name)
    return name[2] if name else None


def title_of(source: SourceFile) -> str | None:
    name = _NAME.fullmatch(source.path.name)
    return source.context.once(_titles, _home(source.path)).get(name[1]) if name else None


def _home(rollout: Path) -> Path:
    """Return Codex's folder, or the rollout's own if it has been copied elsewhere."""
    return next((e.parent for e in rollout.parents[:4] if e.name in FOLDERS), rollout.parent)


def _index(home: Path) -> dict[str, list[Path]]:
    nested = (path for folder in FOLDERS for path in (home / folder).rglob("*.jsonl*"))
    threads: dict[str, dict[str, Path]] = defaultdict(dict)
    for path in sorted([*home.glob("*.jsonl*"), *nested], key=lambda path: path.name):
        name = _NAME.fullmatch(path.name)
        if path.name.endswith((".jsonl", ".jsonl.zst")):
            id = name[1] if name else str(header_of(path).get("id"))
            threads[id].setdefault(path.name.removesuffix(".zst"), path)
    index = {id: list(files.values()) for id, files in threads.items()}
    for files in list(index.values()):
        index |= dict.fromkeys(filter(None, map(file_id, files)), files)
    return index


def _titles(home: Path) -> dict[object, str]:
    lines = (line for _, line in SourceFile(home / "session_index.jsonl").lines(bool))
    return {
        str(each.get("id")): str(each["thread_name"]) for each in lines if each.get("thread_name")
    }
