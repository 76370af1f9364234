"""Taking a person's own instructions and memory out of what is shared with others."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson

from apeira.backend import Item, Record, kind_of, parse_json, text_of
from apeira_gitstore.format import imported, items
from apeira_gitstore.format.injected import is_injected, is_wrapped

LEFT_OUT = "Personal context was left out."

_INSTRUCTIONS = re.compile(
    r"\A\s*(?:# AGENTS\.md instructions|<user_instructions>|<hook_context>|<skill-context)"
    r"|<loaded_context>|^Contents of .* \(user's |^# userEmail|^The following skills are available"
    r"|hook (?:additional context|success):",
    re.MULTILINE,
)
_ANY_HOME = r"~|\$\{?HOME\}?|/root|/(?:home|Users)/[^/\s]+"
_ANYWHERE = r"/projects/[^/\s]+/memory\b|CLAUDE\.local\.md|/agent-memory-local/"
# What the programs keep in their folders for a project, and not about their user.
_FOR_A_PROJECT = r"/(?:projects|plans|worktrees|session-state|tmp/[^/\s]+/(?!memory))\b"
_PLACES_IN_A_CALL = (
    "file_path",
    "filePath",
    "path",
    "absolute_path",
    "dir_path",
    "command",
    "cmd",
    "workdir",
)
_PATCHED_FILE = re.compile(r"\*{3} (?:Add|Update|Delete) File: [^\n\\]+")
_MEMORY_AND_SKILL_TOOLS = (
    *("save_memory", "store_memory", "memory", "memories"),
    *("skill", "activate_skill"),
)
_SOURCE_FIELDS = ("instructions", "base_instructions")


class PersonalContext:
    """Replaces personal context with a note, in the imported entries that it is given in order.

    That is what a coding agent tells its model about the user's set-up: instruction files,
    memory, skills, commands and hooks. It is also each call that names such a file, and its result.
    """

    def __init__(self, note: str = LEFT_OUT) -> None:
        self.found: set[str] = set()  # The ids of the entries that had some.
        self._note = note
        self._calls: set[str] = set()
        self._follows_a_command = False
        self._files = _personal_files()

    def left_out_of(self, record: Record) -> Record:
        if imported.imported_from(record) is None:
            return record
        entry = record.to_entry()
        data = self._data(entry.type, entry.data, entry.meta)
        if data == entry.data:
            return record
        self.found.add(record.id)
        return Record.of(replace(entry, data=data))._replace(author=record.author)

    def is_in_message(self, item: Item, meta: dict[str, Any]) -> bool:
        """Whether a message is context that has some, or that is the note left in its place."""
        return is_injected(item, meta) and (
            self._message(item, meta) != item or LEFT_OUT in text_of(item.get("content"))
        )

    def _data(self, type: str, data: Any, meta: dict[str, Any]) -> Any:
        match type, data:
            case "input", _:
                return self._item(data, meta)
            case "compact", {"replacement": list(kept)}:
                return {**data, "replacement": [self._kept(each) for each in kept]}
            case "import/tool-output", {"call_id": str(id)} if id in self._calls:
                return {**data, "output": self._instead_of(data.get("output"))}
            case "import/source", dict():
                return data | {k: self._instead_of(data[k]) for k in _SOURCE_FIELDS if k in data}
        return data

    def _kept(self, item: Item) -> Item:
        """Convert a message that a summary repeats. It has no mark to say who wrote it."""
        is_setup = kind_of(item) in ("developer", "system")
        return self._item(item, {imported.KEY: "", **({"injected": True} if is_setup else {})})

    def _item(self, item: Item, meta: dict[str, Any]) -> Item:
        match kind_of(item):
            case "function_call" if self._is_personal_call(item):
                self._calls.add(item["call_id"])
                return {**item, "arguments": orjson.dumps({"input": self._note}).decode()}
            case "function_call_output" if item["call_id"] in self._calls:
                return {**item, "output": self._instead_of(item["output"])}
            case "user" | "developer" | "system":
                return self._message(item, meta)
        return item

    def _message(self, item: Item, meta: dict[str, Any]) -> Item:
        content, is_context = item.get("content"), is_injected(item, meta)
        whole = text_of(content)
        # A file's text follows its name in another part. A command's text does not say whose it is.
        is_setup = is_context and (
            kind_of(item) in ("developer", "system")
            or bool(self._files.search(whole))
            or (self._follows_a_command and not is_wrapped(whole))
        )
        self._follows_a_command = whole.lstrip().startswith("<command-message>")

        def cleaned(text: str) -> str:
            if _is_note(text) or not (is_context or is_wrapped(text)):
                return text
            if is_setup or _INSTRUCTIONS.search(text) or self._files.search(text):
                return f"<system-reminder>{self._note}</system-reminder>"
            return text

        if not isinstance(content, list):
            return {**item, "content": cleaned(content)} if isinstance(content, str) else item
        parts = [
            {**part, "text": cleaned(part["text"])} if isinstance(part.get("text"), str) else part
            for part in content
        ]
        return {**item, "content": parts}

    def _is_personal_call(self, call: Item) -> bool:
        if _is_note(call["arguments"]):
            return False
        return call["name"] in _MEMORY_AND_SKILL_TOOLS or any(
            map(self._files.search, _places(call))
        )

    def _instead_of(self, value: object) -> object:
        return value if _is_note(value) else self._note


def _is_note(value: object) -> bool:
    return isinstance(value, str) and len(value) < 100 and LEFT_OUT in value


def _places(call: Item) -> Iterator[str]:
    """Yield the parts of a call that name files. What it writes into them may mention any."""
    try:
        arguments = parse_json(call["arguments"])
    except ValueError:
        return
    if isinstance(arguments, dict):
        yield from (items.as_text(arguments[key]) for key in _PLACES_IN_A_CALL if key in arguments)
        script = items.as_text(arguments.get("input", ""))
        yield from _PATCHED_FILE.findall(script) or [script]


def _personal_files() -> re.Pattern[str]:
    """Match the programs' own folders, but not those of the same names in a project."""
    homes = f"{_ANY_HOME}|{re.escape(str(Path.home()))}"
    folders = [rf"(?:{homes})/\.(?:claude|codex|gemini|agents|pi|qwen|copilot|config/opencode)\b"]
    for variable in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "COPILOT_HOME", "QWEN_HOME"):
        folders.append(rf"\$\{{?+{variable}\}}?+")
        if moved := os.environ.get(variable):
            folders.append(re.escape(moved.rstrip("/")) + r"\b")
    return re.compile(f"(?:{'|'.join(folders)})(?!{_FOR_A_PROJECT})|{_ANYWHERE}")
