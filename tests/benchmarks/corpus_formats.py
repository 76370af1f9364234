"""The heavy user's sessions as each program writes them. Only Claude Code's keep their rewinds."""

import json
import sqlite3
from contextlib import closing
from datetime import datetime
from itertools import groupby
from pathlib import Path

OPENCODE_TABLES = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS project (id TEXT PRIMARY KEY, worktree, time_created, time_updated);
    CREATE TABLE IF NOT EXISTS session
        (id TEXT PRIMARY KEY, project_id, parent_id, directory, title, revert, time_created,
        time_updated);
    CREATE TABLE IF NOT EXISTS message
        (id TEXT PRIMARY KEY, session_id TEXT, time_created, time_updated, data);
    CREATE TABLE IF NOT EXISTS part
        (id TEXT PRIMARY KEY, message_id TEXT, session_id TEXT, time_created, time_updated, data);
    CREATE INDEX IF NOT EXISTS messages ON message (session_id, time_created, id);
    CREATE INDEX IF NOT EXISTS parts ON part (message_id, id);
    CREATE INDEX IF NOT EXISTS parts_of_sessions ON part (session_id);"""


def compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{compact(each)}\n" for each in lines), "utf-8")


def claude_code(folder, id, lines):
    write_lines(Path(folder, lines[0]["cwd"].replace("/", "-"), f"{id}.jsonl"), lines)


def messages_of(lines):
    """Yield each prompt or reply as its first line and its blocks. A call gets its `output`."""
    results = (each["message"]["content"][0] for each in lines if "toolUseResult" in each)
    outputs = {each["tool_use_id"]: each["content"] for each in results}
    said = (each for each in lines if "toolUseResult" not in each)
    for _, group in groupby(said, lambda each: each["message"].get("id") or each["uuid"]):
        first, *rest = group
        if first["type"] == "user":
            yield first, [{"type": "text", "text": first["message"]["content"]}]
        else:
            blocks = (each["message"]["content"][0] for each in (first, *rest))
            yield first, [{**each, "output": outputs.get(each.get("id"))} for each in blocks]


def codex(folder, id, lines):
    began = lines[0]["timestamp"]
    header = {"id": id, "timestamp": began, "cwd": lines[0]["cwd"], "cli_version": "0.177.4"}
    rows = [(began, "session_meta", header), (began, "turn_context", {"model": "gpt-5"})]
    total = dict.fromkeys(("input_tokens", "cached_input_tokens", "output_tokens"), 0)
    for line, blocks in messages_of(lines):
        time = line["timestamp"]
        rows += ((time, *row) for block in blocks for row in codex_rows(line["type"], block))
        if usage := line["message"].get("usage"):
            cached = usage["cache_read_input_tokens"]
            last = dict(zip(total, (cached + 804, cached, usage["output_tokens"]), strict=True))
            total = {key: total[key] + last[key] for key in total}
            info = {"total_token_usage": total, "last_token_usage": last}
            rows.append((time, "event_msg", {"type": "token_count", "info": info}))
    name = f"{began[:10].replace('-', '/')}/rollout-{began[:19].replace(':', '-')}-{id}.jsonl"
    keys = ("timestamp", "type", "payload")
    write_lines(Path(folder, name), (dict(zip(keys, each, strict=True)) for each in rows))


def codex_rows(role, block):
    if block["type"] == "text":
        is_user = role == "user"
        content = [{"type": "input_text" if is_user else "output_text", "text": block["text"]}]
        yield "response_item", {"type": "message", "role": role, "content": content}
        shown = "user_message" if is_user else "agent_message"
        yield "event_msg", {"type": shown, "message": block["text"]}
    else:
        call = {"call_id": block["id"], "name": block["name"], "arguments": compact(block["input"])}
        yield "response_item", {"type": "function_call", **call}
        result = {"call_id": block["id"], "output": block["output"]}
        yield "response_item", {"type": "function_call_output", **result}


def opencode(folder, id, lines):
    Path(folder).mkdir(parents=True, exist_ok=True)
    cwd, session = lines[0]["cwd"], f"ses_{id.replace('-', '')}"
    with closing(sqlite3.connect(Path(folder, "opencode.db"))) as database, database:
        database.executescript(OPENCODE_TABLES)
        for line, blocks in messages_of(lines):
            time = round(datetime.fromisoformat(line["timestamp"]).timestamp() * 1000)
            message = f"msg_{time:x}{id[:8]}"
            row = message, session, time, time, compact(opencode_info(line, time))
            database.execute("INSERT INTO message VALUES (?, ?, ?, ?, ?)", row)
            for number, block in enumerate(blocks):
                row = f"prt_{message}{number}", message, session, time, time, opencode_part(block)
                database.execute("INSERT INTO part VALUES (?, ?, ?, ?, ?, ?)", row)
        database.execute("REPLACE INTO project VALUES (?, ?, ?, ?)", (cwd, cwd, time, time))
        row = session, cwd, cwd, lines[0]["message"]["content"][:40], 0, time
        database.execute("INSERT INTO session VALUES (?, ?, NULL, ?, ?, NULL, ?, ?)", row)


def opencode_info(line, time):
    if line["type"] == "user":
        return {"role": "user", "time": {"created": time}}
    usage = line["message"]["usage"]
    cache = {"read": usage["cache_read_input_tokens"], "write": 800}
    return {
        "role": "assistant",
        "time": {"created": time, "completed": time},
        "modelID": line["message"]["model"],
        "providerID": "anthropic",
        "tokens": {"input": 4, "output": usage["output_tokens"], "reasoning": 0, "cache": cache},
    }


def opencode_part(block):
    if block["type"] == "text":
        return compact({"type": "text", "text": block["text"]})
    state = {"status": "completed", "input": block["input"], "output": block["output"]}
    state["metadata"] = {"output": block["output"]}  # The program keeps a copy for its screen.
    return compact({"type": "tool", "tool": block["name"], "callID": block["id"], "state": state})


WRITERS = {"claude": claude_code, "codex": codex, "opencode": opencode}
