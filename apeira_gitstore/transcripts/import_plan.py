"""Planning an import: recognising which format each file is in."""

from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from apeira import ApeiraError
from apeira_gitstore.sources.common import json_files
from apeira_gitstore.sources.common.source_file import SourceFile
from apeira_gitstore.sources.registry import FORMATS
from apeira_gitstore.transcripts.importer import ErasedContent

_SUFFIXES = (".json", ".jsonl", ".jsonl.zst", ".zip", ".db")
_VALUES_TO_TRY = 50


@dataclass
class ImportPlan:
    """The files to import, with their formats, and what became of the others in the folders.

    `erased_elsewhere` is what other stores have erased from these same files. `meta_of` describes
    the project of a coding agent's file. `is_shared` says that a team can read the store.
    `is_excluded` says, of the folders that a session has worked in, that it is to be left out.
    """

    files: dict[Path, str] = field(default_factory=dict)
    erased_elsewhere: list[ErasedContent] = field(default_factory=list)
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
        if path.is_dir():
            _add_folder(plan, path, format)
            continue
        source = SourceFile(path)
        found, unreadable = _sessions_in(source, format)
        if not found and path.suffix == ".zip" and not unreadable:
            empty_zips.append(path)  # A split export has some for projects, users and the like.
        elif not found:
            explanation = " ".join([_holds_nothing(path, format), *source.problems[:1]])
            raise ApeiraError("\n".join(unreadable) or explanation)
        plan.files |= found
    if empty_zips and not any(each.suffix == ".zip" for each in plan.files):
        raise ApeiraError(_holds_nothing(empty_zips[0], format))
    plan.skipped += len(empty_zips)
    return plan


def _add_folder(plan: ImportPlan, folder: Path, format: str | None) -> None:
    has_found_any, problems = False, []
    for path in sorted(folder.rglob("*")):
        if not path.is_file() or ".git" in path.relative_to(folder).parts:
            continue
        is_candidate = path.name.endswith(_SUFFIXES)
        found, unreadable = _sessions_in(SourceFile(path), format) if is_candidate else ({}, [])
        plan.files |= found
        problems += unreadable
        has_found_any = has_found_any or bool(found)
        if not (found or unreadable):
            plan.skipped += 1
    if not has_found_any:
        raise ApeiraError("\n".join(problems) or _holds_nothing(folder, format))
    plan.problems += problems


def _sessions_in(source: SourceFile, forced: str | None) -> tuple[dict[Path, str], list[str]]:
    """Return the sessions of a file with their format, and any reasons that it cannot be read."""
    with source.reporting("The file"):
        for name in [forced] if forced else FORMATS:
            sessions = FORMATS[name].sessions_in_database(source.path)
            if sessions:
                return dict.fromkeys(sessions, name), []
        if source.path.suffix == ".db":
            return {}, []
        json_files.check_readable(source.path)
    unreadable = source.problems.copy()
    if not unreadable:
        format = _format_of(source, forced)
        if format:
            return {source.path: format}, []
        # A file may have been too large only once unpacked.
        unreadable = [each for each in source.problems if "1 GiB" in each]
    return {}, [f"{source.path}: {each}" for each in unreadable]


def _holds_nothing(path: Path, format: str | None) -> str:
    expected = f"the format {format}" if format else f"one of the formats {', '.join(FORMATS)}"
    return f"{path} holds no conversation. Expected UTF-8 text in {expected}."


def _format_of(source: SourceFile, forced: str | None) -> str | None:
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
            found = found or first_fit(
                values, [name for name in names if FORMATS[name].may_be_plain_json]
            )
        if found or is_document or not forced:
            return found
        return forced if next(FORMATS[forced].read(source), None) else None
    return None
