"""The text that a mark stands for, from a value before and after. No record holds that text."""

from collections.abc import Iterator, Mapping
from typing import Any

from apeira_gitstore.erasure.edits import MARKS, SHORTEST_TEXT


def replaced_by(mark: str, old: Any, new: Any, lengths: Mapping[str, int]) -> Iterator[str]:
    """Only what is certain: a guess would erase other words. `lengths` has each mark's text's."""
    if isinstance(old, dict) and isinstance(new, dict):
        old, new = list(old.items()), list(new.items())
    if isinstance(old, (list, tuple)) and isinstance(new, (list, tuple)):
        for pair in zip(old, new, strict=False):
            yield from replaced_by(mark, *pair, lengths)
    elif isinstance(new, str) and mark in new and mark not in (old := str(old)):
        marks, around = _split(new, old)
        gaps = _by_length(old, around, [lengths.get(each, 0) for each in marks])
        gaps = gaps or _by_context(old, around)
        yield from (gap for each, gap in zip(marks, gaps, strict=False) if each == mark and gap)


def _split(new: str, old: str) -> tuple[list[str], list[str]]:
    """The marks that `old` lacks, and the text before, between and after them."""
    known = set(MARKS.findall(old))
    found = [match for match in MARKS.finditer(new) if match[0] not in known]
    starts, ends = [0, *(each.end() for each in found)], [*(each.start() for each in found), None]
    return [each[0] for each in found], [new[a:b] for a, b in zip(starts, ends, strict=True)]


def _by_length(old: str, around: list[str], lengths: list[int]) -> list[str]:
    gaps, at = [], len(around[0])
    for length, after in zip(lengths, around[1:], strict=True):
        gaps.append(old[at : at + length])
        at += length + len(after)
    return gaps if around[0] + "".join(map(str.__add__, gaps, around[1:])) == old else []


def _by_context(old: str, around: list[str]) -> list[str]:
    """For a text that was escaped, and so is longer. A gap that could lie elsewhere is empty."""
    early = _earliest_gaps(old, around)
    mirrored = _earliest_gaps(old[::-1], [each[::-1] for each in reversed(around)])
    late = [(len(old) - end, len(old) - start) for start, end in reversed(mirrored)]
    return [old[slice(*a)] if a == b else "" for a, b in zip(early, late, strict=False)]


def _earliest_gaps(old: str, around: list[str]) -> list[tuple[int, int]]:
    first, *middle, last = around
    gaps, start, limit = [], len(first), len(old) - len(last)
    for text in middle:
        if (end := old.find(text, start + SHORTEST_TEXT, limit)) < 0:
            return []
        gaps.append((start, end))
        start = end + len(text)
    fits = old.startswith(first) and old.endswith(last) and limit - start >= SHORTEST_TEXT
    return [*gaps, (start, limit)] if fits else []
