"""Reading and replacing another program's settings file."""

import json
import stat
from pathlib import Path
from typing import Any, NamedTuple

from apeira import ApeiraError
from apeira.backend import disk
from apeira_gitstore.sources.common.json_layout import with_value, without_comments

BYTE_ORDER_MARK = "\ufeff"


class Edit(NamedTuple):
    """A settings file's new text, which is empty if the file is to be removed."""

    path: Path
    text: str
    description: str

    def followed_by(self, text: str, description: str) -> "Edit":
        """Return one edit that also makes a further change."""
        both = ", and ".join(filter(None, [self.description, description]))
        return Edit(self.path, text, both)


class UnreadableSettings(ApeiraError):
    """A settings file is not what its program would write, so it is left alone."""

    may_have_our_hook = False


def unchanged(path: Path) -> Edit:
    return Edit(path, read(path), "")


def json_edit(earlier: Edit, settings: dict[str, Any], description: str) -> Edit:
    """Continue an edit, for a JSON file to hold these settings. With none, the file goes."""
    is_needed = settings or earlier.path.is_symlink()
    return earlier.followed_by(with_value(earlier.text, settings) if is_needed else "", description)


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


def parsed_json(file: Edit) -> dict[str, Any]:
    path = file.path
    try:
        settings = json.loads(without_comments(file.text).lstrip(BYTE_ORDER_MARK).strip() or "{}")
    except json.JSONDecodeError as error:
        raise unreadable(path, f"it is not JSON, at line {error.lineno}") from None
    if not isinstance(settings, dict):
        raise unreadable(path, "it is not a JSON object")
    return settings


def unreadable(path: Path, reason: str) -> UnreadableSettings:
    error = UnreadableSettings(f"Mend {path} first: {reason}.")
    error.may_have_our_hook = is_our_command(path.read_bytes())
    return error


def is_our_command(command: object) -> bool:
    return "apeira_gitstore/capture/hook.py" in str(command)


def own_file_edit(path: Path, text: str, description: str) -> Edit:
    """Plan to write or remove a file that is all ours, unless the user has one of that name."""
    if read(path) and not is_our_command(read(path)):
        raise unreadable(path, "Apeira needs that name, and did not write it")
    return Edit(path, text, description)
