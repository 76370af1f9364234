"""Adding Apeira to the coding agents' settings, and taking exactly that out again."""

import os
import shutil
import sys
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from apeira import ApeiraError
from apeira.backend import disk
from apeira_gitstore.capture import hook as hook_module
from apeira_gitstore.sources.common.protocol import Hook, HookCommand, Program
from apeira_gitstore.sources.common.settings_files import Edit, UnreadableSettings, apply, read
from apeira_gitstore.sources.registry import PROGRAMS

_SCRIPT = "capture-hook.sh"
_HAS_MOVED = "Apeira has moved since it was hooked. Run `apeira capture install` again."
_IS_GONE = "A hook was removed. Run `apeira capture install` again, or `apeira capture uninstall`."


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
    arguments = [sys.executable, "-I", "-S", hook_module.__file__, str(settings_file)]
    return _edits(HookCommand(arguments, settings_file.with_name(_SCRIPT)))


def edits_to_uninstall() -> list[Edit]:
    return _edits(None)


def hook_states(settings_file: Path) -> list[HookState]:
    was_installed = settings_file.with_name(_SCRIPT).exists()  # It is there until `uninstall`.
    return [_state(program, hook, was_installed) for program, hook in _hooks()]


def _edits(command: HookCommand | None) -> list[Edit]:
    edits = []
    for _, hook in _hooks():
        try:
            edits += hook.edits(command)
        except UnreadableSettings as error:
            # A program that may not even be in use stops no other. Its state says what to do.
            if hook.is_always_added or (command is None and error.may_have_our_hook):
                raise ApeiraError(f"Nothing was changed. {error}") from None
    return [each for each in edits if each.text != read(each.path)]


def _state(program: Program, hook: Hook, was_installed: bool) -> HookState:
    try:
        installed = hook.installed()
        hook.edits(None)  # It raises if a file is in the way.
    except UnreadableSettings as error:
        needs = f"{program.label} is not hooked. {error} Then run `apeira capture install`."
        return HookState(program.label, False, needs, is_broken=hook.is_always_added)
    if _have_moved(installed.commands):
        return HookState(program.label, True, _HAS_MOVED, is_broken=True)
    if installed.commands or not was_installed:
        return HookState(program.label, bool(installed.commands), installed.needs, installed.is_off)
    if hook.is_always_added:
        return HookState(program.label, False, _IS_GONE, is_broken=True)
    needs = f"{program.label} is not hooked. Run `apeira capture install` again."
    return HookState(program.label, False, needs)


def _hooks() -> Iterator[tuple[Program, Hook]]:
    """Yield the programs to hook on this machine."""
    for program in PROGRAMS.values():
        is_here = program.home().is_dir() or shutil.which(program.executable)
        if program.hook and (is_here or program.hook.is_always_added):
            yield program, program.hook


def _have_moved(commands: list[list[str]]) -> bool:
    """Whether the script, the interpreter or the package that a hook names is gone."""
    paths = (word for each in commands for word in each if word.startswith("/"))
    return not all(os.path.exists(each) for each in paths if not each.endswith(".json"))
