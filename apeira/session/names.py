"""Branch names. Git's rules hold on every storage, so any session can be cloned into Git."""

import re
import unicodedata

from apeira.core.errors import SessionError

_MAX_BYTES = 200
_FORBIDDEN = re.compile(
    r"[\x00-\x20\x7f-\x9f\u2028-\u202e\ud800-\udfff~^:?*\[\\]"
    r"|\.\.|@\{|//|(^|/)\.|\.lock(/|$)|^[-/]|[./]$|^(@|HEAD)$"
)


def is_valid_name(name: str) -> bool:
    """Whether a name can be a branch's, by Git's rules and a limit on its length."""
    return not _FORBIDDEN.search(name) and 0 < len(name.encode()) <= _MAX_BYTES


def check_name(name: str, kind: str = "branch") -> None:
    """Raise `invalid_ref` unless the name is valid. `kind` says what it names, for the message."""
    if not is_valid_name(name):
        raise SessionError(
            "invalid_ref",
            f"{name!r} cannot name a {kind}. Use up to {_MAX_BYTES} bytes of letters, digits, "
            "'-' and '_', with '/' between parts, and start with a letter or digit.",
        )


def check_free(name: str, taken: list[str]) -> None:
    """Refuse a name that is taken, or whose ref file would collide with another on some system."""
    for other in taken:
        if other == name:
            raise SessionError("exists", f"The branch {name!r} exists. Choose another name.")
        if _collide(name, other):
            raise SessionError(
                "exists",
                f"The branch {name!r} conflicts with {other!r}: one is a folder of the "
                "other, or they differ only in case. Choose another name.",
            )


def _collide(name: str, other: str) -> bool:
    """Whether one name is a folder of the other, or they first differ only in case."""
    for part, other_part in zip(name.split("/"), other.split("/"), strict=False):
        if part != other_part:
            return fold_case(part) == fold_case(other_part)
    return True


def fold_case(part: str) -> str:
    """Normalise a name as a case-insensitive file system would."""
    return unicodedata.normalize("NFC", part).casefold()
