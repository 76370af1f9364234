"""Reading the strings out of a piece of JavaScript, without running it. Pure functions."""

import re
from collections.abc import Iterator

_COMMENT_OR_STRING = re.compile(
    r"""//[^\n]*|/\*.*?\*/|(String\.raw)?(["'`])((?:(?!\2)[^\\]|\\.)*+)\2""", re.DOTALL
)
_ESCAPE = re.compile(
    r"\\(?:x([\da-fA-F]{2})|u([\da-fA-F]{4})|u\{([\da-fA-F]{1,5})\}|(.))", re.DOTALL
)
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "\n": ""}


def string_literals(script: str) -> Iterator[str]:
    """Yield the value of each string literal in a script, skipping comments."""
    for is_raw, quote, text in _COMMENT_OR_STRING.findall(script):
        if is_raw:
            yield text
        elif quote:
            halves = _ESCAPE.sub(_unescaped, text).encode("utf-16", "surrogatepass")
            yield halves.decode("utf-16", "replace")  # This joins the halves of an emoji.


def _unescaped(escape: re.Match[str]) -> str:
    if digits := escape[1] or escape[2] or escape[3]:
        return chr(int(digits, 16))
    return _CONTROLS.get(escape[4], escape[4])
