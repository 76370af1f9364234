"""Matching a file's lines to the edits that wrote them. Pure functions.

Lines are compared without the spaces, quotes, brackets and commas that a formatter changes.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from apeira_gitstore.audit.recorded_edits import Origin, RecordedEdit
from apeira_gitstore.format.edits import Edit

# The letters and digits that a match needs before it is unlikely to be chance.
_TO_MEAN_ANYTHING = 4
_IN_THE_SAME_FILE = 11
_IN_ANOTHER_FILE = 40
_NEARLY_ALL = 0.9

_LAYOUT = str.maketrans("", "", " \t'\"`(),;\\")
_WORD = re.compile(r"\w+")
_TOKEN = re.compile(r"[\w.]*\w|[<>=!&|+*/%^~-]+|[^\s'\"`]")

WasThere = Callable[[int, int], bool]
"""Whether the line with an index had been committed before some time."""


class _Run(NamedTuple):
    """Lines of the file, by index, that one edit added in the same order."""

    numbers: list[int]
    weight: int
    recorded: RecordedEdit


class _File:
    """A file's lines. A line's key is its text without what a formatter changes."""

    def __init__(self, lines: Sequence[str]) -> None:
        self.lines = lines
        self.keys = list(map(_key, lines))
        self.significant = [(at, key) for at, key in enumerate(self.keys) if _is_significant(key)]
        self.places = defaultdict[str, list[int]](list)  # In `significant`.
        for place, (_, key) in enumerate(self.significant):
            self.places[key].append(place)
        self._stream = "".join(self.keys)
        self._line_at = {offset: at for at, offset in enumerate(_offsets(self.keys))}

    def is_unique(self, at: int) -> bool:
        return len(self.places.get(self.keys[at], ())) == 1

    def rewrapped(self, keys: list[str]) -> list[str]:
        """Break and join an edit's lines as the file has them."""
        result, at = [], 0
        while at < len(keys):
            is_missing = _is_significant(keys[at]) and keys[at] not in self.places
            taken, lines = 1, [keys[at]]
            if is_missing:
                taken, lines = self._same_text(keys, at) or (1, self._pieces_of(keys[at]))
            result += lines
            at += taken
        return result

    def _pieces_of(self, key: str) -> list[str]:
        """List the file's lines that make up most of a long one, of which a literal was respelt."""
        if len(key) < _IN_ANOTHER_FILE:
            return [key]
        pieces = [each for each in self.places if each in key]
        is_most_of_it = len(pieces) > 1 and sum(map(len, pieces)) > len(key) / 2
        return pieces if is_most_of_it else [key]

    def _same_text(self, keys: list[str], first: int) -> tuple[int, list[str]] | None:
        """Count an edit's lines that spell some whole lines of the file, and list those."""
        start = self._stream.find(keys[first])
        while start >= 0:
            end, at = start, first
            while start in self._line_at and at < len(keys):
                if not self._stream.startswith(keys[at], end):
                    break
                end, at = end + len(keys[at]), at + 1
                if end in self._line_at:
                    return at - first, self.keys[self._line_at[start] : self._line_at[end]]
            start = self._stream.find(keys[first], start + 1)
        return None


def attribute(
    lines: Sequence[str], edits: Sequence[RecordedEdit], was_there: WasThere
) -> dict[int, Origin]:
    """Map indexes of a file's lines to their origins."""
    file = _File(lines)
    best: dict[int, tuple[tuple[int, int], Origin]] = {}
    for numbers, weight, (_, origin, _) in _convincing_runs(file, edits, was_there):
        for at in numbers:
            # The latest edit wrote a unique line. A duplicate goes to the longest match around it.
            rank = (0 if file.is_unique(at) else weight, origin.timestamp)
            if at not in best or rank >= best[at][0]:
                best[at] = rank, origin
    return {at: origin for at, (_, origin) in best.items()}


def attribute_deletions(
    deleted: Sequence[str], edits: Sequence[RecordedEdit], is_whole_file: bool
) -> dict[int, Origin]:
    """Map indexes of the lines that a file has lost to the last edit that removed each."""
    keys, found = list(map(_key, deleted)), dict[int, Origin]()
    for edit, origin, place in sorted(edits, key=lambda each: each.origin.timestamp):
        removed = set(map(_key, edit.removed))
        numbers = [at for at, key in enumerate(keys) if key in removed and _is_significant(key)]
        weight = sum(_weight(keys[at]) for at in numbers)
        if place.kind != "in":
            is_convincing = place.kind == "perhaps in" and weight >= _IN_ANOTHER_FILE
        elif edit.deletes_file and is_whole_file:
            numbers, is_convincing = list(range(len(keys))), True
        else:
            is_convincing = weight >= min(_IN_THE_SAME_FILE, sum(map(_weight, removed)))
        if is_convincing:
            found |= dict.fromkeys(numbers, origin)
    return found


def can_be_attributed(line: str) -> bool:
    """Whether a line has enough in it to tell who wrote it, unlike a blank one or a bracket."""
    return _is_significant(_key(line))


def _convincing_runs(
    file: _File, edits: Sequence[RecordedEdit], was_there: WasThere
) -> Iterator[_Run]:
    """Yield the matches that are no chance. One on weak evidence must also fit Git's dates."""
    strong, weak, moved = list[_Run](), list[_Run](), list[_Run]()
    for each in edits:
        keys = list(map(_key, each.edit.lines))
        if each.place.kind == "gone":
            moved += _runs(each, keys, file)
            continue
        runs = list(_runs(each, file.rewrapped(keys), file))
        if each.place.kind == "in":
            strong += (*runs, *_parts(each, file))
            weak += _changed_tokens(each, file)
        elif _is_nearly_all(runs, keys):
            weak += runs
    renamed = {run.recorded.edit.path for run in moved if run.weight >= _IN_ANOTHER_FILE}
    strong += (run for run in moved if run.recorded.edit.path in renamed)
    for run in strong:
        if run.weight >= _IN_THE_SAME_FILE and any(map(file.is_unique, run.numbers)):
            yield run
    for run in weak:
        time = run.recorded.origin.timestamp
        yield run._replace(numbers=[at for at in run.numbers if not was_there(at, time)])


def _runs(recorded: RecordedEdit, keys: list[str], file: _File) -> Iterator[_Run]:
    """Yield the longest runs around each line that the file has only once."""
    if file.places.keys().isdisjoint(keys):
        return
    added = list(filter(_is_significant, keys))
    lines = file.significant
    done = 0
    for at, key in enumerate(added):
        if at < done or len(file.places.get(key, ())) != 1:
            continue
        shift = file.places[key][0] - at  # From a place in the edit to that in the file.
        start, done = at, at + 1
        while start and start + shift and lines[start + shift - 1][1] == added[start - 1]:
            start -= 1
        while done < min(len(added), len(lines) - shift) and lines[done + shift][1] == added[done]:
            done += 1
        numbers = [number for number, _ in lines[start + shift : done + shift]]
        yield _Run(numbers, sum(map(_weight, added[start:done])), recorded)


def _is_nearly_all(runs: list[_Run], keys: list[str]) -> bool:
    found = sum(run.weight for run in runs)
    whole = sum(_weight(each) for each in keys if _is_significant(each))
    return found >= max(_IN_ANOTHER_FILE, _NEARLY_ALL * whole)


def _parts(recorded: RecordedEdit, file: _File) -> Iterator[_Run]:
    """Yield the lines of which a replacement, which may begin or end inside one, wrote a part."""
    lines = recorded.edit.lines if recorded.edit.may_split_lines else []
    for part in set(map(_key, [*lines[:1], *lines[-1:]])):
        holding = [at for at, key in file.significant if part in key] if part else []
        if len(holding) == 1:
            yield _Run(holding, _weight(part), recorded)


def _changed_tokens(recorded: RecordedEdit, file: _File) -> Iterator[_Run]:
    """Yield the lines in which an edit changed one token, however short they are."""
    edit = recorded.edit
    for tokens in _with_one_token_changed(edit):
        spelt, key = f" {' '.join(tokens)} ", _key("".join(tokens))
        likely = (at for at, each in enumerate(file.keys) if key in each)
        spellings = {at: f" {' '.join(_TOKEN.findall(file.lines[at]))} " for at in likely}
        if edit.may_split_lines:
            spelt = spelt.strip() if len(tokens) > 2 else spelt  # It may end inside a name.
            holding = [at for at, line in spellings.items() if spelt in line]
        else:
            holding = [at for at, line in spellings.items() if spelt == line]
        if len(holding) == 1:
            yield _Run(holding, _weight(key), recorded)


def _with_one_token_changed(edit: Edit) -> Iterator[list[str]]:
    for old, new in zip(edit.removed, edit.lines, strict=False):
        before, after = _TOKEN.findall(old), _TOKEN.findall(new)
        if len(before) == len(after) and sum(map(str.__ne__, before, after)) == 1:
            yield after


def _key(line: str) -> str:
    return line.translate(_LAYOUT)


def _offsets(keys: list[str]) -> Iterator[int]:
    return accumulate(map(len, keys), initial=0)


def _is_significant(key: str) -> bool:
    return _weight(key) >= _TO_MEAN_ANYTHING


def _weight(line: str) -> int:
    return sum(map(len, _WORD.findall(line)))
