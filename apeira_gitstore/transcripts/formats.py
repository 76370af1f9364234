"""The transcript formats, and recognising which one a file is in."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

from apeira import ApeiraError
from apeira_gitstore.transcripts import (
    apeira_log,
    chatgpt,
    claude_ai,
    claude_code,
    codex,
    gemini,
    json_files,
    openai_chat,
    pi,
)
from apeira_gitstore.transcripts.conversation import Conversation, Log
from apeira_gitstore.transcripts.source import Line, Source
from apeira_gitstore.transcripts.storing import Erasures


class Format(Protocol):
    def fits(self, line: Line, /) -> bool: ...

    def read(self, source: Source, /) -> Iterator[Conversation | Log]: ...


FORMATS: dict[str, Format] = {
    "chatgpt": chatgpt,
    "claude-ai": claude_ai,
    "gemini": gemini,
    "openai": openai_chat,
    "apeira": apeira_log,
    "codex": codex,
    "claude-code": claude_code,
    "pi": pi,
}
CODING_AGENTS = ("claude-code", "codex", "gemini", "pi")

_IN_PLAIN_JSON = ("chatgpt", "claude-ai", "gemini", "openai")
_SUFFIXES = (".json", ".jsonl", ".jsonl.zst", ".zip")
_VALUES_TO_TRY = 50


@dataclass
class ImportPlan:
    """The files to import, with their formats, and what became of the others in the folders.

    `erased_elsewhere` is what other stores have erased from these same files. `meta_of` describes
    the project of a coding agent's file. `is_shared` says that a team can read the store.
    `is_excluded` says, of the folders that a session has worked in, that it is to be left out.
    """

    files: dict[Path, str] = field(default_factory=dict)
    erased_elsewhere: list[Erasures] = field(default_factory=list)
    meta_of: Callable[[Path, str], dict[str, Any]] = lambda path, format: {}
    is_shared: bool = False
    is_excluded: Callable[[set[str]], bool] | None = None
    skipped: int = 0
    problems: list[str] = field(default_factory=list)

    def part(self, paths: Iterable[Path]) -> "ImportPlan":
        """Return a plan for some of the files, which can be sent to another process."""
        files = {path: self.files[path] for path in paths}
        metas = {path: self.meta_of(path, format) for path, format in files.items()}
        return replace(self, files=files, meta_of=partial(_known, metas), problems=[])


def _known(metas: dict[Path, dict[str, Any]], path: Path, format: str) -> dict[str, Any]:
    return metas[path]


def recognise(paths: Iterable[Path], format: str | None = None) -> ImportPlan:
    """Detect each file's format, writing nothing. Raise if a given path holds no transcript."""
    plan, empty_zips = ImportPlan(), list[Path]()
    for path in (each.absolute() for each in paths):
        inside = sorted(
            each
            for each in path.rglob("*")
            if each.is_file() and ".git" not in each.relative_to(path).parts
        )
        files = [e for e in inside if e.name.endswith(_SUFFIXES)] if path.is_dir() else [path]
        found, unreadable = {}, list[str]()
        for source in map(Source, files):
            with source.reporting("The file"):
                json_files.check_readable(source.path)
            if source.problems:
                unreadable += (f"{source.path}: {each}" for each in source.problems)
            elif name := _format_of(source, format):
                found[source.path] = name
            else:  # A file may have been too large only once unpacked.
                unreadable += (f"{source.path}: {e}" for e in source.problems if "1 GiB" in e)
        if not found and path.suffix == ".zip" and not unreadable:
            empty_zips.append(path)  # A split export has some for projects, users and the like.
        elif not found:
            cause = "".join(f" {each}" for each in source.problems[:1]) if files == [path] else ""
            raise ApeiraError("\n".join(unreadable) or _holds_nothing(path, format) + cause)
        plan.files |= found
        plan.problems += unreadable
        plan.skipped += max(0, len(inside) - len(found) - len(unreadable))
    if empty_zips and not any(each.suffix == ".zip" for each in plan.files):
        raise ApeiraError(_holds_nothing(empty_zips[0], format))
    plan.skipped += len(empty_zips)
    return plan


def _holds_nothing(path: Path, format: str | None) -> str:
    expected = f"the format {format}" if format else f"one of the formats {', '.join(FORMATS)}"
    return f"{path} holds no conversation. Expected UTF-8 text in {expected}."


def _format_of(source: Source, forced: str | None) -> str | None:
    names = [forced] if forced else list(FORMATS)

    def first_fit(values: Iterable[object], candidates: list[str]) -> str | None:
        objects = (each for each in islice(values, _VALUES_TO_TRY) if isinstance(each, dict))
        return next(
            (name for each in objects for name in candidates if FORMATS[name].fits(each)), None
        )

    with source.reporting("The file"):
        is_document = json_files.is_one_document(source.path)
        with closing(source.lines(lambda line: bool(first_fit([line], names)))) as lines:
            found = None if is_document else first_fit((line for _, line in lines), names)
        with closing(source.values()) as values:
            found = found or first_fit(values, [name for name in names if name in _IN_PLAIN_JSON])
        if found or is_document or not forced:
            return found
        return forced if next(FORMATS[forced].read(source), None) else None
    return None
