"""Reading the edits to files out of a tool call. Pure functions."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any, NamedTuple

import orjson

from apeira.backend import Item
from apeira_gitstore.format.javascript import string_literals
from apeira_gitstore.format.tool_names import calls_of

# A conversation can pass through several programs, so a call is read the same way in all of them.
_USUAL_NAMES = {
    **dict.fromkeys(("path", "filePath"), "file_path"),
    **dict.fromkeys(("oldText", "oldString", "old_str"), "old_string"),
    **dict.fromkeys(("newText", "newString", "new_str"), "new_string"),
    "file_text": "content",
    "patchText": "patch",
}
_PATCH = re.compile(r"\*\*\* Begin Patch\n(.*?)^\*\*\* End Patch", re.DOTALL | re.MULTILINE)
_PATCHED_FILE = re.compile(r"(?m)^\*{3} (Add|Update|Delete) File: (.+)\n(?:\*{3} Move to: (.+)\n)?")
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-?[ \t]*['"\\]?(\w+)""")
_WORD = r"""('[^']+'|"[^"]+"|[^\s<>|;&]+)"""
_WRITES_TO = re.compile(rf"\b(?:cat\b[^|;&>]*(?<![\d>])>>?|tee(?:[ \t]+-\w+)*[ \t])[ \t]*{_WORD}")
_CD = re.compile(rf"(?:^|[;&])\s*cd[ \t]+{_WORD}")
_REMOVES = re.compile(r"(?:^|[;&])\s*(?:git )?rm[ \t]+([^|;&<>]+)")
_CALLS_A_TOOL = re.compile(r"\btools\.\w+\s*\(")  # As JavaScript in Codex's `exec` tool does.
_FAILURE = re.compile(
    r"\A(?:<tool_use_error>|apply_patch verification|aborted|patch rejected|unsupported call"
    r"|Script (?:failed|terminated))"
    r"|<shellId: \w+ completed with exit code [1-9]"
    r'|^(?:Exit [Cc]ode:?|Process exited with code) -?[1-9]|"exit_code": ?-?[1-9]',
    re.MULTILINE,
)


class Edit(NamedTuple):
    """The lines that a call added to a file and `removed`, in order, without their indentation.

    `is_whole` says that it wrote the whole file, and so may have repeated what was there.
    `may_split_lines` says that its first and last line may be only parts of the file's.
    """

    path: str
    lines: list[str]
    is_whole: bool = False
    may_split_lines: bool = False
    removed: Sequence[str] = ()
    deletes_file: bool = False


def edits_by_call(item: Item) -> Iterator[tuple[str, list[Edit]]]:
    """Yield the id and the edits of each call that an input is, or that it holds."""
    for call in calls_of(item):
        with suppress(orjson.JSONDecodeError):
            arguments = orjson.loads(call["arguments"])
            if isinstance(arguments, dict):
                yield call["call_id"], list(edits_in(arguments))


def edits_in(arguments: dict[str, Any]) -> Iterator[Edit]:
    """Yield a call's edits. They are known by their arguments, which many tools have in common."""
    arguments = _with_usual_names(arguments)
    path = arguments.get("file_path")
    content = arguments.get("content")
    if isinstance(path, str) and isinstance(content, str):
        yield Edit(path, _lines(content), True)
    several = arguments.get("edits")
    for each in several if isinstance(several, list) else [arguments]:
        match _with_usual_names(each) if isinstance(each, dict) else None:
            case {"old_string": str(old), "new_string": str(new)}:
                change = _change(str(path), _lines(old), _lines(new))
                yield change._replace(may_split_lines=True)
    folder = str(arguments.get("workdir") or "")
    for key in ("input", "patch", "command", "cmd"):
        for text in value if isinstance(value := arguments.get(key), list) else [value]:
            if isinstance(text, str):
                if key == "input" and _CALLS_A_TOOL.search(text) and not text.startswith("***"):
                    text = "\n".join(each.removesuffix("\n") for each in string_literals(text))
                for edit in (*_patches(text), *_shell_edits(text)):
                    yield edit._replace(path=posixpath.join(folder, edit.path))


def usual_name(argument: str) -> str:
    """Return the name that most programs have for an argument of a tool that edits files."""
    return _USUAL_NAMES.get(argument, argument)


def _with_usual_names(arguments: dict[str, Any]) -> dict[str, Any]:
    return {usual_name(name): value for name, value in arguments.items()} | arguments


def reports_failure(output: str) -> bool:
    """Whether a result says that its call failed. Not every program marks that otherwise."""
    if output.startswith("Script ") and "apply_patch verification failed" in output:
        return True  # The script has caught the error.
    return bool(_FAILURE.search(output.partition("\nOutput:\n")[0]))


def _patches(text: str) -> Iterator[Edit]:
    for patch in _PATCH.findall(text):
        _, *parts = _PATCHED_FILE.split(patch)
        for action, path, new_path, body in zip(*[iter(parts)] * 4, strict=True):
            removed, added = (
                [line[1:].strip() for line in body.split("\n") if line.startswith(sign)]
                for sign in "-+"
            )
            change = _change((new_path or path).strip(), removed, added)
            yield change._replace(is_whole=action == "Add", deletes_file=action == "Delete")


def _shell_edits(script: str) -> Iterator[Edit]:
    """Yield the files that a script writes from here-documents, or removes."""
    if "<<" not in script and "rm " not in script:
        return
    lines, folder = iter(script.split("\n")), ""
    for line in lines:
        for step in _CD.findall(line):
            folder = posixpath.join(folder, step.strip("'\""))
        for operands in _REMOVES.findall(line):
            names = (each.strip("'\"") for each in re.findall(_WORD, operands))
            for name in (each for each in names if not each.startswith("-")):
                yield Edit(posixpath.join(folder, name), [], deletes_file=True)
        if opening := _HERE_DOCUMENT.search(line):
            body = list(takewhile(opening[1].__ne__, map(str.strip, lines)))
            if target := _WRITES_TO.search(line):
                yield Edit(posixpath.join(folder, target[1].strip("'\"")), body, True)


def _change(path: str, old: list[str], new: list[str]) -> Edit:
    return Edit(path, _without(new, old), removed=_without(old, new))


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n")]


def _without(lines: list[str], repeated: list[str]) -> list[str]:
    """Drop each line that was there before. Of one that is there more often now, none is sure."""
    before = set(repeated)
    return [line for line in lines if line not in before]
