"""Laying out JSON for people, with each number as it was written. Pure functions."""

import json
from typing import Any


class _Number(str):
    """A number's own digits. As a float, `1.10` would become `1.1`."""


def parsed(text: str) -> Any:
    """Parse JSON. Raises `ValueError`, or `RecursionError` if it is nested too deeply."""
    return json.loads(text, parse_float=_Number, parse_int=_Number, parse_constant=_Number)


def as_text(value: object) -> str:
    """Return a string as it is, and any other value as indented JSON."""
    return value if isinstance(value, str) else _indented(value, "")


def _indented(value: object, margin: str) -> str:
    if isinstance(value, _Number):
        return value
    inner = f"{margin}  "
    if isinstance(value, dict) and value:
        fields = (f"{_indented(key, '')}: {_indented(each, inner)}" for key, each in value.items())
        return "{\n" + ",\n".join(inner + each for each in fields) + f"\n{margin}}}"
    if isinstance(value, list) and value:
        return "[\n" + ",\n".join(inner + _indented(each, inner) for each in value) + f"\n{margin}]"
    return json.dumps(value, ensure_ascii=False)
