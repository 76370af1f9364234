"""Sorting session files into groups that can be imported at the same time."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from apeira_gitstore.sources.common.source_file import SourceFile
from apeira_gitstore.sources.registry import FORMATS


def families(files: Iterable[Path], formats: Mapping[Path, str]) -> list[list[Path]]:
    """Group the files that may add to one conversation: a session, its forks and its subagents.

    A format's `relatives` gives ids that such files share. A file that has none is in no group.
    """
    merged_into: dict[str, str] = {}

    def root(id: str) -> str:
        while id in merged_into:
            id = merged_into[id]
        return id

    keys = {}
    for path in files:
        source, ids = SourceFile(path), set[str]()
        with source.reporting("The file"):
            ids = FORMATS[formats[path]].relatives(source)
        roots = sorted({root(f"{formats[path]} {each}") for each in ids})
        if roots:
            keys[path] = roots[0]
            merged_into |= dict.fromkeys(roots[1:], roots[0])
    groups = defaultdict[str, list[Path]](list)
    for path, key in keys.items():
        groups[root(key)].append(path)
    return list(groups.values())
