"""Showing a tool's call and its result. Pure functions."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from html import escape
from typing import Any

from apeira.backend import Item, first_words, text_of
from apeira_gitstore.format.edits import edits_by_call, usual_name
from apeira_gitstore.format.javascript import string_literals
from apeira_gitstore.viewer import markup
from apeira_gitstore.viewer.json_text import as_text, parsed

_PATCH_START = "*** Begin Patch"
_COMMANDS = ("command", "cmd")
_SHELL = re.compile("bash|shell|exec|command", re.IGNORECASE)  # Other tools have commands too.
_PATHS = ("file_path", "absolute_path", "notebook_path")
# The arguments that say most about a call, the most telling first.
_SUBJECTS = ("pattern", "query", "url", *_PATHS, "description", "message", "prompt", "input")
_SUBJECT_WIDTH = 160


def shown_call(call: Item, folder: str) -> dict[str, Any]:
    """Describe a call: a `verb` and a `subject` for its row, and its arguments as `html`.

    A shell's command has no verb. Paths inside `folder` are given from there.
    """
    with suppress(ValueError, RecursionError):
        arguments = parsed(call["arguments"])
        if isinstance(arguments, dict):
            verb, subject = _headline(call, arguments, folder)
            subject = first_words(subject, _SUBJECT_WIDTH)
            return {"verb": verb, "subject": subject, "html": _laid_out(arguments)}
    subject = first_words(call["arguments"], _SUBJECT_WIDTH)
    return {"verb": call["name"], "subject": subject, "html": markup.code(call["arguments"])}


def shown_result(output: object) -> dict[str, Any]:
    """Describe a result: its readable `text`, and if that differs, the `raw` one."""
    raw = text_of(output)
    shown = {"text": raw, "images": markup.images_in(output)}
    if raw.lstrip().startswith(("{", "[", '"')):
        with suppress(ValueError, RecursionError):
            text, note = _unwrapped(parsed(raw))
            if text != raw:
                shown |= {"text": text, "note": note, "raw": raw}
    return shown


def edited_paths(call: Item) -> list[str]:
    """List the files that a call asks to change, as it names them."""
    paths = (edit.path for _, edits in edits_by_call(call) for edit in edits)
    return list(dict.fromkeys(paths))


def relative_path(path: str, folder: str) -> str:
    """Name a file from a session's folder, if it is inside that."""
    whole = posixpath.normpath(posixpath.join(folder, path))
    return whole.removeprefix(f"{folder.rstrip('/')}/") if folder else whole


def _headline(call: Item, arguments: dict[str, Any], folder: str) -> tuple[str, str]:
    patched = edited_paths(call) if _PATCH_START in call["arguments"] else []
    if patched:
        return "Patch", ", ".join(relative_path(each, folder) for each in patched)
    for key in _COMMANDS:
        if arguments.get(key):
            verb = "" if _SHELL.search(call["name"]) else call["name"]
            return verb, _command_line(arguments[key])
    usual = {usual_name(name): value for name, value in arguments.items()}
    for key in _SUBJECTS:
        value = usual.get(key)
        if value and isinstance(value, str):
            return call["name"], relative_path(value, folder) if key in _PATHS else value
    return call["name"], ", ".join(f"{key}: {as_text(each)}" for key, each in arguments.items())


def _command_line(command: object) -> str:
    """Write a command as one would type it. Codex gives a list of words, often for a shell."""
    match command:
        case [str(), "-c" | "-lc", str(script)]:
            return script
        case ["apply_patch", str(patch)]:
            return patch
        case list(words):
            return shlex.join(map(as_text, words))
    return as_text(command)


def _laid_out(arguments: dict[str, Any]) -> str:
    rows = (f"<dt>{escape(name)}</dt><dd>{html}</dd>" for name, html in _fields(arguments))
    return f"<dl>{''.join(rows)}</dl>"


def _fields(arguments: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the name and the HTML of each argument, with an edit as a diff."""
    rest = dict(arguments)
    own_names = {usual_name(name): name for name in arguments}
    old, new, path = (own_names.get(each, "") for each in ("old_string", "new_string", "file_path"))
    if isinstance(rest.get(old), str) and isinstance(rest.get(new), str):
        yield "change", markup.change(rest.pop(old), rest.pop(new))
    extension = str(rest.get(path)).rpartition(".")[2]
    for name, value in rest.items():
        if name == "edits" and isinstance(value, list) and all(isinstance(e, dict) for e in value):
            yield name, "".join(map(_laid_out, value))
        elif name in _COMMANDS:
            yield name, _script(_command_line(value), "bash")
        elif usual_name(name) == "content":
            yield name, markup.code(as_text(value), extension)
        else:
            text = as_text(value)
            is_long = "\n" in text or _PATCH_START in text
            yield name, _script(text, "") if is_long else escape(text)


def _script(text: str, language: str) -> str:
    """Render code. A patch in it is a diff, also if it is in a string of JavaScript."""
    if f"{_PATCH_START}\n" in text:
        return markup.diff(text.rstrip("\n").split("\n"))
    patches = []
    if _PATCH_START in text:
        patches = [each for each in string_literals(text) if f"{_PATCH_START}\n" in each]
    return "".join([*(_script(each, "") for each in patches), markup.code(text, language)])


def _unwrapped(value: object) -> tuple[str, str]:
    """Take a tool's text out of the JSON around it. Also return a note of what else was there."""
    match value:
        case {"output": str(text), "metadata": dict(about), **others}:
            return text, _note(about | others)
        case {"output": str(text), **others}:
            return text, _note(others)
        case {"content": [{"type": "text", "text": str(text)}], **others}:
            return text, _note(others)
        case [{"type": "text", "text": str(text)}]:
            return text, ""
    return as_text(value), ""


def _note(fields: dict[Any, Any]) -> str:
    return " · ".join(f"{name}: {as_text(value)}" for name, value in fields.items())
