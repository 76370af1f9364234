"""Guessing the text behind a redaction mark, by comparing a file before and after.

The result may be wrong, so it serves only to hold back a push.
"""

from collections.abc import Iterator

from apeira.backend import parse_json
from apeira_gitstore.format.redaction import MARK, SHORTEST_TEXT, marks_in
from apeira_gitstore.format.strings import strings_in


def texts_behind(old: bytes, new: bytes) -> Iterator[tuple[str, str]]:
    """Yield the erasure id of each new mark, with the text that it seems to have replaced."""
    for before, after in zip(_strings(old), _strings(new), strict=False):
        marks = [each for each in MARK.finditer(after) if each[0] not in before]
        if not marks or not before.startswith(after[: marks[0].start()]):
            continue
        start = marks[0].start()
        for mark, following in zip(marks, [*marks[1:], None], strict=True):
            # The text ends where what follows the mark is found again in the old string.
            if following:
                between = after[mark.end() : following.start()]
                end = before.find(between, start + SHORTEST_TEXT)
            else:
                between = after[mark.end() :]
                end = before.rfind(between, start + SHORTEST_TEXT)
            if end < 0:
                break
            text = before[start:end]
            if not MARK.search(text):
                yield marks_in(mark[0].encode()).pop(), text
            start = end + len(between)


def _strings(content: bytes) -> list[str]:
    try:
        return [text for _, text in strings_in(parse_json(content))]
    except ValueError:
        return [content.decode(errors="replace")]
