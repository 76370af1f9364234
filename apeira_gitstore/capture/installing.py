"""Adding Apeira to the settings of Claude Code and Codex, and taking exactly that out again."""

import os
import shlex
import sys
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit

from apeira.backend import disk
from apeira_gitstore.capture import hook, registering
from apeira_gitstore.capture.json_layout import with_value
from apeira_gitstore.capture.programs import claude_home, claude_state_file, codex_home
from apeira_gitstore.capture.settings_files import (
    BYTE_ORDER_MARK,
    Edit,
    apply,
    parsed_json,
    parsed_toml,
    read,
    unreadable,
)

_OURS = "apeira_gitstore/capture/hook.py"
_SCRIPT = "capture-hook.sh"
_HAS_MOVED = "Apeira has moved since it was hooked. Run `apeira capture install` again."
_IS_GONE = "A hook was removed. Run `apeira capture install` again, or `apeira capture uninstall`."
_CANNOT_WARN = "Codex is hooked. For it to warn you of trouble, trust the hook when it next asks."
_NEEDS_TRUST = "Codex skips its hook until you trust it. Start `codex`, and accept it under /hooks."


class HookState(NamedTuple):
    """`needs` says what the user has to do. If `is_broken`, nothing is captured until then."""

    program: str
    is_installed: bool
    needs: str | None = None
    is_broken: bool = False


def install(settings_file: Path) -> None:
    script = files(__package__) / "hook.sh"
    disk.replace_durably(settings_file.with_name(_SCRIPT), script.read_bytes())
    for edit in edits_to_install(settings_file):
        apply(edit)


def uninstall(settings_file: Path) -> None:
    for edit in edits_to_uninstall():
        apply(edit)
    settings_file.with_name(_SCRIPT).unlink(missing_ok=True)


def edits_to_install(settings_file: Path) -> list[Edit]:
    """Plan the changes.

    Codex gets `notify` if that is free, since its hooks need approval. Only a hook can warn.
    """
    command = [sys.executable, "-I", "-S", hook.__file__, str(settings_file)]
    script = ["sh", str(settings_file.with_name(_SCRIPT)), *command]
    in_a_shell = f"{shlex.join(script)} 2>/dev/null || true"
    return _changing(
        _with_hooks(claude_home() / "settings.json", ("Stop", "SessionEnd"), in_a_shell),
        registering.in_claude_code(claude_state_file(), is_wanted=True),
        registering.in_codex(_with_notify(codex_home() / "config.toml", command), is_wanted=True),
        _with_hooks(codex_home() / "hooks.json", ("Stop",), in_a_shell),
    )


def edits_to_uninstall() -> list[Edit]:
    return _changing(
        _with_hooks(claude_home() / "settings.json", (), ""),
        registering.in_claude_code(claude_state_file(), is_wanted=False),
        registering.in_codex(_with_notify(codex_home() / "config.toml", None), is_wanted=False),
        _with_hooks(codex_home() / "hooks.json", (), ""),
    )


def hook_states(settings_file: Path) -> list[HookState]:
    states = [_claude_state(), _codex_state()]
    if not settings_file.with_name(_SCRIPT).exists():  # It is there until `uninstall`.
        return states
    return [
        each if each.is_installed else HookState(each.program, False, _IS_GONE, is_broken=True)
        for each in states
    ]


def _claude_state() -> HookState:
    settings = claude_home() / "settings.json"
    commands = list(_our_hooks(settings).values())
    if _have_moved(commands):
        return HookState("Claude Code", True, _HAS_MOVED, is_broken=True)
    if commands and _hook_settings(settings).get("disableAllHooks"):
        return HookState("Claude Code", True, f"Remove `disableAllHooks` from {settings}.", True)
    return HookState("Claude Code", bool(commands))


def _codex_state() -> HookState:
    config = parsed_toml(path := codex_home() / "config.toml", read(path)).unwrap()
    notify = [config["notify"]] if _OURS in str(config.get("notify")) else []
    hooks = _our_hooks(file := codex_home() / "hooks.json")
    if _have_moved([*notify, *hooks.values()]):
        return HookState("Codex", True, _HAS_MOVED, is_broken=True)
    approvals = config.get("hooks", {}).get("state", {})
    if hooks and not any("trusted_hash" in approvals.get(f"{file}:{key}", ()) for key in hooks):
        return HookState("Codex", True, _CANNOT_WARN if notify else _NEEDS_TRUST)
    return HookState("Codex", bool(notify or hooks))


def _have_moved(commands: list[list[str]]) -> bool:
    """Whether the script, the interpreter or the package that a hook names is gone."""
    paths = (word for each in commands for word in each if word.startswith("/"))
    return not all(os.path.exists(each) for each in paths if not each.endswith(".json"))


def _our_hooks(path: Path) -> dict[str, list[str]]:
    """Map the place of each of our `Stop` hooks, as Codex names it, to its command."""
    groups = _hook_settings(path).get("hooks", {}).get("Stop", ())
    return {
        f"stop:{outer}:{inner}": shlex.split(each["command"])
        for outer, group in enumerate(groups)
        for inner, each in enumerate(group.get("hooks", ()))
        if _is_ours(each)
    }


def _with_hooks(path: Path, events: tuple[str, ...], command: str) -> Edit:
    """Plan for a JSON file to have our hook on these events only."""
    old, new = _hook_settings(path), _hook_settings(path)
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
    text = with_value(read(path), new) if new or path.is_symlink() else ""
    action = f"on {' and '.join(events)}, run {command}" if events else "remove Apeira's hook"
    return Edit(path, read(path) if new == old else text, action)


def _is_ours(entry: dict[str, Any]) -> bool:
    return _OURS in str(entry.get("command"))


def _with_notify(path: Path, command: list[str] | None) -> Edit:
    """Plan for Codex's `notify` to be this command or gone, unless it is the user's own."""
    old, config = read(path), parsed_toml(path, read(path))
    present = config.unwrap().get("notify")
    if present == command or (present is not None and _OURS not in str(present)):
        return Edit(path, old, "")
    config.pop("notify", None)
    text = config.as_string()
    if command:  # First, where no table can take it for its own.
        line_end = "\r\n" if "\r\n" in text else "\n"
        text = f"notify = {tomlkit.item(command).as_string()}{line_end}{text}"
    mark = BYTE_ORDER_MARK if old.startswith(BYTE_ORDER_MARK) else ""
    action = f"set notify to {shlex.join(command)}" if command else "remove Apeira's `notify`"
    return Edit(path, mark + text, action)


def _changing(*edits: Edit) -> list[Edit]:
    return [each for each in edits if each.text != read(each.path)]


def _hook_settings(path: Path) -> dict[str, Any]:
    settings = parsed_json(path)
    with suppress(AttributeError, TypeError):
        groups = (group for each in settings.get("hooks", {}).values() for group in each)
        if all(isinstance(each, dict) for group in groups for each in group.get("hooks", ())):
            return settings
    raise unreadable(path, 'its "hooks" are not lists of objects')
