"""Changing a JSON document while keeping the layout of all that stays. Pure functions."""

import json
import re
from typing import Any, NamedTuple

_SPACE = re.compile(r"[\s\ufeff]*")
_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\]|\\.)*+"|//[^\r\n]*|/\*.*?\*/', re.DOTALL)
_DECODER = json.JSONDecoder()


class _Member(NamedTuple):
    """An item of a list or an object. `before` is its indentation, and its key if it has one."""

    key: str | None
    before: str
    text: str
    value: Any


def without_comments(document: str) -> str:
    """Turn the comments that some programs allow into spaces, so that all else keeps its place."""

    def blanked(found: re.Match[str]) -> str:
        return found[0] if found[0].startswith('"') else re.sub(r"[^\r\n]", " ", found[0])

    return _STRING_OR_COMMENT.sub(blanked, document)


def with_value(document: str, value: Any) -> str:
    """Return a document that has `value`. New parts are indented as the first line inside it."""
    if not document.strip("\ufeff \t\r\n"):
        return json.dumps(value, indent=2, ensure_ascii=False) + "\n"
    plain = without_comments(document)
    start = _after_space(plain, 0)
    if start == len(plain):
        return f"{document}\n{with_value('', value)}"
    old, end = _DECODER.raw_decode(plain, start)
    indent = re.search(r"\n([ \t]+)", document)
    line_end = "\r\n" if "\r\n" in document else "\n"
    new = _changed(document[start:end], old, value, indent[1] if indent else "  ", line_end)
    return document[:start] + new + document[end:]


def _changed(text: str, old: Any, new: Any, indent: str, margin: str) -> str:
    """Rewrite one value. `margin` is the line end and indentation before the line that it is on."""
    if old == new:
        return text
    if not (old and new and type(old) is type(new) and isinstance(old, dict | list)):
        return _encoded(new, indent, margin)
    members, closing = _members(text)
    inner = members[-1].before[: _after_space(members[-1].before, 0)]
    parts = []
    if isinstance(new, dict):
        for key, before, its_text, value in members:
            if key in new:
                parts.append(before + _changed(its_text, value, new[key], indent, inner))
        added = (key for key in new if key not in old)
        parts += (f"{inner}{json.dumps(k)}: {_encoded(new[k], indent, inner)}" for k in added)
    else:
        for value in new:
            kept = (each.before + each.text for each in members if each.value == value)
            parts.append(next(kept, inner + _encoded(value, indent, inner)))
    return text[0] + ",".join(parts) + closing


def _encoded(value: Any, indent: str, margin: str) -> str:
    if "\n" not in margin:
        return json.dumps(value, ensure_ascii=False)
    return json.dumps(value, indent=indent, ensure_ascii=False).replace("\n", margin)


def _members(text: str) -> tuple[list[_Member], str]:
    """Split a list or an object that is not empty into its members, and the text after them."""
    plain = without_comments(text)
    members, at = [], 1
    while True:
        key, start = None, _after_space(plain, at)
        if text[0] == "{":
            key, end = _DECODER.raw_decode(plain, start)
            start = _after_space(plain, plain.index(":", end) + 1)
        value, end = _DECODER.raw_decode(plain, start)
        members.append(_Member(key, text[at:start], text[start:end], value))
        at = _after_space(plain, end) + 1
        if text[at - 1] != ",":
            return members, text[end:]


def _after_space(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at
