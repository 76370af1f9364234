"""Matching a file's lines to the edits that wrote them. Pure functions."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from apeira_gitstore.audit.recorded_edits import Origin, RecordedEdit

# The letters and digits that a match needs before it is unlikely to be chance.
_TO_MEAN_ANYTHING, _IN_THE_SAME_FILE, _TO_SHOW_A_RENAME = 4, 11, 40

_WORD = re.compile(r"\w+")


class _Run(NamedTuple):
    """Consecutive lines of the file that one edit added in the same order."""

    numbers: list[int]
    weight: int
    recorded: RecordedEdit


def attribute(
    lines: Sequence[str], own: Sequence[RecordedEdit], of_lost_files: Sequence[RecordedEdit]
) -> dict[int, Origin]:
    """Map indexes of `lines` to their origins.

    `own` are edits to this file. An edit to a file that is gone counts if enough of it is here.
    """
    telling = [(at, line) for at, line in enumerate(lines) if _weight(line) >= _TO_MEAN_ANYTHING]
    places = defaultdict(list)
    for place, (_, line) in enumerate(telling):
        places[line].append(place)
    moved = [run for each in of_lost_files for run in _runs(each, telling, places)]
    renamed = {run.recorded.edit.path for run in moved if run.weight >= _TO_SHOW_A_RENAME}
    runs = [run for each in own for run in (*_runs(each, telling, places), *_parts(each, telling))]
    runs += (run for run in moved if run.recorded.edit.path in renamed)

    best: dict[int, tuple[tuple[int, int], Origin]] = {}
    for numbers, weight, (_, origin) in runs:
        is_unique = [len(places[lines[at]]) == 1 for at in numbers]
        if weight >= _IN_THE_SAME_FILE and any(is_unique):
            for at, unique in zip(numbers, is_unique, strict=True):
                # A line that was added again had been gone. A repeated one goes by its neighbours.
                rank = (0 if unique else weight, origin.timestamp)
                if at not in best or rank >= best[at][0]:
                    best[at] = rank, origin
    return {at: origin for at, (_, origin) in best.items()}


def _runs(
    recorded: RecordedEdit, telling: list[tuple[int, str]], places: dict[str, list[int]]
) -> Iterator[_Run]:
    """Yield the longest runs around each line that the file has only once."""
    added = [line for line in recorded.edit.lines if _weight(line) >= _TO_MEAN_ANYTHING]
    done = 0
    for at, line in enumerate(added):
        if at < done or len(places.get(line, ())) != 1:
            continue
        shift, start, done = places[line][0] - at, at, at + 1
        while start and start + shift and telling[start + shift - 1][1] == added[start - 1]:
            start -= 1
        while (
            done < min(len(added), len(telling) - shift) and telling[done + shift][1] == added[done]
        ):
            done += 1
        numbers = [number for number, _ in telling[start + shift : done + shift]]
        yield _Run(numbers, sum(map(_weight, added[start:done])), recorded)


def _parts(recorded: RecordedEdit, telling: list[tuple[int, str]]) -> Iterator[_Run]:
    """Yield the lines of which a replacement, which may begin or end inside one, wrote a part."""
    lines = recorded.edit.lines if recorded.edit.may_split_lines else []
    for part in {*lines[:1], *lines[-1:]}:
        holding = [at for at, line in telling if part in line] if part else []
        if len(holding) == 1:
            yield _Run(holding, _weight(part), recorded)


def _weight(line: str) -> int:
    return sum(map(len, _WORD.findall(line)))
