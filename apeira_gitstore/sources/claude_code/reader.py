"""Reading a Claude Code session: its file, and those beside it that it depends on.

A fork copies its session's lines under another session id, so a conversation is named after its
first message.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import takewhile
from pathlib import Path

from apeira.backend import Node, disk, kind_of, text_of
from apeira_gitstore.format.imported import digest
from apeira_gitstore.sources.claude_code.lines import as_message, is_message, side_requests
from apeira_gitstore.sources.claude_code.tree import SessionTree, parents_first
from apeira_gitstore.sources.common import conversation as make
from apeira_gitstore.sources.common import json_files, resumed
from apeira_gitstore.sources.common.conversation import Conversation, NewEntry
from apeira_gitstore.sources.common.source_file import Line, SourceFile

FULL_OUTPUT = "import/tool-output"

_TITLES = {
    "summary": (1, "summary"),
    "ai-title": (2, "aiTitle"),
    "custom-title": (3, "customTitle"),
}
_SAVED_OUTPUT = re.compile(
    r"<persisted-output>\n.*?[/\\]([\w-]+)[/\\]tool-results[/\\]([\w-]+\.\w+)$", re.MULTILINE
)
_LONGEST_OUTPUT = 16 * 2**20


def fits(line: Line) -> bool:
    return "type" in line and bool({"sessionId", "parentUuid", "leafUuid"} & line.keys())


def side_stamp(source: SourceFile) -> object:
    """Return what changes when the session's other files do."""
    with suppress(OSError):
        return disk.stamp(_side_requests_file(source.path).stat())
    return None


def relatives(source: SourceFile) -> set[str]:
    """Return ids that a session shares with its forks and subagents, where those are plain."""
    first = source.first_line(lambda line: "uuid" in line or resumed.KEY in line)
    if resumed.KEY in first or first.get("subtype") == "compact_boundary":
        return set()
    message = source.first_line(is_message)
    return {str(e) for e in (message.get("sessionId"), _original_uuid(message)) if e}


def read(source: SourceFile) -> Iterator[Conversation]:
    lines = []
    for number, line in source.lines(fits):
        with source.reporting(f"Line {number}"):
            lines.append((number, as_message(line)))
    messages = [(number, line) for number, line in lines if is_message(line)]
    if not messages:
        return
    source.folders.update(str(line["cwd"]) for _, line in messages if "cwd" in line)
    first = _first_message(lines) or messages[0][1]
    last = messages[-1][1]
    earlier = [] if source.bookmark else _lines_before_fork(source, lines)
    about = source.bookmark["about"] if source.bookmark else _about(source, first, earlier, lines)
    name, session = about["name"], about["session"]

    identity = (lambda line: line.get("uuid")) if about["is_alone"] else _original_uuid
    tree = SessionTree(source, name, identity, partial(_full_outputs, source))
    for number, line in [*parents_first(earlier), *parents_first(lines)]:
        with source.reporting(f"Line {number}"):
            tree.add(line)
    tips = tree.tips()
    if not tips:
        return
    title, about["title_rank"] = _title(source, lines, about.get("title_rank", 0))
    tips[0] = _with_side_requests(source, tips[0], name)
    prompts = [number for number, line in messages if _is_typed(line)]
    if prompts:
        source.set_bookmark(prompts[-1], about=about)
    meta = {"source": "claude-code", "folder": first.get("cwd") if not source.bookmark else None}
    times = (make.milliseconds(line.get("timestamp")) for _, line in lines)
    yield Conversation(
        name,
        tips,
        title,
        make.present(**meta, git_branch=last.get("gitBranch"), parent=about["parent"]),
        began=next(filter(None, times), 0),
        updated=tree.time,
        session=session,
        branch=about["branch"],
        is_tail=bool(source.bookmark),
    )


def _about(
    source: SourceFile, first: Line, earlier: list[tuple[int, Line]], lines: list[tuple[int, Line]]
) -> Line:
    """Work out which conversation a session belongs to."""
    session, context = str(first.get("sessionId") or first.get("uuid")), source.context
    own_name = context.stored_name(f"claude-{digest(session)}")
    origin = next(filter(None, (resumed.origin_of(line) for _, line in earlier + lines)), None)
    parent = None
    agent = first.get("agentId")
    if agent and first.get("isSidechain"):
        parent = own_name or _name_of_session(source, session)  # It has its parent's session id.
        name = "/".join(filter(None, [parent, f"agent-{digest(f'{session} {agent}')}"]))
    else:
        name = origin.namespace if origin else own_name or _name(_first_message(earlier) or first)
        context.sessions[session] = name
    return {
        "name": name,
        "session": session,
        "parent": parent,
        "branch": origin and origin.branch,
        "is_alone": bool(own_name),  # As a fork is, if release 0.2 imported it.
    }


def _title(source: SourceFile, lines: list[tuple[int, Line]], least: int) -> tuple[str | None, int]:
    """Return the latest title of the highest rank, if that is at least `least`, and the rank."""
    of_a_subagent = SourceFile(source.path.with_suffix(".meta.json")).values()
    title = next(
        (each.get("description") for each in of_a_subagent if isinstance(each, dict)), None
    )
    for _, line in lines:
        rank, key = _TITLES.get(str(line.get("type")), (-1, ""))
        if rank >= least and line.get(key):
            title, least = line[key], rank
    return title and str(title), least


def _name(first_message: Line) -> str:
    identity = _original_uuid(first_message) or first_message.get("sessionId")
    return f"claude-{digest(f'claude {identity}')}"


def _name_of_session(source: SourceFile, session: str) -> str:
    """Return the name of the conversation of a subagent's parent."""
    if session not in source.context.sessions:
        for file in (folder / f"{Path(session).name}.jsonl" for folder in source.path.parents):
            if file.is_file():
                next(read(SourceFile(file, source.context)), None)
                break
    return source.context.sessions.get(session, f"claude-{digest(session)}")


def _original_uuid(line: Line) -> object:
    match line.get("forkedFrom"):
        case {"messageUuid": str(uuid)}:
            return uuid
    return line.get("uuid")


def _first_message(lines: list[tuple[int, Line]]) -> Line | None:
    said = (line for _, line in lines if is_message(line) and "sentAs" not in line)
    return next(said, None)


def _is_typed(line: Line) -> bool:
    is_text = line["type"] == "user" and isinstance(line["message"].get("content"), str)
    marks = ("isMeta", "isSidechain", "isCompactSummary", "attachment", resumed.KEY)
    return is_text and not any(map(line.get, marks))


def _lines_before_fork(source: SourceFile, lines: list[tuple[int, Line]]) -> list[tuple[int, Line]]:
    """Find what a fork lacks: it copies its session from the last compaction on."""
    start = next((line for _, line in lines if line.get("uuid")), {})
    if not (start.get("subtype") == "compact_boundary" and start.get("logicalParentUuid")):
        return []
    wanted = str(start["uuid"]).encode()
    for file in sorted(set(source.path.parent.glob("*.jsonl")) - {source.path}):
        other = SourceFile(file, source.context)
        with other.reporting("The file"):
            if any(wanted in line for line in json_files.lines(file)):
                before = takewhile(lambda p: p[1].get("uuid") != start["uuid"], other.lines(fits))
                earlier = [(number, as_message(line)) for number, line in before]
                if _first_message(earlier):
                    return _lines_before_fork(other, earlier) + earlier
    source.left_out["start of a fork whose original is gone"] += 1
    return []


def _full_outputs(source: SourceFile, entries: list[NewEntry]) -> list[NewEntry]:
    """Read the tool outputs that the model got only a preview of, from `tool-results/`."""
    found = []
    for item in (each.data for each in entries if each.type == "input" and not each.id):
        if kind_of(item) != "function_call_output":
            continue
        saved = _SAVED_OUTPUT.match(text_of(item["output"]))
        if not saved:
            continue
        # The path in the text is another machine's, or anything that a tool chose to print.
        files = (each / saved[1] / "tool-results" / saved[2] for each in source.path.parents[:3])
        file = next((each for each in files if each.is_file() and not each.is_symlink()), None)
        if file and file.stat().st_size <= _LONGEST_OUTPUT:
            output = file.read_bytes().decode(errors="replace")
            found.append(NewEntry(FULL_OUTPUT, {"call_id": item["call_id"], "output": output}, {}))
        else:
            source.left_out["whole tool output that is missing or over 16 MiB"] += 1
    return found


def _side_requests_file(session: Path) -> Path:
    return session.with_suffix("") / "subagents/model-calls/calls.jsonl.record"


def _with_side_requests(source: SourceFile, tip: Node, name: str) -> Node:
    file = _side_requests_file(source.path)
    if file.is_file():
        with source.reporting(str(file)):
            lines = [line for _, line in SourceFile(file).lines(fits)]
            for line, usage in side_requests(lines):
                time = make.milliseconds(line.get("timestamp"))
                tip = make.with_entries(tip, [usage], name, f"claude {line['uuid']}", time)
    return tip
