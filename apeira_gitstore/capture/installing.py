"""Adding the hook to the settings of Claude Code and Codex, and taking exactly that out again."""

import json
import os
import re
import shlex
import stat
import sys
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from apeira import ApeiraError
from apeira.backend import disk
from apeira_gitstore.capture import hook
from apeira_gitstore.capture.programs import claude_home, codex_home

_OURS = "apeira_gitstore/capture/hook.py"
_OUR_NOTIFY = re.compile(rf"(?m)^(\ufeff?)notify = \[.*{re.escape(_OURS)}.*\n")
_NEEDS_TRUST = "Codex skips its hook until you trust it. Start `codex`, and accept it under /hooks."


class Edit(NamedTuple):
    """A settings file's new text, which is empty if the file is to be removed."""

    path: Path
    text: str
    description: str


class HookState(NamedTuple):
    program: str
    is_installed: bool
    needs: str | None = None


def edits_to_install(settings_file: Path) -> list[Edit]:
    """Plan the changes. Codex's `notify` is used if free, since its hooks need approval."""
    command = [sys.executable, "-I", "-S", hook.__file__, str(settings_file)]
    in_a_shell = f"{shlex.join(command)} >/dev/null 2>&1 || true"
    config = codex_home() / "config.toml"
    others = _without_notify(config)
    is_free = "notify" not in _parsed_toml(config, others)
    notify = f"notify = {json.dumps(command, ensure_ascii=False)}\n" * is_free
    start = int(others.startswith("\ufeff"))
    return _changing(
        _with_hooks(claude_home() / "settings.json", ("Stop", "SessionEnd"), in_a_shell),
        Edit(config, others[:start] + notify + others[start:], f"set {notify.strip()}"),
        _with_hooks(codex_home() / "hooks.json", () if is_free else ("Stop",), in_a_shell),
    )


def edits_to_uninstall() -> list[Edit]:
    config = codex_home() / "config.toml"
    return _changing(
        _with_hooks(claude_home() / "settings.json", (), ""),
        Edit(config, _without_notify(config), "remove Apeira's `notify`"),
        _with_hooks(codex_home() / "hooks.json", (), ""),
    )


def apply(edit: Edit) -> None:
    path = edit.path.resolve()  # It may be a link into a repository of dotfiles.
    if edit.text or edit.path.is_symlink():
        mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o600
        disk.replace_durably(path, edit.text.encode(), mode)
    else:
        path.unlink()


def hook_states() -> list[HookState]:
    claude = _our_hooks(claude_home() / "settings.json")
    config = _parsed_toml(path := codex_home() / "config.toml", _read(path))
    notify = config["notify"] if _OURS in str(config.get("notify")) else None
    codex = _our_hooks(hooks := codex_home() / "hooks.json")
    approvals = config.get("hooks", {}).get("state", {})
    is_trusted = any("trusted_hash" in approvals.get(f"{hooks}:{key}", ()) for key in codex)
    is_disabled = _parsed_json(claude_home() / "settings.json").get("disableAllHooks")
    return [
        _state(
            "Claude Code",
            next(iter(claude.values()), None),
            "Remove `disableAllHooks` from its settings." if is_disabled else None,
        ),
        _state(
            "Codex",
            notify or next(iter(codex.values()), None),
            None if notify or is_trusted else _NEEDS_TRUST,
        ),
    ]


def _state(program: str, command: list[str] | None, needs: str | None) -> HookState:
    if command and not all(
        os.path.exists(each) for each in command if _OURS in each or each is command[0]
    ):
        needs = "Apeira has moved since. Run `apeira capture install` again."
    return HookState(program, bool(command), needs if command else None)


def _our_hooks(path: Path) -> dict[str, list[str]]:
    """Map the place of each of our `Stop` hooks, as Codex names it, to its command."""
    groups = _parsed_json(path).get("hooks", {}).get("Stop", ())
    return {
        f"stop:{outer}:{inner}": shlex.split(each["command"])
        for outer, group in enumerate(groups)
        for inner, each in enumerate(group.get("hooks", ()))
        if _is_ours(each)
    }


def _with_hooks(path: Path, events: tuple[str, ...], command: str) -> Edit:
    """Plan for a JSON file to have our hook on these events only."""
    old, new = _parsed_json(path), _parsed_json(path)
    hooks, ours = new.setdefault("hooks", {}), {"hooks": [{"type": "command", "command": command}]}
    for event in dict.fromkeys([*hooks, *events]):
        groups = hooks.get(event, [])
        if event in events and ours in groups:  # Moving it would void Codex's approvals.
            continue
        for group in [each for each in groups if any(map(_is_ours, each.get("hooks", ())))]:
            group["hooks"] = [each for each in group["hooks"] if not _is_ours(each)]
            if not group["hooks"]:
                groups.remove(group)
            if not groups:
                del hooks[event]
        if event in events:
            hooks[event] = [*groups, ours]
    if not hooks and old.get("hooks") != {}:
        del new["hooks"]
    text = json.dumps(new, indent=2, ensure_ascii=False) + "\n" if new or path.is_symlink() else ""
    action = f"on {' and '.join(events)}, run {command}" if events else "remove Apeira's hook"
    return Edit(path, _read(path) if new == old else text, action)


def _is_ours(entry: dict[str, Any]) -> bool:
    return _OURS in str(entry.get("command"))


def _without_notify(path: Path) -> str:
    return _OUR_NOTIFY.sub(r"\1", _read(path))


def _changing(*edits: Edit) -> list[Edit]:
    return [each for each in edits if each.text != _read(each.path)]


def _read(path: Path) -> str:
    try:
        return path.read_bytes().decode()
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError:
        raise _unreadable(path, "it is not UTF-8") from None


def _parsed_json(path: Path) -> dict[str, Any]:
    try:
        settings = json.loads(_read(path).lstrip("\ufeff").strip() or "{}")
        groups = (group for each in settings.get("hooks", {}).values() for group in each)
        if all(isinstance(each, dict) for group in groups for each in group.get("hooks", ())):
            return dict(settings)
    except json.JSONDecodeError as error:
        raise _unreadable(path, f"it is not JSON, at line {error.lineno}") from None
    except (AttributeError, TypeError):
        pass
    raise _unreadable(path, 'its "hooks" are not lists of objects')


def _parsed_toml(path: Path, text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text.lstrip("\ufeff"))
    except tomllib.TOMLDecodeError as error:
        raise _unreadable(path, f"it is not TOML: {error}") from None


def _unreadable(path: Path, reason: str) -> ApeiraError:
    return ApeiraError(f"Nothing was changed. Mend {path} first: {reason}.")
