"""One small session in each source's own form, for the contract that all of them keep.

In each, the user says PROMPT and the model answers ANSWER. A coding agent first writes LINE to
`shed.py`, in two requests of 10 input and 2 output tokens each.
"""

import json
import sqlite3
from contextlib import closing

from apeira_gitstore.sources.registry import PROGRAMS
from support.session_files import event, header, item, line, said, write_lines

PROMPT, ANSWER, LINE = "Paint the café's shed.", "It is green.", "paint_colour = choose_colour()\n"
TIME = "2030-01-02T03:04:05Z"


def claude_code(folder):
    use = {"type": "tool_use", "id": "c", "name": "Write"}
    use["input"] = {"file_path": f"{folder}/shed.py", "content": LINE}
    result = {"type": "tool_result", "tool_use_id": "c", "content": "File created successfully"}
    return [
        line("1", None, "user", PROMPT, cwd=folder),
        line("2", "1", "assistant", [use], "m1"),
        line("3", "2", "user", [result]),
        line("4", "3", "assistant", ANSWER, "m2"),
    ]


def codex(folder):
    def tokens(requests):
        total = {"input_tokens": 10 * requests, "output_tokens": 2 * requests}
        return event(type="token_count", info={"total_token_usage": total})

    patch = f"*** Begin Patch\n*** Add File: shed.py\n+{LINE}*** End Patch\n"
    return [
        header("s", cwd=folder),
        said("user", PROMPT),
        item(type="custom_tool_call", call_id="c", name="apply_patch", input=patch),
        tokens(1),
        item(type="custom_tool_call_output", call_id="c", output="Success."),
        said("assistant", ANSWER),
        tokens(2),
    ]


def gemini(folder):
    reply = {"type": "gemini", "timestamp": TIME, "tokens": {"input": 10, "output": 2}}
    call = {"id": "c", "name": "write_file", "result": [{"text": "Successfully created it."}]}
    call["args"] = {"file_path": f"{folder}/shed.py", "content": LINE}
    return [
        {"sessionId": "s", "projectHash": "0"},
        {"id": "1", "type": "user", "timestamp": TIME, "content": PROMPT},
        {"id": "2", "content": "", "toolCalls": [call], **reply},
        {"id": "3", "content": ANSWER, **reply},
    ]


def pi(folder):
    usage = {"input": 10, "output": 2}
    call = {"type": "toolCall", "id": "c", "name": "write"}
    call["arguments"] = {"path": "shed.py", "content": LINE}
    messages = [
        {"role": "user", "content": PROMPT},
        {"role": "assistant", "content": [call], "usage": usage},
        {"role": "toolResult", "toolCallId": "c", "content": "Wrote it."},
        {"role": "assistant", "content": ANSWER, "usage": usage},
    ]
    return [{"type": "session", "id": "s", "cwd": folder}] + [
        {"type": "message", "id": n, "parentId": n - 1 or None, "timestamp": TIME, "message": each}
        for n, each in enumerate(messages, 1)
    ]


def qwen_line(id, parent, type, *parts, **fields):
    role = "model" if type == "assistant" else "user"
    message = {"message": {"role": role, "parts": list(parts)}} if parts else {}
    links = {"uuid": id, "parentUuid": parent, "sessionId": "s", "timestamp": TIME}
    return {**links, "type": type, **message, **fields}


def qwen(folder):
    usage = {"usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 2}}
    call = {"id": "c", "name": "write_file", "args": {"file_path": "shed.py", "content": LINE}}
    result = {"id": "c", "response": {"output": "Successfully created it."}}
    return [
        qwen_line("1", None, "user", {"text": PROMPT}, cwd=folder),
        qwen_line("2", "1", "assistant", {"functionCall": call}, **usage),
        qwen_line("3", "2", "tool_result", {"functionResponse": result}),
        qwen_line("4", "3", "assistant", {"text": ANSWER}, **usage),
    ]


def copilot_events(*events):
    return [
        {"type": type, "data": data, "id": f"{n} {data}", "timestamp": TIME}
        for n, (type, data) in enumerate(events)
    ]


def copilot(folder):
    usage = ("session.usage_record", {"usage": {"inputTokens": 10, "outputTokens": 2}})
    call = {
        "toolCallId": "c",
        "name": "create",
        "arguments": {"path": "shed.py", "file_text": LINE},
    }
    result = {"toolCallId": "c", "success": True, "result": {"content": "Created file shed.py"}}
    return copilot_events(
        ("session.start", {"sessionId": "s", "context": {"cwd": folder}}),
        ("user.message", {"content": PROMPT}),
        usage,
        ("assistant.message", {"content": "", "toolRequests": [call]}),
        ("tool.execution_complete", result),
        usage,
        ("assistant.message", {"content": ANSWER}),
    )


def opencode_message(time, role, *parts, **info):
    times = {"created": time, **({"completed": time} if role == "assistant" else {})}
    parts = [{"type": "text", "text": each} if isinstance(each, str) else each for each in parts]
    return {"info": {"id": f"m{time}", "role": role, "time": times, **info}, "parts": parts}


def opencode_session(*messages, id="s", folder="/shed", **info):
    return {"info": {"id": id, "directory": folder, **info}, "messages": list(messages)}


def opencode(folder):
    tokens = {"input": 4, "output": 2, "cache": {"read": 5, "write": 1}}
    state = {"status": "completed", "output": "Wrote file successfully."}
    state["input"] = {"filePath": f"{folder}/shed.py", "content": LINE}
    call = {"type": "tool", "tool": "write", "callID": "c", "state": state}
    session = opencode_session(
        opencode_message(1, "user", PROMPT),
        opencode_message(2, "assistant", call, tokens=tokens),
        opencode_message(3, "assistant", ANSWER, tokens=tokens),
        folder=folder,
    )
    return [session]


def write_opencode(file, sessions):
    """Put sessions into a database that has the columns of OpenCode's that are read."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(file)) as database, database:
        database.executescript(
            """PRAGMA journal_mode = WAL;
            CREATE TABLE IF NOT EXISTS session
                (id PRIMARY KEY, parent_id, directory, title, revert, time_created, time_updated);
            CREATE TABLE IF NOT EXISTS message
                (id PRIMARY KEY, session_id, time_created, time_updated, data);
            CREATE TABLE IF NOT EXISTS part (id PRIMARY KEY, message_id, data);
            CREATE INDEX IF NOT EXISTS by_session ON message (session_id, time_created, id);
            CREATE INDEX IF NOT EXISTS by_message ON part (message_id, id);"""
        )
        for session in sessions:
            _insert_opencode_session(database, session["info"], session["messages"])
    return file


def _insert_opencode_session(database, info, messages):
    now = 2 * 10**12
    revert = info.get("revert") and json.dumps(info["revert"])
    row = info["id"], info.get("parentID"), info["directory"], info.get("title"), revert
    times = info.get("created", 0), now
    database.execute("REPLACE INTO session VALUES (?, ?, ?, ?, ?, ?, ?)", row + times)
    database.execute("DELETE FROM message WHERE session_id = ?", [info["id"]])
    for message in messages:
        id, times = f"{info['id']} {message['info']['id']}", message["info"]["time"]
        row = id, info["id"], times["created"], sum(times.values()), json.dumps(message["info"])
        database.execute("INSERT INTO message VALUES (?, ?, ?, ?, ?)", row)
        rows = [(f"{id} {n:04}", id, json.dumps(each)) for n, each in enumerate(message["parts"])]
        database.executemany("REPLACE INTO part VALUES (?, ?, ?)", rows)


def atif(folder):
    steps = [
        {"step_id": 1, "source": "user", "message": PROMPT},
        {"step_id": 2, "source": "agent", "message": ANSWER},
    ]
    return [{"schema_version": "ATIF-v1.6", "agent": {"name": "x", "version": "1"}, "steps": steps}]


def chatgpt(folder):
    def node(id, parent, role, text):
        content = {"content_type": "text", "parts": [text]}
        message = {"id": id, "author": {"role": role}, "content": content}
        return {"id": id, "parent": parent, "message": message}

    mapping = {"1": node("1", None, "user", PROMPT), "2": node("2", "1", "assistant", ANSWER)}
    return [{"id": "s", "current_node": "2", "mapping": mapping}]


def claude_ai(folder):
    messages = [
        {"uuid": "1", "sender": "human", "text": PROMPT},
        {"uuid": "2", "sender": "assistant", "text": ANSWER},
    ]
    return [{"uuid": "s", "chat_messages": messages}]


def openai(folder):
    messages = [{"role": "user", "content": PROMPT}, {"role": "assistant", "content": ANSWER}]
    return [{"messages": messages}]


def apeira(folder):
    return [
        {"id": str(n), "type": "input", "timestamp": 1, "data": {"type": "message", **each}}
        for n, each in enumerate(openai(folder)[0]["messages"])
    ]


_FILES = {
    "claude-code": "p/s.jsonl",
    "codex": "2030/01/02/rollout-2030-01-02T03-04-05-s.jsonl",
    "copilot": "s/events.jsonl",
    "gemini": "p/chats/session-s.jsonl",
    "pi": "p/s.jsonl",
    "qwen": "p/chats/s.jsonl",
}


def sample(name, folder="/shed"):
    """The JSON values of a source's sample."""
    return globals()[name.replace("-", "_")](str(folder))


def put_in_place(name, folder):
    """Write a program's sample where the program would."""
    place = PROGRAMS[name].places()[0]
    if name == "opencode":
        return write_opencode(place, sample(name, folder))
    file = write_lines(place / _FILES[name], sample(name, folder))
    if name == "gemini":
        (file.parents[1] / ".project_root").write_text(str(folder))
    return file
