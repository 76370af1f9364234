"""Reading and replacing another program's settings file."""

import json
import stat
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit
from tomlkit.exceptions import TOMLKitError

from apeira import ApeiraError
from apeira.backend import disk

BYTE_ORDER_MARK = "\ufeff"


class Edit(NamedTuple):
    """A settings file's new text, which is empty if the file is to be removed."""

    path: Path
    text: str
    description: str


def apply(edit: Edit) -> None:
    path = edit.path.resolve()  # It may be a link into a repository of dotfiles.
    if edit.text or edit.path.is_symlink():
        mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o600
        disk.replace_durably(path, edit.text.encode(), mode)
    else:
        path.unlink()


def read(path: Path) -> str:
    try:
        return path.read_bytes().decode()
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError:
        raise unreadable(path, "it is not UTF-8") from None


def parsed_json(path: Path) -> dict[str, Any]:
    try:
        settings = json.loads(read(path).lstrip(BYTE_ORDER_MARK).strip() or "{}")
    except json.JSONDecodeError as error:
        raise unreadable(path, f"it is not JSON, at line {error.lineno}") from None
    if not isinstance(settings, dict):
        raise unreadable(path, "it is not a JSON object")
    return settings


def parsed_toml(path: Path, text: str) -> tomlkit.TOMLDocument:
    try:
        return tomlkit.parse(text.lstrip(BYTE_ORDER_MARK))
    except TOMLKitError as error:
        raise unreadable(path, f"it is not TOML: {error}") from None


def unreadable(path: Path, reason: str) -> ApeiraError:
    return ApeiraError(f"Nothing was changed. Mend {path} first: {reason}.")
