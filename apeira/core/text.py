"""Users' text made safe for a terminal or a commit message."""

import re

_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202d\u202e\ud800-\udfff]")


def printable(text: str) -> str:
    """Escape the characters that could control a terminal or invisibly break a line."""
    if text.replace("\n", "").isprintable():
        return text
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def first_words(text: str, width: int) -> str:
    """Shorten a text to one printable line of at most `width` characters."""
    # Only the start is split, since the text may be huge.
    words = text[: width * 20].split(maxsplit=width // 2 + 1)
    line = printable(" ".join(words)[: width + 1])
    return line if len(line) <= width else line[: width - 1].rstrip() + "…"
