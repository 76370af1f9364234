"""Hooks in a JSON settings file, in the layout that several coding agents have in common."""

import shlex
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from apeira_gitstore.sources.common.mcp_servers import with_mcp_server
from apeira_gitstore.sources.common.protocol import Hook, HookCommand, InstalledHook
from apeira_gitstore.sources.common.settings_files import (
    Edit,
    is_our_command,
    json_edit,
    parsed_json,
    unchanged,
    unreadable,
)


def with_hooks(path: Path, events: tuple[str, ...], command: HookCommand | None) -> Edit:
    """Plan for a file to have our hook on these events only, or with no command on none."""
    old, new = _settings(path), _settings(path)
    hooks = new.setdefault("hooks", {})
    wanted = events if command else ()
    ours = {"hooks": [{"type": "command", "command": command and command.for_a_shell}]}
    for event in dict.fromkeys([*hooks, *wanted]):
        groups = hooks.get(event, [])
        if not isinstance(groups, list):  # Gemini CLI keeps switches among the events.
            continue
        if event in wanted and ours in groups:  # Moving it would void Codex's approvals.
            continue
        others = _without_ours(groups)
        if event in wanted:
            hooks[event] = [*others, ours]
        elif others or not groups:
            hooks[event] = others
        else:
            del hooks[event]
    if not hooks and old.get("hooks") != {}:
        del new["hooks"]
    if new == old:
        return unchanged(path)
    if command is None:
        return json_edit(unchanged(path), new, "remove Apeira's hook")
    return json_edit(unchanged(path), new, f"on {' and '.join(events)}, run {command.for_a_shell}")


def hook_in_one_file(settings_file: Callable[[], Path], events: tuple[str, ...]) -> Hook:
    """Build the hook of a program that keeps its hooks and its MCP servers in the same file."""

    def edits(command: HookCommand | None) -> list[Edit]:
        hooked = with_hooks(settings_file(), events, command)
        return [with_mcp_server(hooked, is_wanted=command is not None)]

    return Hook(edits, lambda: installed_hook(settings_file(), events[0]))


def our_hooks(path: Path, event: str) -> dict[tuple[int, int], list[str]]:
    """Map each of our hooks on an event, by its group's place and its own, to its command."""
    groups = _settings(path).get("hooks", {}).get(event, ())
    return {
        (outer, inner): shlex.split(each["command"])
        for outer, group in enumerate(groups)
        for inner, each in enumerate(_hooks_in(group))
        if is_our_command(each.get("command"))
    }


def installed_hook(path: Path, event: str) -> InstalledHook:
    commands = list(our_hooks(path, event).values())
    match _settings(path) if commands else None:
        case {"disableAllHooks": True}:
            return InstalledHook(commands, f"Remove `disableAllHooks` from {path}.", is_off=True)
        case {"hooksConfig": {"enabled": False}}:
            return InstalledHook(commands, f"Enable `hooksConfig` in {path}.", is_off=True)
    return InstalledHook(commands)


def _without_ours(groups: list[Any]) -> list[Any]:
    kept = []
    for group in groups:
        others = [each for each in _hooks_in(group) if not is_our_command(each.get("command"))]
        if others == _hooks_in(group):
            kept.append(group)
        elif others:
            kept.append({**group, "hooks": others})
    return kept


def _hooks_in(group: Any) -> list[Any]:
    return [] if isinstance(group, str) else list(group.get("hooks", ()))


def _settings(path: Path) -> dict[str, Any]:
    settings = parsed_json(unchanged(path))
    with suppress(AttributeError, TypeError):
        lists = [each for each in settings.get("hooks", {}).values() if not isinstance(each, bool)]
        hooks = [hook for groups in lists for group in groups for hook in _hooks_in(group)]
        if all(isinstance(e, list) for e in lists) and all(isinstance(e, dict) for e in hooks):
            return settings
    raise unreadable(path, 'its "hooks" are not lists of objects')
